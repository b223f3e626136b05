"""Batching with the batch as the last axis of every array.

`jax.vmap` moves the batch to the front, which leaves an axis such as four actions innermost, too
short for SIMD. With the runs innermost, every operation of a small problem fills whole vectors.

This module re-evaluates a traced program. A value is batched if it has one axis more than the
program says. Operations and dtypes that no rule here is known to get right go through `jax.vmap`.
"""

import math
from collections.abc import Callable, Sequence
from itertools import compress, repeat
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Literal

from jaxudrl._backends.cpu import forms
from jaxudrl._tracing import programs

_ELEMENTWISE = """abs add add_any and atan2 cbrt ceil clamp convert_element_type copy cos div eq erf erf_inv exp exp2
expm1 floor ge gt integer_pow is_finite le lgamma log log1p logistic lt max min mul ne neg not or pow rem round rsqrt
select_n shift_left shift_right_arithmetic shift_right_logical sign sin sqrt square stop_gradient sub tanh xor"""
# These name the axes that they act on, counting from the front, so an extra last axis is no matter.
_BY_AXIS = """argmax argmin concatenate cummax cummin cumprod cumsum reduce_and reduce_min reduce_or reduce_prod rev
squeeze stack unstack"""
# Written-out sums would round half precision at every term.
_DTYPES = {"bool", "float32", "float64", "complex64", *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64))}
_FOR_ANY_DTYPE = ("jit", "custom_jvp_call", "scan", "while", "optimization_barrier")
# With so few terms, or so small a matrix, a written-out sum beats a matrix product.
_FEW_TERMS = 16
_SMALL_MATRIX = 2**11
_MANY_TERMS = 256  # With a matrix for each lane, the product would first transpose them all.


class _Call(NamedTuple):
    """One equation, at least one of whose arguments is batched."""

    eqn: Any  # A JaxprEqn, whose values are all arrays.
    args: list[Any]
    batched: list[bool]
    lanes: int

    def bind(self, *args: Any, **changes: Any) -> Any:
        primitive = self.eqn.primitive
        return primitive.bind(*args, **primitive.get_bind_params({**self.eqn.params, **changes}))

    def spread(self, index: int) -> Array:
        """An argument with its lanes, even if it is the same in all of them."""
        return spread(self.args[index], self.eqn.invars[index].aval.ndim, self.lanes)


def spread(value: Any, ndim: int, lanes: int) -> Array:
    """A value of `ndim` axes per lane, with the lanes added if it does not have them."""
    if jnp.ndim(value) > ndim:
        return value
    return lax.broadcast_in_dim(value, (*jnp.shape(value), lanes), range(ndim))


def evaluate(program: Any, consts: Sequence[Any], args: Sequence[Any], lanes: int) -> list[Any]:
    """Evaluate a jaxpr on values of which any may have a last axis of `lanes` entries."""
    jaxpr = programs.bare(program)
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*consts, *args], strict=True))

    def read(atom: Any) -> Any:
        return atom.val if isinstance(atom, Literal) else values[atom]

    for eqn in _needed(jaxpr):
        if _is_choice(eqn):
            values[eqn.outvars[0]] = read(eqn.invars[1])
            continue
        operands = [read(atom) for atom in eqn.invars]
        call = _Call(eqn, operands, _are_batched(operands, eqn.invars), lanes)
        with eqn.ctx.manager:
            result = _rule(eqn)(call) if any(call.batched) else call.bind(*operands)
        values.update(zip(eqn.outvars, result if eqn.primitive.multiple_results else [result], strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def _rule(eqn: Any) -> Callable[[_Call], Any]:
    name = eqn.primitive.name
    known = name in _FOR_ANY_DTYPE or all(atom.aval.dtype.name in _DTYPES for atom in (*eqn.invars, *eqn.outvars))
    return _RULES.get(name, _by_vmap) if known else _by_vmap


def _is_choice(eqn: Any) -> bool:
    """Whether it is `forms.jaxudrl_by_layout`, and not a derivative that JAX has made of it."""
    return eqn.params.get("name") == "jaxudrl_by_layout" and (len(eqn.invars), len(eqn.outvars)) == (2, 1)


def _needed(jaxpr: Any) -> list[Any]:
    """The equations that the results need when every choice falls on its form for lanes."""
    live, needed = set(map(id, jaxpr.outvars)), []
    for eqn in reversed(jaxpr.eqns):
        if eqn.effects or not live.isdisjoint(map(id, eqn.outvars)):
            needed.append(eqn)
            live.update(map(id, eqn.invars[1:] if _is_choice(eqn) else eqn.invars))
    return needed[::-1]


def vmap(function: Callable[..., Any], *args: Any) -> Any:
    """`jax.vmap(function)(*args)`, computed with the batch last."""
    leaves, structure = jax.tree.flatten(args)
    return vmap_marked(lambda *flat: function(*jax.tree.unflatten(structure, flat)), leaves, [True] * len(leaves))


def vmap_marked(
    function: Callable[..., Any], args: Sequence[Array], marks: Sequence[bool], wanted: Sequence[bool] | None = None
) -> Any:
    """Map over the first axis of the marked arrays. The `wanted` results, by default all, get that axis."""
    mapped = list(compress(args, marks))

    def of_mapped(*arrays: Array) -> Any:
        supply = iter(arrays)
        return function(*(next(supply) if mark else x for x, mark in zip(args, marks, strict=True)))

    one_run = [jax.ShapeDtypeStruct(x.shape[1:], x.dtype, weak_type=jax.typeof(x).weak_type) for x in mapped]
    program, shapes = jax.make_jaxpr(of_mapped, return_shape=True)(*one_run)
    lanes = len(mapped[0])
    results = evaluate(program, program.consts, [jnp.moveaxis(x, 0, -1) for x in mapped], lanes)
    triples = zip(results, program.out_avals, wanted or repeat(True), strict=False)
    results = [jnp.moveaxis(spread(x, aval.ndim, lanes), -1, 0) if want else x for x, aval, want in triples]
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def _are_batched(values: Sequence[Any], atoms: Sequence[Any]) -> list[bool]:
    return [jnp.ndim(value) > atom.aval.ndim for value, atom in zip(values, atoms, strict=True)]


def _by_vmap(call: _Call) -> Any:
    axes = [-1 if batched else None for batched in call.batched]
    return jax.vmap(call.bind, in_axes=axes, out_axes=-1)(*call.args)


def _elementwise(call: _Call) -> Any:
    shape = call.eqn.outvars[0].aval.shape

    def full(value: Any, atom: Any) -> Array:
        axes = [*range(atom.aval.ndim), len(shape)][: jnp.ndim(value)]
        return lax.broadcast_in_dim(value, (*shape, call.lanes), axes)

    return call.bind(*map(full, call.args, call.eqn.invars))


def _by_axis(call: _Call) -> Any:
    return call.bind(*map(call.spread, range(len(call.args))))


def _extending(**extra: Callable[[Any, _Call], Any]) -> Callable[[_Call], Any]:
    """A rule for an operation on one array, whose parameters each need one more entry."""

    def rule(call: _Call) -> Any:
        if any(call.batched[1:]):
            return _by_vmap(call)
        old = {name: call.eqn.params[name] for name in extra}
        return call.bind(*call.args, **{k: (*v, extra[k](v, call)) for k, v in old.items() if v is not None})

    return rule


def _lanes(_: Any, call: _Call) -> int:
    return call.lanes


def _next_axis(axes: Sequence[int], _: _Call) -> int:
    return len(axes)


def _reduction(fold: Callable[[Array, int], Array]) -> Callable[[_Call], Any]:
    def rule(call: _Call) -> Any:
        (x,), axes = call.args, call.eqn.params["axes"]
        # Several axes are left to XLA: writing them all out takes long to compile.
        return fold(x, axes[0]) if len(axes) == 1 else call.bind(x)

    return rule


def _can_index(call: _Call) -> bool:
    """Whether int32 holds the operation's indices, and every index into its table for all lanes."""
    table, index = (atom.aval for atom in call.eqn.invars[:2])
    return 0 < table.size * call.lanes < 2**31 and jnp.can_cast(index.dtype, jnp.int32)


def _dynamic_slice(call: _Call) -> Any:
    table = call.eqn.invars[0].aval
    if call.eqn.params["slice_sizes"] == (1,) and call.batched[1] and _can_index(call):
        index = jnp.clip(call.args[1].astype(jnp.int32), 0, table.size - 1)
        return forms.lookup(call.args[0], _in_own_lane(index) if call.batched[0] else index)[None]
    if any(call.batched[1:]) or len(call.args) == 1:
        return _by_vmap(call)
    sizes = (*call.eqn.params["slice_sizes"], call.lanes)
    return call.bind(*call.args, jnp.zeros_like(call.args[1]), slice_sizes=sizes)


def _dynamic_update_slice(call: _Call) -> Any:
    if any(call.batched[2:]) or len(call.args) == 2:
        return _by_vmap(call)
    return call.bind(call.spread(0), call.spread(1), *call.args[2:], jnp.zeros_like(call.args[2]))


def _flat_indices(call: _Call, table_has_lanes: bool, clamped: bool = False) -> Array | None:
    """Each lane's indices into the flattened table, if the operation addresses single entries."""
    table, index = (atom.aval for atom in call.eqn.invars[:2])
    numbers = call.eqn.params["dimension_numbers"]
    simple = table.ndim == 1 and numbers[:3] == ((), (0,), (0,))
    in_bounds = call.eqn.params["mode"] == lax.GatherScatterMode.PROMISE_IN_BOUNDS
    if not (simple and in_bounds and _can_index(call)):
        return None
    indices = call.spread(1).reshape(*index.shape[:-1], call.lanes).astype(jnp.int32)
    if clamped and table_has_lanes:  # As XLA does, but within the lane: never another run's data.
        indices = jnp.clip(indices, 0, table.size - 1)
    return _in_own_lane(indices) if table_has_lanes else indices


def _in_own_lane(index: Array) -> Array:
    """Indices into one lane's table, as indices into the flattened table of all lanes."""
    return index * index.shape[-1] + lax.broadcasted_iota(jnp.int32, index.shape, index.ndim - 1)


def _gather(call: _Call) -> Any:
    table, index = call.args
    if not call.batched[1]:
        numbers, last = call.eqn.params["dimension_numbers"], call.eqn.outvars[0].aval.ndim
        return call.bind(
            table,
            index,
            dimension_numbers=numbers._replace(offset_dims=(*numbers.offset_dims, last)),
            slice_sizes=(*call.eqn.params["slice_sizes"], call.lanes),
        )
    indices = _flat_indices(call, call.batched[0], clamped=True)
    if indices is None:
        return _by_vmap(call)
    return call.bind(table.reshape(-1), indices[..., None], indices_are_sorted=False, unique_indices=False)


def _scatter(call: _Call) -> Any:
    indices = _flat_indices(call, True)
    return _by_vmap(call) if indices is None else forms.tally(call.spread(0), indices, call.spread(2))


def _dot(call: _Call) -> Any:
    (left_summed, right_summed), (left_paired, right_paired) = call.eqn.params["dimension_numbers"]
    result: Any = call.eqn.outvars[0].aval
    left = call.eqn.invars[0].aval
    terms = math.prod(left.shape[axis] for axis in left_summed)
    # With one side shared by all lanes, it is a matrix product, which wins from a modest size on.
    shared = sum(atom.aval.size for atom, batched in zip(call.eqn.invars, call.batched, strict=True) if not batched)
    beside_shared = forms.SHORT_AXIS if shared <= _SMALL_MATRIX else _FEW_TERMS
    if not 0 < terms <= (beside_shared if shared else _MANY_TERMS):
        return _by_vmap(call)

    def arranged(index: int, summed: Sequence[int], paired: Sequence[int], first_free: int) -> Array:
        x = call.spread(index)
        free = [axis for axis in range(x.ndim - 1) if axis not in (*summed, *paired)]
        x = x.transpose(*summed, *paired, *free, x.ndim - 1)
        shape = [1] * result.ndim
        for place, size in zip(
            [*range(len(paired)), *range(first_free, first_free + len(free))], x.shape[len(summed) :], strict=False
        ):
            shape[place] = size
        return x.reshape(terms, *shape, call.lanes).astype(result.dtype)

    return forms.inner(
        arranged(0, left_summed, left_paired, len(left_paired)),
        arranged(1, right_summed, right_paired, left.ndim - len(left_summed)),
    )


def _inline(call: _Call) -> Any:
    (program,) = programs.inner_programs(call.eqn)
    return evaluate(program, program.consts, call.args, call.lanes)


def _spread_where(values: Sequence[Any], marks: Sequence[bool], atoms: Sequence[Any], lanes: int) -> list[Any]:
    triples = zip(values, marks, atoms, strict=False)
    return [spread(value, atom.aval.ndim, lanes) if mark else value for value, mark, atom in triples]


def _scan(call: _Call) -> Any:
    params, body = call.eqn.params, call.eqn.params["jaxpr"]
    start, end = programs.carried_by_scan(call.eqn)
    marks = programs.depends_in_loop(body, call.batched[:start], call.batched[start:end], call.batched[end:])

    def step(carry: list[Any], scanned: list[Any]) -> tuple[list[Any], list[Any]]:
        results = evaluate(body, body.consts, [*call.args[:start], *carry, *scanned], call.lanes)
        return _spread_where(results, marks, call.eqn.outvars, call.lanes), results[end - start :]

    first = _spread_where(call.args[start:end], marks, call.eqn.outvars, call.lanes)
    carry, stacked = lax.scan(step, first, call.args[end:], params["length"], params["reverse"], params["unroll"])
    return [*carry, *stacked]


def _while(call: _Call) -> Any:
    params = call.eqn.params
    test, body = params["cond_jaxpr"], params["body_jaxpr"]
    split, start = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
    marks, ragged = programs.depends_in_while(call.eqn, call.batched)

    def going(carry: list[Any]) -> Array:
        return evaluate(test, test.consts, [*call.args[:split], *carry], call.lanes)[0]

    def step(carry: list[Any]) -> list[Any]:
        after = evaluate(body, body.consts, [*call.args[split:start], *carry], call.lanes)
        after = _spread_where(after, marks, call.eqn.outvars, call.lanes)
        if not ragged:
            return after
        active = going(carry)  # A lane that has finished holds still.
        return [
            lax.select(jnp.broadcast_to(active, old.shape), new, old) for new, old in zip(after, carry, strict=True)
        ]

    first = _spread_where(call.args[start:], marks, call.eqn.outvars, call.lanes)
    return lax.while_loop(lambda carry: going(carry).any(), step, first)


_RULES: dict[str, Callable[[_Call], Any]] = {
    **dict.fromkeys(_ELEMENTWISE.split(), _elementwise),
    **dict.fromkeys(_BY_AXIS.split(), _by_axis),
    **dict.fromkeys(["jit", "custom_jvp_call"], _inline),
    "broadcast_in_dim": _extending(shape=_lanes, broadcast_dimensions=lambda _, call: len(call.eqn.params["shape"])),
    "reshape": _extending(new_sizes=_lanes, dimensions=_next_axis),
    "transpose": _extending(permutation=_next_axis),
    "slice": _extending(start_indices=lambda *_: 0, limit_indices=_lanes, strides=lambda *_: 1),
    "pad": _extending(padding_config=lambda *_: (0, 0, 0)),
    "optimization_barrier": lambda call: call.bind(*call.args),
    "reduce_sum": _reduction(forms.total),
    "reduce_max": _reduction(forms.largest),
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _dynamic_update_slice,
    "gather": _gather,
    "scatter-add": _scatter,
    "dot_general": _dot,
    "scan": _scan,
    "while": _while,
}
