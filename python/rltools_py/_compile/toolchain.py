"""Runs the C++ compiler."""

import contextlib
import importlib.util
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from rltools_py._compile.templates import Template
from rltools_py._errors import CompileError, DeviceError
from rltools_py._native import core

INCLUDE = Path(core.__file__).parent / "_include"
TIMEOUT_SECONDS = 600


def flags(template: Template) -> list[str]:
    if template.architecture:
        return [
            "-std=c++17",
            "-O2",
            "-shared",
            f"-arch=sm_{template.architecture}",
            "-Xcompiler",
            "-fPIC,-fvisibility=hidden",
        ]
    own = ["-std=c++17", "-O1" if template.portable else "-O3", "-shared", "-fPIC", "-fvisibility=hidden"]
    if template.user_files:  # ours comes first, since it adds to what rl-tools' environments call
        own += ["-include", f"rl_tools/{template.header}", "-include", str(template.user_files[0])]
        own += [f"-I{folder}" for folder in template.user_files[1:]]
    return [*own, *core.FLAGS.split()]


def _pip_toolkits() -> list[Path]:
    """Where the extra 'cuda' puts NVIDIA's packages."""
    found = importlib.util.find_spec("nvidia")
    roots = [Path(folder, "cu13") for folder in (found.submodule_search_locations or [] if found else [])]
    return [root for root in roots if root.is_dir()]


def nvcc() -> list[str]:
    """The CUDA compiler, with the folders of its headers and libraries."""
    home = os.environ.get("CUDA_HOME")
    candidates = [f"{home}/bin/nvcc"] if home else ["nvcc", *(f"{root}/bin/nvcc" for root in _pip_toolkits())]
    if not (program := next(filter(None, map(shutil.which, candidates)), None)):
        raise DeviceError("There is no CUDA toolkit: nvcc was not found. Install the extra 'cuda', or set CUDA_HOME.")
    command = [program]
    for root in _pip_toolkits():
        command += ["-isystem", f"{root}/include", f"-L{root}/lib", "-Xlinker", "-rpath", "-Xlinker", f"{root}/lib"]
    return command


def _linking(library: str | Path) -> list[str]:
    if isinstance(library, str):
        return [f"-l{library}"]
    return [str(library), "-Xlinker", "-rpath", "-Xlinker", str(library.parent)]


def _libraries(template: Template) -> list[str]:
    if template.header != "model.cuh":
        return [argument for library in template.libraries for argument in _linking(library)]
    # The wheel has no unversioned name for the library.
    in_wheel = any((root / "lib" / "libcublas.so.13").exists() for root in _pip_toolkits())
    return ["-l:libcublas.so.13" if in_wheel else "-lcublas"]


def compiler() -> list[str]:
    """The command in CXX, or else the first usual compiler on the PATH, or else the extra 'compiler'."""
    if named := os.environ.get("CXX", "").strip():
        try:
            command = [named] if shutil.which(named) else shlex.split(named)
        except ValueError:
            command = [named]
        if not shutil.which(command[0]):
            raise CompileError(f"CXX is {named!r}, which is not a program. Set it to a C++17 compiler.")
        return command
    for name in ("c++", "g++", "clang++"):
        if shutil.which(name):
            return [name]
    if importlib.util.find_spec("ziglang"):
        return [sys.executable, "-m", "ziglang", "c++"]
    raise CompileError(
        "No C++ compiler is on the PATH. Install g++, clang++ or the extra 'compiler', or name one in CXX."
    )


def build(command: list[str], template: Template, source: Path, library: Path, log: Path) -> None:
    """Compile `source` to `library`, and list in `source.d` the headers of a user's that it read.

    If that fails, the compiler's output is left in `log`.
    """
    includes = ["-I", str(INCLUDE), "-isystem", str(INCLUDE / "third_party")]
    command = [*command, *flags(template), *includes, str(source), "-o", str(library), *_libraries(template)]
    if template.user_files:
        command += ["-MMD", "-MT", "shape", "-MF", f"{source}.d"]
    with log.open("w", errors="replace") as output:
        print(shlex.join(command), file=output, flush=True)
        problem = _run(command, output.fileno())
    if problem or not library.exists():
        said = next((line for line in log.read_text(errors="replace").splitlines()[1:] if "error" in line), "")
        if template.architecture and re.search(r"(cublas|curand)\w*\.h", said):
            raise DeviceError(f"The CUDA toolkit lacks cuBLAS or cuRAND, which the extra 'cuda' installs: {said}")
        raise CompileError(
            f"Compiling {template.label} failed: {command[0]} {problem or 'wrote no library'}. "
            f"Its output is in {log}. CXX names the compiler, which must know C++17. {said[:300]}".rstrip()
        )
    log.unlink()


def headers_read(source: Path) -> list[str]:
    """The user's headers in the Makefile rule that `build` left."""
    rule = os.fsdecode(Path(f"{source}.d").read_bytes()).removeprefix("shape:").replace("\\\n", " ")
    names = (re.sub(r"\\([ #])", r"\1", name).replace("$$", "$") for name in re.findall(r"(?:\\ |\S)+", rule))
    return [name for name in names if not Path(name).is_relative_to(INCLUDE) and Path(name) != source]


def _run(command: list[str], output: int) -> str | None:
    try:
        # In a group of its own, so that stopping it stops the programs that it starts.
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
        )
    except OSError as error:
        return f"could not be started ({error})"
    try:
        status = process.wait(TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        return f"did not finish in {TIMEOUT_SECONDS} seconds"
    finally:
        if process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
    return f"exited with status {status}" if status else None
