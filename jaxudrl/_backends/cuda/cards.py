"""An NVIDIA card: its limits, compiling for it with NVRTC, and launching on JAX's own arrays.

This is the only part of the fused back end that needs one. `cuda-bindings` loads on first use.
"""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from jax import Array

OLDEST = 75  # The compute capability, as NVRTC writes it.
# Without contraction, a value that is computed in two places has the same bits in both. XLA's CPU code flushes too.
_OPTIONS = ("--std=c++17", "--fmad=false", "--ftz=true", "-w", "--ptxas-options=-v")
_SHARED_UNIT = 256  # Bytes in which shared memory is handed out.

Launch = Callable[[int, Sequence[Array], int], None]  # (blocks, arrays, runs)


class CudaError(RuntimeError):
    pass


class Limits(NamedTuple):
    capability: int
    processors: int
    threads_per_processor: int
    blocks_per_processor: int
    registers: int  # Of a processor.
    shared_per_processor: int
    shared_per_block: int

    def shared_for_one_of(self, blocks: int) -> int:
        reserved = self.shared_per_processor - self.shared_per_block  # The driver's, in each block.
        return (self.shared_per_processor // blocks - reserved) // _SHARED_UNIT * _SHARED_UNIT

    def blocks_with(self, shared_bytes: int) -> int:
        """How many such blocks a processor can hold, and at least one."""
        counts = range(1, self.blocks_per_processor + 1)
        return max((n for n in counts if self.shared_for_one_of(n) >= shared_bytes), default=1)


def is_card(device: Any) -> bool:
    return device.platform == "gpu" and "cuda" in device.client.platform_version.lower()


def _checked(returned: tuple[Any, ...]) -> Any:
    status, *values = returned
    if int(status):
        raise CudaError(status.name)
    return values[0] if values else None


def compiled(source: str, capability: int) -> tuple[bytes, str]:
    """A cubin, and the compiler's report on registers and spills. It needs no card."""
    from cuda.bindings import nvrtc

    options = [option.encode() for option in (f"-arch=sm_{capability}", *_OPTIONS)]
    program = _checked(nvrtc.nvrtcCreateProgram(source.encode(), b"run.cu", 0, [], []))
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        report = bytearray(_checked(nvrtc.nvrtcGetProgramLogSize(program)))
        _checked(nvrtc.nvrtcGetProgramLog(program, report))
        if int(status):
            raise CudaError(f"{status.name}: {report.decode()[:500]}")
        cubin = bytearray(_checked(nvrtc.nvrtcGetCUBINSize(program)))
        _checked(nvrtc.nvrtcGetCUBIN(program, cubin))
    finally:
        nvrtc.nvrtcDestroyProgram(program)
    return bytes(cubin), report.decode().rstrip("\0")


class Card:
    def __init__(self, device: Any) -> None:
        from cuda.bindings import driver

        _checked(driver.cuInit(0))
        self._driver, handle = driver, _checked(driver.cuDeviceGet(device.local_hardware_id))
        self._context = _checked(driver.cuDevicePrimaryCtxRetain(handle))  # The one that XLA uses.

        def attribute(name: str) -> int:
            number = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
            return _checked(driver.cuDeviceGetAttribute(number, handle))

        self.limits = Limits(
            10 * attribute("COMPUTE_CAPABILITY_MAJOR") + attribute("COMPUTE_CAPABILITY_MINOR"),
            attribute("MULTIPROCESSOR_COUNT"),
            attribute("MAX_THREADS_PER_MULTIPROCESSOR"),
            attribute("MAX_BLOCKS_PER_MULTIPROCESSOR"),
            attribute("MAX_REGISTERS_PER_MULTIPROCESSOR"),
            attribute("MAX_SHARED_MEMORY_PER_MULTIPROCESSOR"),
            attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
        )

    def load(self, source: str, threads: int, shared_bytes: int) -> Launch:
        """The source's function `run`. A launch needs row-major arrays that are ready, and waits for its end."""
        driver, (cubin, _) = self._driver, compiled(source, self.limits.capability)
        _checked(driver.cuCtxSetCurrent(self._context))
        function = _checked(driver.cuModuleGetFunction(_checked(driver.cuModuleLoadData(cubin)), b"run"))
        most_shared = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        _checked(driver.cuFuncSetAttribute(function, most_shared, shared_bytes))

        def launch(blocks: int, arrays: Sequence[Array], runs: int) -> None:
            values = *(array.unsafe_buffer_pointer() for array in arrays), runs
            types = (*[ctypes.c_void_p] * len(arrays), ctypes.c_int)
            _checked(driver.cuCtxSetCurrent(self._context))  # Each thread has its own current context.
            _checked(driver.cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, shared_bytes, 0, (values, types), 0))
            _checked(driver.cuStreamSynchronize(0))

        return launch
