"""A stand-in for an NVIDIA card: it compiles a kernel's own source with g++, and runs it on JAX's CPU arrays."""

import ctypes
import functools
import subprocess
import tempfile
import threading
from pathlib import Path

from jaxudrl._backends.cuda import cards
from jaxudrl._backends.cuda.cards import Limits

KIB = 1024
# From the tables of NVIDIA's programming guide.
T4 = Limits(75, 40, 1024, 16, 65536, 64 * KIB, 64 * KIB)
A100 = Limits(80, 108, 2048, 32, 65536, 164 * KIB, 163 * KIB)
H100 = Limits(90, 132, 2048, 32, 65536, 228 * KIB, 227 * KIB)

_first_use = threading.Lock()
_ENTRY = """
extern "C" bool start(void **values, int blocks, int count, int shared_bytes, bool backwards) {
  return launch([](void **values) { call(run, values); }, values, blocks, count, shared_bytes, backwards);
}
"""
_FLAGS = "-std=c++17 -march=native -ffp-contract=off -fno-strict-aliasing -w -fPIC -pipe"


def _compile(*arguments, source=None):
    done = subprocess.run(["g++", *_FLAGS.split(), *arguments], input=source, text=True, capture_output=True)
    if done.returncode:
        raise cards.CudaError(done.stderr[:2000])


@functools.cache
def _folder(level):
    """It holds the header, precompiled."""
    folder = tempfile.TemporaryDirectory()
    _compile(level, "-x", "c++-header", Path(__file__).with_suffix(".h"), "-o", f"{folder.name}/card.h.gch")
    return folder


@functools.cache
def _library(source, level):
    with _first_use:
        folder = _folder(level).name
    with tempfile.NamedTemporaryFile(dir=folder, suffix=".so") as file:
        linking = "-shared", "-Wl,-Bsymbolic", "-o", file.name
        _compile(level, "-include", f"{folder}/card.h", "-x", "c++", "-", *linking, source=source + _ENTRY)
        library = ctypes.CDLL(file.name)
    library.start.restype = ctypes.c_bool
    return library, threading.Lock()


class HostCard:
    """Tests set the class's attributes."""

    limits = H100
    backwards = False  # The order of the threads.
    level = "-O0"  # Most kernels take longer to compile than to run.

    def __init__(self, device):
        pass

    def load(self, source, threads, shared_bytes):
        assert shared_bytes <= self.limits.shared_per_block
        library, lock = _library(source, self.level)

        def launch(blocks, arrays, runs):
            values = (ctypes.c_void_p * (len(arrays) + 1))(*(x.unsafe_buffer_pointer() for x in arrays), runs)
            with lock:
                if not library.start(values, blocks, threads, shared_bytes, ctypes.c_bool(HostCard.backwards)):
                    raise cards.CudaError("Threads diverged at a barrier or a shuffle, or overran shared memory.")

        return launch


def install(patch):
    """Make every device pass for a card. `patch` is `setattr` or a monkeypatch's."""
    patch(cards, "is_card", lambda device: True)
    patch(cards, "Card", HostCard)
