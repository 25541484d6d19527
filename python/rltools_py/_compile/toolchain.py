"""Runs the C++ compiler."""

import contextlib
import os
import shlex
import shutil
import signal
import subprocess
from pathlib import Path

from rltools_py._compile.shapes import Shape
from rltools_py._errors import CompileError
from rltools_py._native import core

INCLUDE = Path(core.__file__).parent / "_include"
TIMEOUT_SECONDS = 600


def flags(shape: Shape) -> list[str]:
    optimization = "-O1" if shape.portable else "-O3"
    return ["-std=c++17", optimization, "-shared", "-fPIC", "-fvisibility=hidden", *core.FLAGS.split()]


def compiler() -> list[str]:
    """The command in CXX, or else the first usual compiler on the PATH."""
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
    raise CompileError("No C++ compiler is on the PATH. Install g++ or clang++, or name one in CXX.")


def build(command: list[str], shape: Shape, source: Path, library: Path, log: Path) -> None:
    """Compile `source` to `library`. If that fails, the compiler's output is left in `log`."""
    includes = ["-I", str(INCLUDE), "-isystem", str(INCLUDE / "third_party")]
    command = [*command, *flags(shape), *includes, str(source), "-o", str(library)]
    with log.open("w", errors="replace") as output:
        print(shlex.join(command), file=output, flush=True)
        problem = _run(command, output.fileno())
    if problem or not library.exists():
        raise CompileError(
            f"Compiling {shape.label} failed: {command[0]} {problem or 'wrote no library'}. "
            f"Its output is in {log}. CXX names the compiler, which must know C++17."
        )
    log.unlink()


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
