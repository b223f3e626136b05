"""What JAX 0.10 needs, the last release for Python 3.11. Delete this file, and its uses in `compiler`, with that.

XLA runs a program as a list of kernels, and a call of one costs more than most steps of a small run. It can also
compile a loop as one function. JAX 0.12 does that unasked. JAX 0.10 does it for tiny loops only, so here the
program gets the undocumented mark that XLA gives those. JAX 0.11 rejects scatters under the mark.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import jax
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import func as func_dialect

from jaxudrl._backends.cpu.modules import entries

IN_USE = jax.__version_info__ < (0, 11)
# Inside one function, larger scatters are slower than as kernels of their own.
_SCATTERED_ENTRIES = 2**11
_SMALL_ENTRIES = 2**13  # Beside larger operations calls cost little, and a kernel's own code is often better.
# Other operations, such as sorts and callbacks, need XLA's runtime.
_PLAIN = """abs add and atan2 bitcast_convert broadcast_in_dim call case ceil clamp compare complex concatenate
constant convert cosine divide dot_general dynamic_slice dynamic_update_slice erf_inv exponential exponential_minus_one
floor func gather imag iota is_finite lgamma log log_plus_one maximum mesh minimum module multiply negate not
optimization_barrier or pad power real reduce reduce_window remainder reshape return reverse round_nearest_even rsqrt
scatter select sharding_constraint shift_left shift_right_arithmetic shift_right_logical sign sine slice sqrt square
subtract tanh transpose while xor"""


def prepare(
    module: Any, operations: defaultdict[str, list[Any]], large_products: bool
) -> tuple[dict[str, Any], list[str]]:
    """Mark the module if that suits it, and return the further options and the passes to skip."""
    if large_products or not _suits_one_function(operations):
        # The last would drop the barriers of `forms.stored` ahead of fusion.
        return {}, ["small-while-loop-hoisting", "cse_barrier_expander"]
    _mark_as_one_function(module, operations["optimization_barrier"])
    skipped = ["small-while-loop-hoisting", "cpu-parallel-task-assigner", "dot-library-rewriter"]
    return {"xla_cpu_use_fusion_emitters": False}, skipped  # Scatters then become loops.


def _suits_one_function(operations: defaultdict[str, list[Any]]) -> bool:
    arithmetic = operations["add"] + operations["multiply"]
    # Sums over many gathered rows do not vectorise there.
    gathers = [(entries(op.results), entries(op.operands[1:])) for op in operations["gather"]]
    return (
        {name for name, found in operations.items() if found} <= set(_PLAIN.split())
        and bool(operations["while"])
        and entries(op.result for op in arithmetic) <= _SMALL_ENTRIES
        and sum(size for size, indices in gathers if size > indices > 1) <= _SMALL_ENTRIES
        and entries(op.operands[1] for op in operations["scatter"]) <= _SCATTERED_ENTRIES
    )


def _mark_as_one_function(module: Any, barriers: Sequence[Any]) -> None:
    """Move the program into a call with the mark that XLA gives its own tiny loops."""
    func: Any = func_dialect  # Its stubs lack the convenient constructors.
    symbols: Any = ir.SymbolTable(module.operation)

    def define(inputs: Any, outputs: Any) -> Any:
        function = func.FuncOp("part", (inputs, outputs), visibility="private", ip=ir.InsertionPoint(module.body))
        symbols.insert(function)  # It makes the name unique.
        return function

    def call_of(function: Any, values: Any, **marks: str) -> Any:
        operation = func.CallOp(function, list(values))
        texts: Any = {name: ir.StringAttr.get(mark) for name, mark in {"inlineable": "false", **marks}.items()}
        operation.attributes["mhlo.frontend_attributes"] = ir.DictAttr.get(texts)
        return operation

    def passed_through(values: Any) -> Any:
        types = [value.type for value in values]
        identity = define(types, types)
        with ir.InsertionPoint(identity.add_entry_block()):
            func.return_(identity.arguments)
        return call_of(identity, values)

    with module.context, ir.Location.unknown():
        # Such a function cannot hold barriers. A call of the identity stops fusion too, and costs nothing there.
        for barrier in barriers:
            with ir.InsertionPoint(barrier):
                for old, new in zip(barrier.results, passed_through(barrier.operands).results, strict=True):
                    old.replace_all_uses_with(new)
            barrier.erase()
        main = symbols["main"]
        body = define(main.type.inputs, main.type.results)
        main.entry_block.append_to(body.body)
        # XLA aborts on an argument that it finds unused, so all of them pass through with the results.
        *_, end = body.entry_block.operations
        with ir.InsertionPoint(end):
            func.return_(list(passed_through([*end.operands, *body.arguments]).results)[: len(end.operands)])
        end.erase()
        with ir.InsertionPoint(main.add_entry_block()):
            func.return_(call_of(body, main.arguments, xla_cpu_small_call="true").results)
