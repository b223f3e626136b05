"""A base for validated, immutable problem descriptions that pass through JAX transformations."""

from typing import Any, ClassVar, Self

import jax


class Validated:
    """A pytree whose `__init__` checks its arguments, and which JAX rebuilds without checking."""

    _arrays: ClassVar[tuple[str, ...]]
    _static: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_pytree_node_class(cls)

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"{type(self).__name__} is immutable: build a new one with another {name}.")

    def tree_flatten(self) -> tuple[list[Any], tuple[Any, ...]]:
        fields = vars(self)
        return [fields[name] for name in self._arrays], tuple(fields[name] for name in self._static)

    @classmethod
    def tree_unflatten(cls, static: tuple[Any, ...], arrays: list[Any]) -> Self:
        instance = object.__new__(cls)
        vars(instance).update(zip(cls._arrays + cls._static, [*arrays, *static], strict=True))
        return instance
