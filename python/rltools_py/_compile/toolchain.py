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
        target = f"-arch=sm_{template.architecture}"
        return [
            "-std=c++17",
            "-O3",
            "-shared",
            target,
            "--expt-relaxed-constexpr",
            "-Xcompiler",
            "-fPIC,-fvisibility=hidden",
        ]
    own = ["-std=c++17", "-O1" if template.portable else "-O3", "-shared", "-fPIC", "-fvisibility=hidden"]
    if template.users:  # ours comes first, since it adds to what rl-tools' environments call
        own += [
            word
            for each in (f"rl_tools/{template.header}", *template.users.headers)
            for word in ("-include", str(each))
        ]
        own += [f"-I{folder}" for folder in template.users.folders]
    return [*own, *core.FLAGS.split()]


def libraries(template: Template) -> tuple[str | Path, ...]:
    return template.users.libraries if template.users else ()


def found_at_run_time(folder: Path) -> list[str]:
    return ["-Xlinker", "-rpath", "-Xlinker", str(folder)]


def _linking(library: str | Path) -> list[str]:
    return [f"-l{library}"] if isinstance(library, str) else [str(library), *found_at_run_time(library.parent)]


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


def _host_compiler(folder: Path) -> list[str]:
    """nvcc's option for CXX. It takes one program, and CXX may be a command with arguments."""
    if not os.environ.get("CXX", "").strip():
        return []
    script = folder / "host-compiler"
    script.write_text(f'#!/bin/sh\nexec {shlex.join(compiler())} "$@"\n')
    script.chmod(0o700)
    return ["-ccbin", str(script)]


def build(command: list[str], template: Template, source: Path, library: Path, log: Path) -> None:
    """Compile `source` to `library`, and list in `source.d` the headers of a user's that it read.

    If that fails, the compiler's output is left in `log`.
    """
    if template.toolkit:
        command = [*command, *_host_compiler(source.parent)]
    includes = ["-I", str(INCLUDE), "-isystem", get_include()]
    command = [*command, *flags(template), *includes, str(source), "-o", str(library)]
    # Clang pastes an -include's path into an #include line, where a quote or a line break would end it.
    for index, header in enumerate(template.users.headers if template.users else ()):
        if re.search(r'["\r\n]', str(header)):
            link = source.with_name(f"linked{index}.h")
            link.unlink(missing_ok=True)
            link.symlink_to(header)
            command[command.index(str(header))] = str(link)
            command += ["-iquote", str(header.parent)]
    command += [word for each in libraries(template) for word in _linking(each)]
    if template.users:
        command += ["-MMD", "-MT", "shape", "-MF", f"{source}.d"]
    with log.open("w", errors="replace") as output:
        print(shlex.join(command), file=output, flush=True)
        problem = _run(command, output.fileno())
    if problem or not library.exists():
        said = next((line for line in log.read_text(errors="replace").splitlines()[1:] if "error" in line), "")
        if template.architecture and "cublas" in said:
            raise DeviceError(f"The CUDA toolkit lacks cuBLAS, which the extra 'cuda' installs: {said}")
        if template.architecture and "exception specification" in said and re.search("rsqrt|cospi|sinpi", said):
            raise DeviceError(
                "This CUDA toolkit's headers clash with those of a newer glibc, as CUDA 13.0's rsqrt does with glibc "
                f"2.42. Set CUDA_HOME to a newer toolkit, or CXX to a compiler with an older glibc's headers: {said}"
            )
        raise CompileError(
            f"Compiling {template.label} failed: {command[0]} {problem or 'wrote no library'}. "
            f"Its output is in {log}. CXX names the compiler, which must know C++17. {said[:300]}".rstrip()
        )
    log.unlink()


def headers_read(source: Path) -> list[str]:
    """The user's headers in the Makefile rule that `build` left."""
    rule = os.fsdecode(Path(f"{source}.d").read_bytes()).removeprefix("shape:").replace("\\\n", " ")
    names = (re.sub(r"\\([ #])", r"\1", name).replace("$$", "$") for name in re.findall(r"(?:\\ |\S)+", rule))
    users = [name for name in names if not Path(name).is_relative_to(INCLUDE) and Path(name) != source]
    return [os.readlink(name) if Path(name).match(f"{source.parent.name}/linked*.h") else name for name in users]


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


def get_include() -> str:
    """The folder of rl-tools' headers, for a compiler's `-I`. An exported C++ model needs it."""
    return str(INCLUDE / "third_party")
