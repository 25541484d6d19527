"""The folder of compiled shapes."""

import atexit
import functools
import hashlib
import os
import platform
import shutil
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import platformdirs

from rltools_py._compile import toolchain
from rltools_py._compile.shapes import Shape, library_source
from rltools_py._errors import CompileError
from rltools_py._native import core

_DIGEST_BYTES = 32
_loaded: dict[Path, Any] = {}


def configured_folder() -> Path:
    named = os.environ.get("RLTOOLS_PY_CACHE")
    return Path(named).expanduser().absolute() if named else platformdirs.user_cache_path("rltools_py")


@functools.cache
def _sources_digest() -> str:
    total = hashlib.sha256()
    for folder in ("components", "interfaces", "kernels"):
        for path in sorted((toolchain.INCLUDE / folder).iterdir()):
            total.update(path.name.encode() + b"\0" + path.read_bytes())
    return total.hexdigest()


def key(shape: Shape) -> str:
    """Covers all that decides the code, but not the compiler: a hit must not need one."""
    machine = [sys.platform, platform.machine(), *toolchain.flags(shape)]
    parts = [library_source(shape), _sources_digest(), core.HEADER_DIGEST, *machine]
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:32]


def load(shape: Shape) -> Any:
    name = f"{key(shape)}.so"
    folder = configured_folder()
    # Loading a library runs it, so one that others could have written is not loaded.
    problem = "can be written by other users" if _is_exposed(folder) else None
    if not problem:
        if loaded := _open(folder / name):
            return loaded
        problem = _make_writable(folder)
    if problem:
        warnings.warn(
            f"The shape cache {folder} {problem}, so shapes go to a temporary folder. "
            "Set RLTOOLS_PY_CACHE to a folder of your own to keep them.",
            stacklevel=2,
        )
        folder = _private_folder(os.getpid())
    try:
        return _open(folder / name) or _build(shape, folder / name)
    except OSError as error:
        raise CompileError(
            f"Compiling {shape.label} into {folder} failed: {error}. "
            "RLTOOLS_PY_CACHE names the folder, and CXX the compiler."
        ) from error


def _is_exposed(folder: Path) -> bool:
    try:
        status = folder.stat()
    except OSError:
        return False
    # Many systems give each user a group of their own, and make new folders writable by it.
    shared_group = status.st_mode & 0o020 and status.st_gid != os.geteuid()
    return bool(status.st_mode & 0o002 or shared_group or status.st_uid not in (0, os.geteuid()))


def _make_writable(folder: Path) -> str | None:
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder):
            return None
    except OSError as error:
        return f"cannot be written ({error.strerror})"


@functools.cache
def _private_folder(process: int) -> Path:
    folder = tempfile.mkdtemp(prefix="rltools_py-")

    @atexit.register
    def remove() -> None:
        if os.getpid() == process:  # and not in a forked child
            shutil.rmtree(folder, ignore_errors=True)

    return Path(folder)


def _open(library: Path) -> Any:
    """The shape in `library`; None if it is missing, damaged or for another system."""
    if library not in _loaded:
        try:
            # The loader would crash on a file cut short, so each one ends in its own digest.
            data = library.read_bytes()
            if hashlib.sha256(data[:-_DIGEST_BYTES]).digest() != data[-_DIGEST_BYTES:]:
                return None
            _loaded[library] = core.load_shape(os.fsencode(library))
        except OSError:
            return None
    return _loaded[library]


def _build(shape: Shape, library: Path) -> Any:
    import filelock  # slow to import, and a hit does not need it

    compiler = toolchain.compiler()
    with filelock.FileLock(library.with_suffix(".lock")):
        if loaded := _open(library):  # another process has built it meanwhile
            return loaded
        print(f"rltools_py: compiling {shape.label}, once, into {library.parent}", file=sys.stderr)
        for stale in library.parent.glob(f"{library.stem}.scratch-*"):
            shutil.rmtree(stale, ignore_errors=True)
        with tempfile.TemporaryDirectory(dir=library.parent, prefix=f"{library.stem}.scratch-") as scratch:
            source, built = Path(scratch, "shape.cpp"), Path(scratch, "shape.so")
            source.write_text(library_source(shape))
            toolchain.build(compiler, shape, source, built, library.with_suffix(".log"))
            data = built.read_bytes()
            built.write_bytes(data + hashlib.sha256(data).digest())
            built.chmod(0o755)
            built.replace(library)
        _loaded[library] = core.load_shape(os.fsencode(library))
        return _loaded[library]
