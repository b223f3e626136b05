"""What a run's results depend on, and nothing else: the identity under which they are stored.

The run becomes one graph of values, with calls, branches and loops opened up. Only what can be
reached from its results is described, in the order in which it is reached. So unused code, checks,
printing, the names of functions and the order of independent lines make no difference.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from jax.extend.core import JaxprEqn, Literal

from jaxudrl._tracing import identity, programs
from jaxudrl._tracing.run import TracedRun

_CALLS = ("jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "remat2", "checkpoint")


class Essence(NamedTuple):
    """It holds across processes. All but the digest serve to say what has changed."""

    digest: str
    code: str  # A hash of everything but the constants' values.
    numbers: list[str]
    arrays: list[str]  # Each as its shape, a colon and a hash.


@dataclass(eq=False)
class _Value:
    operation: str
    inputs: list["_Value"] = field(default_factory=list)
    constant: Any = None


def essence(run: TracedRun) -> Essence:
    def arguments(jaxpr: Any) -> list[_Value]:
        return [_Value(f"argument {place} {_kind(var)}") for place, var in enumerate(jaxpr.invars)]

    effects = _Value("effects")
    _, *started = _apply(
        run.start, [*map(_constant, run.constants, run.start.constvars), *arguments(run.start)], effects
    )
    results = [_Value("first", started[run.closure_size :])]
    for jaxpr, held in run.parts:
        results.append(_Value("part", _apply(jaxpr, [*(started[i] for i in held), *arguments(jaxpr)], effects)))

    found = [*results, effects]
    places, lines = {value: place for place, value in enumerate(found)}, []
    for value in found:  # It grows on the way.
        for source in value.inputs:
            if source not in places:
                places[source] = len(found)
                found.append(source)
        lines.append(f"{value.operation} {[places[source] for source in value.inputs]}")
    constants = [value.constant for value in found if value.constant is not None]
    digests, code = list(map(identity.array_digest, constants)), identity.text_digest("\n".join(lines))
    numbers = (str(x[()]) for x in constants if isinstance(x, np.ndarray) and not x.ndim)
    arrays = (f"{list(x.shape)}:{digest}" for x, digest in zip(constants, digests, strict=True) if x.ndim)
    whole = identity.text_digest(code + "".join(digests))
    return Essence(whole, code, list(dict.fromkeys(numbers)), list(dict.fromkeys(arrays)))


def _kind(atom: Any) -> str:
    return f"{atom.aval.dtype}{atom.aval.shape}" if hasattr(atom.aval, "shape") else ""


def _operation(eqn: JaxprEqn) -> str:
    """An equation's primitive with all its settings."""
    alone: Any = SimpleNamespace(constvars=(), invars=(), outvars=(), eqns=[eqn.replace(invars=[])])
    return "".join(identity.described(alone))


def _constant(array: Any, atom: Any) -> _Value:
    is_plain = not programs.is_key(atom.aval.dtype)
    return _Value(f"constant {_kind(atom)}", constant=np.asarray(array, atom.aval.dtype) if is_plain else array)


def _apply(program: Any, inputs: Sequence[_Value], effects: _Value) -> list[_Value]:
    """The values of a program's results. A bare program's constants come first among the inputs."""
    jaxpr = programs.bare(program)
    variables = [*jaxpr.constvars, *jaxpr.invars]
    own = map(_constant, program.consts, jaxpr.constvars) if len(inputs) < len(variables) else ()
    values = dict(zip(variables, [*own, *inputs], strict=True))

    def read(atom: Any) -> _Value:
        return _constant(atom.val, atom) if isinstance(atom, Literal) else values[atom]

    for eqn in jaxpr.eqns:
        values.update(zip(eqn.outvars, _results(eqn, list(map(read, eqn.invars)), effects), strict=True))
    return list(map(read, jaxpr.outvars))


def _results(eqn: JaxprEqn, inputs: list[_Value], effects: _Value) -> list[_Value]:
    name, inner = eqn.primitive.name, list(programs.inner_programs(eqn))
    if any("Debug" not in type(effect).__name__ for effect in eqn.effects):
        # A write to a reference has no result, so all such operations count, in their order.
        whole = _Value(_operation(eqn), inputs)
        effects.inputs.append(whole)
    elif name in _CALLS and len(inner) == 1:
        return _apply(inner[0], inputs, effects)
    elif name == "cond":
        branches = zip(*(_apply(branch, inputs[1:], effects) for branch in inner), strict=True)
        which = f"cond {eqn.params.get('branches_platforms')}"
        return [_Value(which, [inputs[0], *options]) for options in branches]
    elif name == "scan":
        return _scan(eqn, inputs, effects)
    elif name == "while":
        return _while(eqn, inputs, effects)
    else:
        whole = _Value(_operation(eqn), inputs)
    return [_Value(f"result {place} {_kind(var)}", [whole]) for place, var in enumerate(eqn.outvars)]


def _scan(eqn: JaxprEqn, inputs: list[_Value], effects: _Value) -> list[_Value]:
    body, loop = eqn.params["jaxpr"], _Value(f"scan {eqn.params['length']} {eqn.params['reverse']}")

    def unstacked(outer: Sequence[Any], inner: Sequence[Any]) -> int:  # JAX's releases state these counts differently.
        return sum(x.aval.shape == y.aval.shape for x, y in zip(outer, inner, strict=True))

    count, end = unstacked(eqn.outvars, programs.bare(body).outvars), unstacked(eqn.invars, programs.bare(body).invars)
    carried = [_Value("carried", [loop, first]) for first in inputs[end - count : end]]
    slices = [_Value("slice of", [loop, stack]) for stack in inputs[end:]]
    after = _apply(body, [*inputs[: end - count], *carried, *slices], effects)
    return _closed(carried, after[:count]) + [_Value("stack of", [loop, value]) for value in after[count:]]


def _while(eqn: JaxprEqn, inputs: list[_Value], effects: _Value) -> list[_Value]:
    split, loop = eqn.params["cond_nconsts"], _Value("while")
    start = split + eqn.params["body_nconsts"]
    carried = [_Value("carried", [loop, first]) for first in inputs[start:]]
    loop.inputs += _apply(eqn.params["cond_jaxpr"], inputs[:split] + carried, effects)
    return _closed(carried, _apply(eqn.params["body_jaxpr"], inputs[split:start] + carried, effects))


def _closed(carried: list[_Value], after_a_pass: list[_Value]) -> list[_Value]:
    for value, later in zip(carried, after_a_pass, strict=True):
        value.inputs.append(later)
    return [_Value("last", [value]) for value in carried]
