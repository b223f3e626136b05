"""From a jaxpr to the flat form: calls are inlined, and scans, whiles and conds all become loops."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

from jaxudrl._backends.cuda import elements, scalars
from jaxudrl._backends.cuda.definitions import definition
from jaxudrl._backends.cuda.ir import (
    CUMULATIVE,
    REDUCTIONS,
    SCATTERS,
    UPDATES,
    Function,
    Loop,
    Node,
    Op,
    Unsupported,
    Value,
    constant,
    operations,
    pruned,
)
from jaxudrl._tracing import programs

_CALLS = ("jit", "closed_call", "core_call", "custom_jvp_call", "custom_vjp_call", "remat2", "checkpoint")
_IDENTITIES = ("optimization_barrier", "copy", "stop_gradient", "random_clone", "name", "sharding_constraint")
_RENAMED = {"squeeze": "reshape", "add_any": "add", "random_wrap": "bitcast", "random_unwrap": "bitcast"}
_RENAMED["bitcast_convert_type"] = "bitcast"
_PASSES_OF_A_WHILE = 32  # Guesses, for weighing the work inside against the work outside.
_PASSES_OF_A_BRANCH = 0.5


def flatten(program: Any) -> Function:
    """The operations that a closed program's results need. It raises `Unsupported` if one of them has no rule."""
    inputs, body = [_value(var.aval) for var in program.jaxpr.invars], _Body()
    results = body.inline(program, inputs)
    nodes, _ = pruned(body.nodes, results)
    for op in operations(nodes):
        if lacking := op.params.get("unsupported"):
            raise Unsupported(f"no rule for {lacking}")
    for value in (*inputs, *results):
        if not _has_type(value):
            raise Unsupported(f"no rule for {value.dtype}")
    return Function(inputs, nodes, results)


def _value(aval: Any) -> Value:
    is_threefry = aval.dtype == jax.random.key_dtype("threefry2x32")
    return Value(tuple(map(int, aval.shape)), np.dtype(np.uint64) if is_threefry else aval.dtype)


def _has_type(value: Value) -> bool:
    return value.dtype.name in scalars.C_TYPES


def _constant(array: Any, aval: Any) -> Value:
    value = _value(aval)
    if value.dtype != aval.dtype:
        return constant(np.asarray(jax.random.key_data(array)).view(np.uint64)[..., 0], np.uint64)
    return constant(array, value.dtype) if _has_type(value) else value


class _Body:
    """The operations of a function or of a loop, as they are found."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self._factors: dict[Value, list[Value]] = {}

    def inline(self, program: Any, args: Sequence[Value]) -> list[Value]:
        jaxpr = programs.bare(program)
        held = zip(getattr(program, "consts", ()), jaxpr.constvars, strict=True)
        known = [*(_constant(array, var.aval) for array, var in held), *args]
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], known, strict=True))

        def read(atom: Any) -> Value:
            return _constant(atom.val, atom.aval) if isinstance(atom, Literal) else values[atom]

        for eqn in jaxpr.eqns:
            if eqn.effects:
                raise Unsupported("no rule for side effects, such as callbacks and references")
            values.update(zip(eqn.outvars, self._equation(eqn, list(map(read, eqn.invars))), strict=True))
        return list(map(read, jaxpr.outvars))

    def _equation(self, eqn: Any, args: list[Value]) -> list[Value]:
        name, outputs = eqn.primitive.name, [_value(var.aval) for var in eqn.outvars]
        if name in _CALLS:
            return self.inline(next(programs.inner_programs(eqn)), args)
        if name in _IDENTITIES:
            return args
        if foreign := [value.dtype for value in (*args, *outputs) if not _has_type(value)]:
            return self._without_rule(str(foreign[0]), args, outputs)
        if name in ("scan", "while", "cond"):
            return getattr(self, f"_{name}")(eqn, args, outputs)
        if name == "platform_index":
            return [constant(_for_cuda(eqn.params["platforms"]), np.int32)]
        if function := definition(eqn):
            avals = [atom.aval for atom in eqn.invars]
            with eqn.ctx.manager:
                program = jax.make_jaxpr(function)(*(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in avals))
            if name in REDUCTIONS or all(inner.primitive is not eqn.primitive for inner in program.eqns):
                return self.inline(program, args)
        if name == "threefry2x32":
            both = self._add(name, args, Value(outputs[0].shape, np.dtype(np.uint64)))
            return [self._add(half, [both], x) for half, x in zip(("low_word", "high_word"), outputs, strict=True)]
        name = _RENAMED.get(name, name)
        if name not in {*elements.RULES, *UPDATES, *CUMULATIVE, "empty"}:
            return self._without_rule(name, args, outputs)
        return [self._operation(name, args, outputs[0], dict(eqn.params))]

    def _operation(self, name: str, args: list[Value], output: Value, params: dict[str, Any]) -> Value:
        if name == "reshape" and params.get("new_sizes") is not None and (order := params["dimensions"]):
            turned = Value(tuple(args[0].shape[axis] for axis in order), output.dtype)
            args = [self._add("transpose", args, turned, permutation=order)]
        elif name == "broadcast_in_dim" and output.size == args[0].size:
            name = "reshape"
        elif name == "mul" and output.dtype.kind == "f" and all(x.dtype == output.dtype for x in args):
            self._factors[output] = args
        elif name in REDUCTIONS:
            params["shape"] = args[0].shape
            if name == "reduce_sum":  # A sum of products takes both factors, and rounds once per term.
                args = self._factors.get(args[0], args)
        elif name in SCATTERS and params["update_jaxpr"] is not None:
            inputs, body = [Value((), output.dtype), Value((), output.dtype)], _Body()
            results = body.inline(params["update_jaxpr"], inputs)
            params["combine"] = Function(inputs, body.nodes, results)
            if not all(isinstance(node, Op) and node.name in scalars.ELEMENTWISE for node in body.nodes):
                params["unsupported"] = "a scatter with a function of its own"
        return self._add(name, args, output, **params)

    def _add(self, name: str, inputs: list[Value], output: Value, /, **params: Any) -> Value:
        if output.size >= 2**31:
            params["unsupported"] = "arrays of 2**31 entries"
        self.nodes.append(Op(name, inputs, output, params))
        return output

    def _without_rule(self, what: str, args: list[Value], outputs: list[Value]) -> list[Value]:
        """It is no obstacle unless a result turns out to need it."""
        return [self._add("unsupported", args, output, unsupported=what) for output in outputs]

    def _scan(self, eqn: Any, args: list[Value], outputs: list[Value]) -> list[Value]:
        start, end = programs.carried_by_scan(eqn)
        index, body, carry = Value((), np.dtype(np.int32)), _Body(), [output.like() for output in outputs]

        def corner(table: Value) -> list[Value]:
            return [index, *(constant(0, np.int32) for _ in table.shape[1:])]

        def row_of(table: Value) -> Value:
            row = body._add("dynamic_slice", [table, *corner(table)], Value((1, *table.shape[1:]), table.dtype))
            return body._add("reshape", [row], Value(table.shape[1:], table.dtype))

        def with_row(table: Value, value: Value) -> Value:
            row = body._add("reshape", [value], Value((1, *value.shape), value.dtype))
            return body._add("dynamic_update_slice", [table, row, *corner(table)], table.like(), own_row=index)

        count = end - start
        first = [*args[start:end], *(self._add("empty", [], table.like()) for table in outputs[count:])]
        if not eqn.params["length"]:
            return first
        results = body.inline(eqn.params["jaxpr"], [*args[:start], *carry[:count], *map(row_of, args[end:])])
        results[count:] = map(with_row, carry[count:], results[count:])
        self.nodes.append(
            Loop(first, carry, results, outputs, body.nodes, eqn.params["length"], index, eqn.params["reverse"])
        )
        return outputs

    def _while(self, eqn: Any, args: list[Value], outputs: list[Value]) -> list[Value]:
        test, split = eqn.params["cond_jaxpr"], eqn.params["cond_nconsts"]
        start = split + eqn.params["body_nconsts"]
        body, carry = _Body(), [output.like() for output in outputs]
        (going,) = self.inline(test, args[:split] + args[start:])
        if going.size != 1:  # What `vmap` makes of a while loop.
            return self._ragged_while(eqn, args)
        results = body.inline(eqn.params["body_jaxpr"], args[split:start] + carry)
        results += body.inline(test, args[:split] + results)
        self._repeat(going, args[start:], carry, results, outputs, body, _PASSES_OF_A_WHILE)
        return outputs

    def _ragged_while(self, eqn: Any, args: list[Value]) -> list[Value]:
        """It goes on while any member of a batch does, and the others hold still."""
        test, step, split = eqn.params["cond_jaxpr"], eqn.params["body_jaxpr"], eqn.params["cond_nconsts"]
        start = split + eqn.params["body_nconsts"]

        def loop(*args: Any) -> Any:
            def going(carry: Any) -> Any:
                return programs.evaluate(test.jaxpr, test.consts, *args[:split], *carry)[0]

            def advance(carry: Any) -> Any:
                active = going(carry)
                pairs = zip(programs.evaluate(step.jaxpr, step.consts, *args[split:start], *carry), carry, strict=True)
                axes = range(active.ndim)
                return [jax.lax.select(jax.lax.broadcast_in_dim(active, x.shape, axes), x, old) for x, old in pairs]

            return jax.lax.while_loop(lambda carry: going(carry).any(), advance, list(args[start:]))

        shapes = (jax.ShapeDtypeStruct(atom.aval.shape, atom.aval.dtype) for atom in eqn.invars)
        return self.inline(jax.make_jaxpr(loop)(*shapes), args)

    def _cond(self, eqn: Any, args: list[Value], outputs: list[Value]) -> list[Value]:
        """Each branch is a loop of no or one pass."""
        (chosen, *operands), branches = args, eqn.params["branches"]
        if platforms := eqn.params.get("branches_platforms"):
            return self.inline(branches[_for_cuda(platforms)], operands)
        # A result that some branch hands through starts as that operand, so that the others change it in place.
        handed = [_handed_through(programs.bare(branch)) for branch in branches]
        sources = {result: operand for found in handed for result, operand in found.items()}
        current = [
            operands[sources[place]] if place in sources else self._add("empty", [], output.like())
            for place, output in enumerate(outputs)
        ]
        for number, branch in enumerate(branches):
            body, carry, after = _Body(), [x.like() for x in outputs], [x.like() for x in outputs]
            carried = {operand: carry[result] for result, operand in sources.items()}
            results = body.inline(branch, [carried.get(place, x) for place, x in enumerate(operands)])
            if results != carry:
                going = self._add("eq", [chosen, constant(number, chosen.dtype)], Value((), np.dtype(bool)))
                results.append(constant(False, bool))
                self._repeat(going, current, carry, results, after, body, _PASSES_OF_A_BRANCH)
                current = after
        return current

    def _repeat(
        self,
        going: Value,
        first: list[Value],
        carry: list[Value],
        results: list[Value],
        outputs: list[Value],
        body: "_Body",
        passes: float,
    ) -> None:
        flags = going.like(), going.like()
        self.nodes.append(Loop([*first, going], [*carry, flags[0]], results, [*outputs, flags[1]], body.nodes, passes))


def _handed_through(jaxpr: Any) -> dict[int, int]:
    """Which operand each result is, of those that are one."""
    operands = {id(var): place for place, var in enumerate(jaxpr.invars)}
    return {place: operands[id(var)] for place, var in enumerate(jaxpr.outvars) if id(var) in operands}


def _for_cuda(platforms: Sequence[Sequence[str] | None]) -> int:
    return next(number for number, names in enumerate(platforms) if names is None or "cuda" in names)
