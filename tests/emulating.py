"""Builds the CUDA library for the emulator in cuda/emulator, and puts it in a GPU's place."""

import contextlib
import ctypes
import functools
import gc
import hashlib
import os
import subprocess
import textwrap
from pathlib import Path

import filelock

import rltools_py as rlt
from helpers import python
from rltools_py._compile import cache, templates, toolchain
from rltools_py._devices.cuda import driver, gpu
from rltools_py._devices.cuda.device import Cuda
from rltools_py._native import core

HEADERS = Path(__file__).parent / "cuda" / "emulator"
# Each one's index, multiprocessors, shared memory and major version.
CARDS = {"H100": (90, 132, 227 << 10, 9), "T4": (75, 40, 64 << 10, 7)}


def _why_no_gpu():
    try:
        driver.architecture("the tests", 0)
    except rlt.DeviceError as error:
        return str(error)


NO_GPU = _why_no_gpu()


class Controls(ctypes.Structure):
    SETTINGS = (
        *("backwards", "eager", "skips_barriers", "skips_waits", "memory_limit"),
        *("multiprocessors", "shared_bytes", "major", "driver_version", "other_library_captures"),
    )
    COUNTS = ("launches", "products", "graph_launches", "waits", "bytes_sent", "bytes_fetched")
    _fields_ = tuple(
        (name, ctypes.c_int64) for name in (*SETTINGS, *COUNTS, "bytes_held", "bytes_given_back", "captures_broken")
    )

    def card(self, name):
        """The device that is like that card."""
        before = self.multiprocessors, self.shared_bytes, self.major
        index, self.multiprocessors, self.shared_bytes, self.major = CARDS[name]
        Cuda.open("the tests", index)
        self.multiprocessors, self.shared_bytes, self.major = before
        return f"cuda:{index}"

    def counted(self, function):
        """What a call adds to each count."""
        wait = Cuda.open("the tests", 0).native.wait
        gc.collect()
        for device in gpu._opened.values():
            device.free_garbage()
        wait(0)
        before = {name: getattr(self, name) for name in self.COUNTS}
        function()
        wait(0)
        return {name: getattr(self, name) - count - (name == "waits") for name, count in before.items()}


@functools.cache
def library():
    template = templates.cuda_library(90, None)
    digest = hashlib.sha256(b"".join([cache.key(template).encode(), *map(Path.read_bytes, sorted(HEADERS.iterdir()))]))
    path = cache.configured_folder() / f"emulator-{digest.hexdigest()[:16]}.so"
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    with filelock.FileLock(path.with_suffix(".lock")):
        if not path.exists():
            flags = "-x c++ -std=c++17 -O1 -shared -fPIC -fvisibility=hidden -fno-strict-aliasing -U_FORTIFY_SOURCE"
            flags += " -fsanitize=alignment -fsanitize-undefined-trap-on-error"  # a GPU does not forgive that
            warnings = "-Wall -Wextra -Werror -Wno-unknown-pragmas -Wno-clobbered -Wno-unknown-warning-option"
            folders = "-I", HEADERS, "-I", toolchain.INCLUDE, "-isystem", toolchain.INCLUDE / "third_party"
            command = [
                *toolchain.compiler(),
                *flags.split(),
                *warnings.split(),
                *folders,
                "-",
                "-o",
                path.with_suffix(".part"),
            ]
            subprocess.run(command, input=templates.library_source(template), text=True, check=True)
            path.with_suffix(".part").replace(path)
    return path


def install():
    gpu.library = lambda call, index: core.load_library(os.fsencode(library()))
    driver.index_of_address = lambda address: 0


def new_stream():
    make = ctypes.CDLL(library()).emulator_new_stream
    make.restype = ctypes.c_size_t
    return make()


def has_context(index):
    ask = ctypes.CDLL(library()).emulator_has_context
    ask.restype = ctypes.c_bool
    return ask(index)


def in_a_new_process(code, **options):
    """Runs code with the emulator in a GPU's place."""
    prelude = f"import sys; sys.path.insert(0, {str(Path(__file__).parent)!r}); import emulating; emulating.install()"
    return python(f"{prelude}\n{textwrap.dedent(code)}", **options)


@contextlib.contextmanager
def controlling():
    controls = Controls.in_dll(ctypes.CDLL(library()), "emulator_controls")
    before = {name: getattr(controls, name) for name in Controls.SETTINGS}
    try:
        yield controls
    finally:
        controls.other_library_captures = False
        Cuda.open("the tests", 0).native.wait(0)
        for name, value in before.items():
            setattr(controls, name, value)
