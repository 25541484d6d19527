"""Builds the CUDA library for the emulator in cuda/emulator, and puts it in a GPU's place."""

import contextlib
import ctypes
import functools
import hashlib
import os
import subprocess
from pathlib import Path

import filelock

import rltools_py as rlt
from rltools_py._compile import cache, templates, toolchain
from rltools_py._devices.cuda import driver, gpu
from rltools_py._devices.cuda.device import Cuda
from rltools_py._native import core

HEADERS = Path(__file__).parent / "cuda" / "emulator"


def _why_no_gpu():
    try:
        driver.architecture("the tests", 0)
    except rlt.DeviceError as error:
        return str(error)


NO_GPU = _why_no_gpu()


class Controls(ctypes.Structure):
    SETTINGS = ("backwards", "skips_barriers", "skips_waits", "memory_limit")
    COUNTS = ("launches", "products", "graph_launches", "waits", "bytes_sent", "bytes_fetched")
    _fields_ = tuple((name, ctypes.c_int64) for name in (*SETTINGS, *COUNTS, "bytes_held"))

    def counted(self, function):
        """What a call adds to each count."""
        wait = Cuda.open("the tests", 0).native.wait
        wait(0)
        before = {name: getattr(self, name) for name in self.COUNTS}
        function()
        wait(0)
        return {name: getattr(self, name) - count - (name == "waits") for name, count in before.items()}


@functools.cache
def library():
    template = templates.cuda_library(90)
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


def new_stream():
    make = ctypes.CDLL(library()).emulator_new_stream
    make.restype = ctypes.c_size_t
    return make()


@contextlib.contextmanager
def controlling():
    controls = Controls.in_dll(ctypes.CDLL(library()), "emulator_controls")
    before = {name: getattr(controls, name) for name in Controls.SETTINGS}
    try:
        yield controls
    finally:
        Cuda.open("the tests", 0).native.wait(0)
        for name, value in before.items():
            setattr(controls, name, value)
