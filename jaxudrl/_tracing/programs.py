"""Reading traced programs: their equations, sizes, and what depends on what."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import compress, repeat
from typing import Any
from weakref import WeakKeyDictionary

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, get_opaque_trace_state
from jax.interpreters.partial_eval import dce_jaxpr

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


def evaluate(jaxpr: Jaxpr, constants: Sequence[Any], *args: Any) -> list[Any]:
    """Apply a program. One that was pruned takes its constants as its first arguments."""
    values = [*constants, *args]
    return jax.core.eval_jaxpr(jaxpr, values[: len(jaxpr.constvars)], *values[len(jaxpr.constvars) :])


def in_two_stages(jaxpr: Jaxpr, marked: Sequence[bool]) -> tuple[Callable[..., list[Any]], Callable[..., list[Any]]]:
    """A program as the equations that no marked input reaches, and the rest.

    The first function takes the constants and the other inputs. The second takes its results and the marked inputs.
    """
    shared, own = [x for x, mark in zip(jaxpr.invars, marked, strict=True) if not mark], compress(jaxpr.invars, marked)
    own_inputs, early, late = list(own), [], []
    reached = set(map(id, own_inputs))
    for eqn in jaxpr.eqns:
        if eqn.effects or not reached.isdisjoint(map(id, eqn.invars)):
            late.append(eqn)
            reached.update(map(id, eqn.outvars))
        else:
            early.append(eqn)
    used = [*(x for eqn in late for x in eqn.invars), *jaxpr.outvars]
    handed = list({id(x): x for x in used if id(x) not in reached and not isinstance(x, Literal)}.values())

    def stage(inputs: Sequence[Any], eqns: list[JaxprEqn], outputs: Sequence[Any]) -> Callable[..., list[Any]]:
        unnamed = jaxpr.debug_info.with_unknown_names()
        part = jaxpr.replace(constvars=[], invars=inputs, eqns=eqns, outvars=outputs, debug_info=unnamed)
        return partial(evaluate, part)

    return stage([*jaxpr.constvars, *shared], early, handed), stage([*handed, *own_inputs], late, jaxpr.outvars)


def is_key(dtype: Any) -> bool:
    return jnp.issubdtype(dtype, jax.dtypes.prng_key)


def batches_safely(program: Any) -> bool:
    """Whether a batch of it computes what each member does alone.

    References and callbacks have effects, and generators other than Threefry draw a batch from one key.
    """
    threefry = jax.random.key_dtype("threefry2x32")
    return not any(
        eqn.effects
        or eqn.primitive.name.startswith("rng_")
        or any(is_key(dtype := getattr(x.aval, "dtype", bool)) and dtype != threefry for x in eqn.invars)
        for eqn in equations(program)
    )


def depends(program: Any, marked: Sequence[bool], constants: Sequence[bool] = ()) -> list[bool]:
    """Which outputs may depend on the marked inputs and constants."""
    jaxpr = bare(program)
    known, marks = _dependence.setdefault(jaxpr, {}), (*(constants or [False] * len(jaxpr.constvars)), *marked)
    if marks not in known:
        reached = {id(var) for var, mark in zip([*jaxpr.constvars, *jaxpr.invars], marks, strict=True) if mark}
        for eqn in jaxpr.eqns:
            inputs = [id(var) in reached for var in eqn.invars]
            if eqn.effects and reached:  # A reference may hold whatever was written to it.
                reached.update(map(id, eqn.outvars))
            elif any(inputs):
                reached.update(map(id, compress(eqn.outvars, _equation_depends(eqn, inputs))))
        known[marks] = [id(var) in reached for var in jaxpr.outvars]
    return list(known[marks])


def _equation_depends(eqn: JaxprEqn, marked: list[bool]) -> Iterable[bool]:
    if eqn.primitive.name == "jit":
        return depends(eqn.params["jaxpr"], marked)
    return depends_in_while(eqn, marked)[0] if eqn.primitive.name == "while" else repeat(True)


def spread(marks: list[bool], after_a_pass: Callable[[list[bool]], list[bool]]) -> list[bool]:
    """Which values of a loop are marked after some number of passes."""
    while (grown := [old or new for old, new in zip(marks, after_a_pass(marks), strict=False)]) != marks:
        marks = grown
    return marks


def depends_in_loop(body: Any, before: list[bool], carry: list[bool], after: list[bool]) -> list[bool]:
    """Which carried values, the body's first outputs, come to depend on marked inputs in some iteration."""
    return spread(carry, lambda marks: depends(body, before + marks + after))


def carried_by_scan(eqn: Any) -> tuple[int, int]:
    """Where the carried values begin and end among a scan's arguments."""
    # The ranks tell; JAX's parameters for that vary by release.
    body = eqn.params["jaxpr"]
    end = sum(outer.aval.ndim == inner.ndim for outer, inner in zip(eqn.invars, body.in_avals, strict=True))
    carried = sum(outer.aval.ndim == inner.ndim for outer, inner in zip(eqn.outvars, body.out_avals, strict=True))
    return end - carried, end


def depends_in_while(eqn: JaxprEqn, marked: list[bool]) -> tuple[list[bool], bool]:
    """Which results of a while loop depend on marked inputs, and whether its length does."""
    split = eqn.params["cond_nconsts"]
    start = split + eqn.params["body_nconsts"]
    carry = depends_in_loop(eqn.params["body_jaxpr"], marked[split:start], marked[start:], [])
    (length,) = depends(eqn.params["cond_jaxpr"], marked[:split] + carry)
    return [mark or length for mark in carry], length


def at_top_level() -> bool:
    """Whether no JAX transformation is under way."""
    return get_opaque_trace_state() == _TOP_LEVEL


def nbytes(aval: Any) -> int:
    """The size of an abstract array."""
    return math.prod(aval.shape) * aval.dtype.itemsize if hasattr(aval, "shape") else 0


def largest_product(program: Any) -> int:
    """The most multiply-adds in one matrix product."""
    products: list[Any] = [eqn for eqn in equations(program) if eqn.primitive.name == "dot_general"]
    summed = ([eqn.invars[0].aval.shape[axis] for axis in eqn.params["dimension_numbers"][0][0]] for eqn in products)
    return max(
        (x.outvars[0].aval.size * math.prod(sizes) for x, sizes in zip(products, summed, strict=True)), default=0
    )


def largest_array(program: Any, counts: Callable[[str], bool] = lambda _: True) -> int:
    """The size in bytes of the largest array that is read or written by an operation whose name `counts`."""
    kept = (eqn for eqn in equations(program) if counts(eqn.primitive.name))
    return max((nbytes(atom.aval) for eqn in kept for atom in (*eqn.invars, *eqn.outvars)), default=0) or 1
