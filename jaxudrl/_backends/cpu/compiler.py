"""Getting good CPU code out of XLA. Nothing here changes what a program computes, or any global setting."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax

from jaxudrl._backends.cpu import jax_0_10, modules
from jaxudrl._tracing import identity, programs

T = TypeVar("T")

JOINS_LOOPS = jax_0_10.IN_USE or jax.__version_info__ >= (0, 12)  # Whether a small loop becomes one function.
_DEBUG_FLAGS = ("jax_disable_jit", "jax_debug_nans", "jax_debug_infs")  # An executable cannot honour these.
_SMALL_PRODUCT = 2**12  # Inside one function, larger products are slower than as kernels of their own.


def compiled(lowered: Any, platform: str, one_core: bool = False) -> Any:
    """`lowered.compile()` with the settings that suit it. With `one_core`, the other cores are busy."""
    if platform != "cpu":
        return lowered.compile()
    options = _options(lowered.compiler_ir(), one_core)
    try:
        return lowered.compile(options)
    except jax.errors.JaxRuntimeError:  # A release of JAX may drop an option. That must only cost speed.
        accepted = {name: value for name, value in options.items() if _is_accepted(name, value)}
        return lowered.compile(accepted if accepted != options else {})


def _options(module: Any, one_core: bool) -> dict[str, Any]:
    operations = modules.operations(module)
    large_products = any(modules.multiplications(op) > _SMALL_PRODUCT for op in operations["dot_general"])
    options, skipped = jax_0_10.prepare(module, operations, large_products) if jax_0_10.IN_USE else ({}, [])
    # Level 3 unrolls short loops in place of vectorising them, but JAX 0.12's products rely on it.
    options |= {"xla_cpu_prefer_vector_width": 512, "xla_backend_optimization_level": 3 if large_products else 2}
    if large_products:
        skipped.append("small-while-loop-hoisting")
    if one_core:
        skipped.append("cpu-parallel-task-assigner")
        options["xla_cpu_multi_thread_eigen"] = False
    return options | {"xla_disable_hlo_passes": ",".join(skipped)}


def _is_accepted(name: str, value: Any) -> bool:
    on_cpu = jax.sharding.make_single_device_sharding(jax.local_devices(backend="cpu")[0])
    try:
        jax.jit(lambda: 0, out_shardings=on_cpu).lower().compile({name: value})
    except jax.errors.JaxRuntimeError:
        return False
    return True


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
