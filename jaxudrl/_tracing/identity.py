"""The identity of traced programs, and compiling each of them once.

A function is traced on every call, so that a changed global is never missed. Compilations are
keyed on the traced program; its array constants are passed as arguments.
"""

import hashlib
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

from jaxudrl._tracing import programs

T = TypeVar("T")

_CACHED_COMPILATIONS = 256
# The functions among these primitives' settings are derivative rules, or are there as programs too.
_FULLY_TRACED = ("custom_jvp", "custom_vjp", "remat", "checkpoint", "reduce")
_OPAQUE = "<a Python object>"


class _Identity(NamedTuple):
    digest: str
    token: object | None  # Unique, if the program holds something that the digest cannot see into.


_identities: WeakKeyDictionary[Any, _Identity] = WeakKeyDictionary()


def text_digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def array_digest(value: Any) -> str:
    """A short hash of an array's shape, dtype and contents."""
    array = np.asarray(jax.random.key_data(value) if programs.is_key(getattr(value, "dtype", float)) else value)
    digest = hashlib.sha256(f"{_name_of(array.dtype)}{array.shape}".encode())
    digest.update(array.ravel().view(np.uint8).data)
    return digest.hexdigest()[:16]


def digest(program: Any) -> str:
    """A hash of what a program computes, apart from its own constants and callbacks. It holds across processes."""
    return _identity(program).digest


def cache_key(program: Any) -> Hashable:
    """Equal for two programs only if they can share an executable."""
    return _identity(program)


def scalars(program: Any) -> list[str]:
    """The numbers that are written into a program's own equations."""
    atoms: list[Any] = [x for eqn in programs.bare(program).eqns for x in eqn.invars]
    return [str(np.asarray(x.val, x.aval.dtype)[()]) for x in atoms if hasattr(x, "val") and not np.ndim(x.val)]


def _identity(program: Any) -> _Identity:
    jaxpr = programs.bare(program)
    if jaxpr not in _identities:
        text = "\n".join(described(jaxpr))
        _identities[jaxpr] = _Identity(text_digest(text), object() if _OPAQUE in text else None)
    return _identities[jaxpr]


def described(jaxpr: Jaxpr) -> Iterator[str]:
    """A program as lines of text that hold no address in memory."""
    numbers: dict[int, int] = {}

    def define(variables: Sequence[Any]) -> str:
        for var in variables:
            numbers[id(var)] = len(numbers)
        return " ".join(_type_of(var.aval) for var in variables)

    def use(atoms: Sequence[Any]) -> str:
        return " ".join(_literal(x) if isinstance(x, Literal) else str(numbers[id(x)]) for x in atoms)

    yield define(jaxpr.constvars)
    yield define(jaxpr.invars)
    for eqn in jaxpr.eqns:
        name = eqn.primitive.name
        settings = [
            f"{key}={value.name if key == 'impl' else _setting(value)}"
            for key, value in sorted(eqn.params.items())
            if not (name.startswith(_FULLY_TRACED) and _is_function(value))
        ]
        # The context holds JAX's settings while tracing, such as how random bits are made.
        yield f"{name} {use(eqn.invars)} {settings} {_name_of(eqn.ctx)} {define(eqn.outvars)}"
    yield use(jaxpr.outvars)


# Every call of `sweep` describes its programs, and NumPy and JAX are slow to print their types.
_name_of = lru_cache(str)


def _type_of(aval: Any) -> str:
    return f"{_name_of(aval.dtype)}{aval.shape}" if hasattr(aval, "shape") else ""


def _literal(atom: Any) -> str:
    return array_digest(atom.val) if atom.aval.shape else f"{np.asarray(atom.val).item()!r}:{_type_of(atom.aval)}"


def _is_function(value: Any) -> bool:
    plain = Jaxpr | ClosedJaxpr | type | jax.sharding.Mesh
    return not isinstance(value, plain) and (callable(value) or hasattr(value, "call_wrapped"))


def _setting(value: Any) -> str:
    if value is None or type(value) in (bool, int, str):
        return repr(value)
    if isinstance(value, np.dtype | jax.sharding.Mesh):
        return _name_of(value)
    if isinstance(value, Jaxpr | ClosedJaxpr):
        inner, token = _identity(value)
        return inner + "".join(map(array_digest, getattr(value, "consts", ()))) + _OPAQUE * (token is not None)
    if isinstance(value, tuple | list):
        return f"({','.join(map(_setting, value))})"
    if isinstance(value, np.ndarray | jax.Array):
        return array_digest(value)
    text = repr(value)
    return _OPAQUE if " at 0x" in text or _is_function(value) else text


def compile_once(key: Hashable, make: Callable[[], T]) -> T:
    """What `make` returned for this key, if that is still remembered."""
    lock, made = _slot(key)
    with lock:
        if not made:
            made.append(make())
    return made[0]


@lru_cache(_CACHED_COMPILATIONS)
def _slot(key: Hashable) -> tuple[threading.Lock, list[Any]]:
    return threading.Lock(), []


def forget_compilations() -> None:
    _slot.cache_clear()
