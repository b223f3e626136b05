"""Getting good CPU code out of XLA. Nothing here changes what a program computes, or any global setting.

XLA runs a program as a list of kernels, and a call of one costs more than most steps of a small run.
It can also compile a loop as one function. JAX 0.12 does that unasked. JAX 0.10, the last release
for Python 3.11, does it for tiny loops only, so there the program is marked explicitly.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import jax
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import func as func_dialect

from jaxudrl._tracing import identity, programs

T = TypeVar("T")

_NEEDS_MARK = jax.__version_info__ < (0, 11)
JOINS_LOOPS = _NEEDS_MARK or jax.__version_info__ >= (0, 12)  # The mark rejects scatters in JAX 0.11.
_DEBUG_FLAGS = ("jax_disable_jit", "jax_debug_nans", "jax_debug_infs")  # An executable cannot honour these.
# Inside one function, larger products and scatters are slower than as kernels of their own.
_SMALL_PRODUCT = 2**12
_SCATTERED_ENTRIES = 2**11
_SMALL_ENTRIES = 2**13  # Beside larger operations calls cost little, and a kernel's own code is often better.
# Other operations, such as sorts and callbacks, need XLA's runtime.
_PLAIN = """abs add and atan2 bitcast_convert broadcast_in_dim call case ceil clamp compare complex concatenate
constant convert cosine divide dot_general dynamic_slice dynamic_update_slice erf_inv exponential exponential_minus_one
floor func gather imag iota is_finite lgamma log log_plus_one maximum mesh minimum module multiply negate not
optimization_barrier or pad power real reduce reduce_window remainder reshape return reverse round_nearest_even rsqrt
scatter select sharding_constraint shift_left shift_right_arithmetic shift_right_logical sign sine slice sqrt square
subtract tanh transpose while xor"""


def compiled(lowered: Any, platform: str, one_core: bool = False) -> Any:
    """`lowered.compile()` with the settings that suit it. With `one_core`, the other cores are busy."""
    if platform != "cpu":
        return lowered.compile()
    module = lowered.compiler_ir()
    operations = _operations(module)
    large_products = any(_multiplications(op) > _SMALL_PRODUCT for op in operations["dot_general"])
    # Level 3 unrolls short loops in place of vectorising them, but JAX 0.12's products rely on it.
    level = 3 if large_products else 2
    options: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512, "xla_backend_optimization_level": level}
    skipped = ["small-while-loop-hoisting"] if _NEEDS_MARK or large_products else []
    if one_core:
        skipped.append("cpu-parallel-task-assigner")
        options["xla_cpu_multi_thread_eigen"] = False
    if _NEEDS_MARK and not large_products and _suits_one_function(operations):
        _mark_as_one_function(module, operations["optimization_barrier"])
        skipped += ["cpu-parallel-task-assigner", "dot-library-rewriter"]
        options["xla_cpu_use_fusion_emitters"] = False  # Scatters then become loops.
    elif _NEEDS_MARK:  # This pass would drop the barriers of `forms.stored` ahead of fusion.
        skipped.append("cse_barrier_expander")
    return lowered.compile(options | {"xla_disable_hlo_passes": ",".join(skipped)})


def call(function: Callable[..., T], *args: Any) -> T:
    """`function(*args)` as one compiled program. Inside a transformation, or while debugging, a plain call."""
    if not programs.at_top_level() or any(getattr(jax.config, flag) for flag in _DEBUG_FLAGS):
        return function(*args)
    program, shapes = jax.make_jaxpr(function, return_shape=True)(*args)
    inputs = program.consts, *jax.tree.leaves(args)

    def evaluate(consts: list[Any], *leaves: Any) -> list[Any]:
        return jax.core.eval_jaxpr(program.jaxpr, consts, *leaves)

    platform = jax.default_backend()
    placement = platform, jax.default_device.value, *(getattr(x, "sharding", None) for x in jax.tree.leaves(inputs))
    executable = identity.compile_once(
        ("call", identity.cache_key(program), placement, jax.enable_x64.value),
        lambda: compiled(jax.jit(evaluate).lower(*inputs), platform),
    )
    return jax.tree.unflatten(jax.tree.structure(shapes), executable(*inputs))


def _operations(module: Any) -> defaultdict[str, list[Any]]:
    found = defaultdict(list)

    def note(operation: Any) -> Any:
        found[operation.name.partition(".")[2]].append(operation)
        return ir.WalkResult.ADVANCE

    module.operation.walk(note)
    return found


def _entries(values: Iterable[Any]) -> int:
    """The size of the largest of some arrays."""
    return max((math.prod(ir.ShapedType(value.type).shape) for value in values), default=0)


def _multiplications(product: Any) -> float:
    return math.prod(_entries([value]) for value in (*product.operands, *product.results)) ** 0.5


def _suits_one_function(operations: defaultdict[str, list[Any]]) -> bool:
    arithmetic = operations["add"] + operations["multiply"]
    # Sums over many gathered rows do not vectorise there.
    gathers = [(_entries(op.results), _entries(op.operands[1:])) for op in operations["gather"]]
    return (
        {name for name, found in operations.items() if found} <= set(_PLAIN.split())
        and bool(operations["while"])
        and _entries(op.result for op in arithmetic) <= _SMALL_ENTRIES
        and sum(entries for entries, indices in gathers if entries > indices > 1) <= _SMALL_ENTRIES
        and _entries(op.operands[1] for op in operations["scatter"]) <= _SCATTERED_ENTRIES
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
