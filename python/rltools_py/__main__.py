"""Look at the installation, compile rl-tools' templates for more dims, or clear the cache."""

import argparse
import importlib.metadata
import platform
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path

from rltools_py import _compile, _devices, _native
from rltools_py._compile import cache, cuda_toolkit, table, toolchain
from rltools_py._errors import CompileError, DeviceError


def _or_why_not(find: Callable[[], str]) -> str:
    try:
        return find()
    except (CompileError, DeviceError) as error:
        return f"none ({error})"


def _info(_: argparse.Namespace) -> None:
    libraries = [path for path in cache.entries() if path.suffix == ".so"]
    size = sum(path.stat().st_size for path in libraries) / 1e6
    lines = {
        "build": f"rltools_py {importlib.metadata.version('rltools_py')}, Python {platform.python_version()}, "
        f"{platform.system()} {platform.machine()}",
        "rl-tools headers": _native.core.HEADER_DIGEST,
        "instruction set": f"{_native.INSTRUCTION_SET} ({_native.core.FLAGS})",
        "compiler": _or_why_not(lambda: shlex.join(toolchain.compiler())),
        "CUDA compiler": _or_why_not(lambda: ", ".join(cuda_toolkit.compilers())),
        "CUDA GPU": _or_why_not(lambda: _devices.ACCELERATORS["cuda"].describe("info", 0)),
        "cache": f"{cache.configured_folder()} ({len(libraries)} libraries, {size:.1f} MB)",
    }
    for name, text in lines.items():
        print(f"{name + ':':18}{text}")
    print("rl-tools' templates that are built in:", *sorted(_compile.BUILT_IN), sep="\n  ")


def _compile_table(flags: argparse.Namespace) -> None:
    templates = table.read(flags.table)
    if problem := cache.problem_with(cache.configured_folder()):
        raise ValueError(f"The cache {cache.configured_folder()} {problem}. RLTOOLS_PY_CACHE names the folder.")
    for template in templates:
        _compile.load(template)
    places = f"built in or in {cache.configured_folder()}"
    print(f"{len(templates)} templates are ready for {_native.INSTRUCTION_SET}, {places}. Networks need none.")


def _clear(_: argparse.Namespace) -> None:
    print(f"Removed {cache.clear()} libraries from {cache.configured_folder()}.")


def main(arguments: Sequence[str] | None = None) -> None:
    """The command line."""
    parser = argparse.ArgumentParser("python -m rltools_py", description=__doc__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    commands.add_parser("info", help="the build, instruction set, compiler, CUDA, cache and templates").set_defaults(
        run=_info
    )
    compiling = commands.add_parser("compile", help="compile a table of dims into the cache")
    compiling.add_argument("table", type=Path, help="a TOML file, in the format of shapes.toml")
    compiling.set_defaults(run=_compile_table)
    caching = commands.add_parser("cache", help="'cache clear' removes what was compiled")
    caching.add_argument("action", choices=["clear"])
    caching.set_defaults(run=_clear)
    flags = parser.parse_args(arguments)
    try:
        flags.run(flags)
    except (ValueError, OSError, CompileError) as error:
        parser.exit(1, f"error: {error}\n")


if __name__ == "__main__":
    main()
