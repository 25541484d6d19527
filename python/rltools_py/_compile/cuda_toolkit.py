"""Chooses the CUDA toolkit that suits a GPU and its driver."""

import importlib.util
import os
import re
import shutil
import subprocess
from pathlib import Path

from rltools_py._compile.templates import Toolkit
from rltools_py._compile.toolchain import found_at_run_time
from rltools_py._errors import DeviceError

_OLDEST = 12
_LEAST_DRIVERS = {12: "a driver of 525 or later", 13: "a driver of 580 or later"}


def _pip_toolkits() -> list[Path]:
    """Where the extra 'cuda' puts NVIDIA's packages."""
    found = importlib.util.find_spec("nvidia")
    roots = [Path(folder, "cu13") for folder in (found.submodule_search_locations or [] if found else [])]
    return [root for root in roots if root.is_dir()]


def compilers() -> list[str]:
    """Each nvcc, in the order in which they are tried. A toolkit that CUDA_HOME names is used alone."""
    home = os.environ.get("CUDA_HOME")
    candidates = [f"{home}/bin/nvcc"] if home else ["nvcc", *(f"{root}/bin/nvcc" for root in _pip_toolkits())]
    if not (programs := list(filter(None, map(shutil.which, candidates)))):
        raise DeviceError("There is no CUDA toolkit: nvcc was not found. Install the extra 'cuda', or set CUDA_HOME.")
    return programs


def _says(program: str, option: str) -> str:
    return subprocess.run([program, option], capture_output=True, text=True, timeout=60).stdout


def _misfit(program: str, major: int, architecture: int, driver: tuple[int, int]) -> str | None:
    if major < _OLDEST:
        return f"{program} is not of CUDA {_OLDEST} or later. Install the extra 'cuda', or set CUDA_HOME."
    known = sorted(map(int, re.findall(r"^sm_(\d+)$", _says(program, "--list-gpu-code"), re.M)))
    if known and architecture not in known:
        return (
            f"The GPU is too {'old' if architecture < known[0] else 'new'} for {program}: it is sm_{architecture}, and "
            f"that compiles for sm_{known[0]} to sm_{known[-1]}. Set CUDA_HOME to a toolkit that supports it."
        )
    if major > driver[0]:
        other = f", or set CUDA_HOME to a toolkit of CUDA {driver[0]}" * (driver[0] >= _OLDEST)
        return (
            f"{program} is of CUDA {major}, and the NVIDIA driver supports up to {driver[0]}.{driver[1]}. "
            f"Install {_LEAST_DRIVERS.get(major, 'a newer driver')}{other}."
        )
    return None


def _finding_cublas(major: int) -> list[str]:
    if home := os.environ.get("CUDA_HOME"):
        return [word for name in ("lib64", "lib") for word in found_at_run_time(Path(home, name))] + ["-lcublas"]
    name = f"libcublas.so.{major}"  # a wheel has no unversioned name for it
    for root in _pip_toolkits():
        if (root / "lib" / name).exists():
            return ["-isystem", f"{root}/include", *found_at_run_time(root / "lib"), f"-L{root}/lib", f"-l:{name}"]
    return ["-lcublas"]


def choose(architecture: int, driver: tuple[int, int]) -> Toolkit:
    """The first that fits. `driver` is the newest CUDA that the driver supports."""
    problems = []
    for program in compilers():
        version = _says(program, "--version")
        major = int(match[1]) if (match := re.search(r"release (\d+)\.", version)) else 0
        if not (problem := _misfit(program, major, architecture, driver)):
            return Toolkit((program, *_finding_cublas(major)), version)
        problems.append(problem)
    raise DeviceError(" ".join(problems))
