"""Traced programs: their identity, and compiling each of them once.

A function is traced on every call, so that a changed global is never missed. Compilations are
keyed on the traced program; its array constants are passed as arguments.
"""

import hashlib
import math
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import compress, repeat
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, get_opaque_trace_state
from jax.interpreters.partial_eval import dce_jaxpr

T = TypeVar("T")

_CACHED_COMPILATIONS = 256
_digests: WeakKeyDictionary[Any, str] = WeakKeyDictionary()
_dependence: WeakKeyDictionary[Any, dict[tuple[bool, ...], list[bool]]] = WeakKeyDictionary()

with jax.core.eval_context():
    _TOP_LEVEL = get_opaque_trace_state()


def inner_programs(eqn: JaxprEqn) -> Iterator[Any]:
    """The jaxprs that an equation holds, such as a loop's body."""
    for value in eqn.params.values():
        for item in value if isinstance(value, tuple) else (value,):
            if isinstance(item, Jaxpr | ClosedJaxpr):
                yield item


def bare(program: Any) -> Jaxpr:
    """A jaxpr without its constants. Some JAX releases keep the two in separate classes."""
    return getattr(program, "jaxpr", program)


def equations(program: Any) -> Iterator[JaxprEqn]:
    """Every equation of a program, those of its inner programs included."""
    for eqn in bare(program).eqns:
        yield eqn
        for inner in inner_programs(eqn):
            yield from equations(inner)


def pruned(program: Any) -> Jaxpr:
    """A program without the equations that no result needs."""
    jaxpr = bare(program)
    return dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars), instantiate=True)[0]


def depends(program: Any, marked: Sequence[bool]) -> list[bool]:
    """Which outputs may depend on the marked inputs."""
    jaxpr = bare(program)
    known = _dependence.setdefault(jaxpr, {})
    if tuple(marked) not in known:
        reached = {id(var) for var, mark in zip(jaxpr.invars, marked, strict=True) if mark}
        for eqn in jaxpr.eqns:
            inputs = [id(var) in reached for var in eqn.invars]
            if any(inputs):
                reached.update(map(id, compress(eqn.outvars, _equation_depends(eqn, inputs))))
        known[tuple(marked)] = [id(var) in reached for var in jaxpr.outvars]
    return list(known[tuple(marked)])


def _equation_depends(eqn: JaxprEqn, marked: list[bool]) -> Iterable[bool]:
    if eqn.primitive.name == "jit":
        return depends(eqn.params["jaxpr"], marked)
    return depends_in_while(eqn, marked)[0] if eqn.primitive.name == "while" else repeat(True)


def depends_in_loop(body: Any, before: list[bool], carry: list[bool], after: list[bool]) -> list[bool]:
    """Which carried values, the body's first outputs, come to depend on marked inputs in some iteration."""
    while True:
        reached = depends(body, before + carry + after)
        grown = [old or new for old, new in zip(carry, reached, strict=False)]
        if grown == carry:
            return carry
        carry = grown


def depends_in_while(eqn: JaxprEqn, marked: list[bool]) -> tuple[list[bool], bool]:
    """Which results of a while loop depend on marked inputs, and whether its length does."""
    split = eqn.params["cond_nconsts"]
    start = split + eqn.params["body_nconsts"]
    carry = depends_in_loop(eqn.params["body_jaxpr"], marked[split:start], marked[start:], [])
    (length,) = depends(eqn.params["cond_jaxpr"], marked[:split] + carry)
    return [mark or length for mark in carry], length


def array_digest(value: Any) -> str:
    """A short hash of an array's shape, dtype and contents."""
    if jnp.issubdtype(getattr(value, "dtype", float), jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    array = np.asarray(value)
    return hashlib.sha256(f"{array.dtype}{array.shape}".encode() + array.tobytes()).hexdigest()[:16]


def digest(program: Any) -> str:
    """A hash of everything that a program computes, except the values of its own constants."""
    jaxpr = bare(program)
    if jaxpr not in _digests:
        _digests[jaxpr] = hashlib.sha256("\n".join(_describe(jaxpr)).encode()).hexdigest()[:32]
    return _digests[jaxpr]


def _describe(jaxpr: Jaxpr) -> Iterator[str]:
    numbers: dict[int, int] = {}

    def define(variables: Sequence[Any]) -> str:
        for var in variables:
            numbers[id(var)] = len(numbers)
        return " ".join(f"{var.aval.dtype}{var.aval.shape}" for var in variables if hasattr(var.aval, "shape"))

    def use(atoms: Sequence[Any]) -> str:
        return " ".join(array_digest(x.val) if isinstance(x, Literal) else str(numbers[id(x)]) for x in atoms)

    yield define(jaxpr.constvars)
    yield define(jaxpr.invars)
    for eqn in jaxpr.eqns:
        name = eqn.primitive.name
        # Derivative rules have no say in what runs. They, and random generators, print addresses in memory.
        settings = [
            f"{key}={value.name if key == 'impl' else _setting(value)}"
            for key, value in sorted(eqn.params.items())
            if not (name.startswith(("custom_", "remat", "checkpoint")) and _is_rule(value))
        ]
        yield f"{name} {use(eqn.invars)} {settings} {define(eqn.outvars)}"
    yield use(jaxpr.outvars)


def _is_rule(value: Any) -> bool:
    return not isinstance(value, Jaxpr | ClosedJaxpr) and (callable(value) or hasattr(value, "call_wrapped"))


def _setting(value: Any) -> str:
    if isinstance(value, Jaxpr | ClosedJaxpr):
        return digest(value) + "".join(map(array_digest, getattr(value, "consts", ())))
    if isinstance(value, tuple | list):
        return f"({','.join(map(_setting, value))})"
    return array_digest(value) if isinstance(value, np.ndarray | jax.Array) else repr(value)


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


def at_top_level() -> bool:
    """Whether no JAX transformation is under way."""
    return get_opaque_trace_state() == _TOP_LEVEL


def nbytes(aval: Any) -> int:
    """The size of an abstract array."""
    return math.prod(aval.shape) * aval.dtype.itemsize if hasattr(aval, "shape") else 0


def largest_array(program: Any, counts: Callable[[str], bool] = lambda _: True) -> int:
    """The size in bytes of the largest array that is read or written by an operation whose name `counts`."""
    kept = (eqn for eqn in equations(program) if counts(eqn.primitive.name))
    return max((nbytes(atom.aval) for eqn in kept for atom in (*eqn.invars, *eqn.outvars)), default=0) or 1
