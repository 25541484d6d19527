"""The folder of compiled libraries."""

import atexit
import contextlib
import functools
import hashlib
import os
import platform
import re
import shutil
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import platformdirs

from rltools_py._compile import toolchain
from rltools_py._compile.templates import Template, library_source
from rltools_py._errors import CompileError
from rltools_py._files import replacing
from rltools_py._native import core

_DIGEST_BYTES, _TRIES = 32, 4
_loaded: dict[Path, Any] = {}


def configured_folder() -> Path:
    named = os.environ.get("RLTOOLS_PY_CACHE")
    return Path(named).expanduser().absolute() if named else platformdirs.user_cache_path("rltools_py")


@functools.cache
def _sources_digest() -> str:
    total = hashlib.sha256()
    for folder in ("core", "cuda", "ops", "rl", "rl_tools"):
        for path in sorted((toolchain.INCLUDE / folder).rglob("*.*")):
            total.update(path.name.encode() + b"\0" + path.read_bytes())
    return total.hexdigest()


def key(template: Template) -> str:
    """Covers all that decides the code, but not the C++ compiler: a hit must not need one.

    A CUDA toolkit counts, since the library runs on its cuBLAS, and only with a driver that is new enough for it.
    """
    machine = [sys.platform, platform.machine(), *toolchain.flags(template), *map(str, toolchain.libraries(template))]
    parts = [library_source(template), _sources_digest(), core.HEADER_DIGEST, *machine]
    parts += [*template.toolkit.command, template.toolkit.version] if template.toolkit else []
    return hashlib.sha256(os.fsencode("\0".join(parts))).hexdigest()[:32]


def _library(template: Template, folder: Path) -> Path:
    """With a user's header, the name also covers what is now in each header that the last build read."""
    stem = folder / key(template)
    if not template.users:
        return stem.with_suffix(".so")
    total = hashlib.sha256()
    with contextlib.suppress(OSError):  # then the name is that of no library
        for name in stem.with_suffix(".headers").read_bytes().split(b"\0"):
            total.update(hashlib.sha256(name + b"\0" + Path(os.fsdecode(name)).read_bytes()).digest())
        return folder / f"{stem.name}-{total.hexdigest()[:16]}.so"
    return folder / f"{stem.name}-unbuilt.so"


def find(template: Template) -> core.Instantiation | None:
    folder = configured_folder()
    return _open(_library(template, folder)) if folder.is_dir() and not _is_exposed(folder) else None


def load(template: Template) -> core.Instantiation:
    if loaded := find(template):
        return loaded
    folder = configured_folder()
    problem = problem_with(folder)
    if problem:
        warnings.warn(
            f"The cache {folder} {problem}, so compiled code goes to a temporary folder. "
            "Set RLTOOLS_PY_CACHE to a folder of your own to keep it.",
            stacklevel=2,
        )
        folder = _private_folder(os.getpid())
    try:
        return _open(_library(template, folder)) or _build(template, folder)
    except OSError as error:
        raise CompileError(
            f"Compiling {template.label} into {folder} failed: {error}. "
            "RLTOOLS_PY_CACHE names the folder, and CXX the compiler."
        ) from error


def entries() -> list[Path]:
    """What we have put in the cache, and nothing else that is there."""
    ours = re.compile(r"[0-9a-f]{32}((-[0-9a-f]{16})?\.so|\.lock|\.log|\.headers|\.scratch-\w+)")
    folder = configured_folder()
    return [path for path in folder.iterdir() if ours.fullmatch(path.name)] if folder.is_dir() else []


def clear() -> int:
    """Returns the number of libraries removed."""
    found = entries()
    for path in found:
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)
    return sum(path.suffix == ".so" for path in found)


def _is_exposed(folder: Path) -> bool:
    try:
        status = folder.stat()
    except OSError:
        return False
    # Many systems give each user a group of their own, and make new folders writable by it.
    shared_group = status.st_mode & 0o020 and status.st_gid != os.geteuid()
    return bool(status.st_mode & 0o002 or shared_group or status.st_uid not in (0, os.geteuid()))


def problem_with(folder: Path) -> str | None:
    """Why libraries cannot be kept there, if they cannot. It makes the folder."""
    if _is_exposed(folder):  # loading a library runs it
        return "can be written by other users"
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
    """The code in `library`; None if it is missing, damaged or for another system."""
    if library not in _loaded:
        try:
            # The loader would crash on a file cut short, so each one ends in its own digest.
            data = library.read_bytes()
            if hashlib.sha256(data[:-_DIGEST_BYTES]).digest() != data[-_DIGEST_BYTES:]:
                return None
            _loaded[library] = core.load_library(os.fsencode(library))
        except OSError:
            return None
    return _loaded[library]


def _build(template: Template, folder: Path) -> Any:
    import filelock  # slow to import, and a hit does not need it

    compiler = list(template.toolkit.command) if template.toolkit else toolchain.compiler()
    stem = folder / key(template)
    with filelock.FileLock(stem.with_suffix(".lock")):
        if loaded := _open(_library(template, folder)):  # another process has built it meanwhile
            return loaded
        print(f"rltools_py: compiling {template.label}, once, into {folder}", file=sys.stderr)
        for stale in folder.glob(f"{stem.name}.scratch-*"):
            shutil.rmtree(stale, ignore_errors=True)
        with tempfile.TemporaryDirectory(dir=folder, prefix=f"{stem.name}.scratch-") as scratch:
            source, built = (
                Path(scratch, "library.cu" if template.architecture else "library.cpp"),
                Path(scratch, "library.so"),
            )
            source.write_text(library_source(template))
            library = _compile_settled_headers(compiler, template, source, built, stem)
            data = built.read_bytes()
            built.write_bytes(data + hashlib.sha256(data).digest())
            built.chmod(0o755)
            built.replace(library)
        _loaded[library] = core.load_library(os.fsencode(library))
        return _loaded[library]


def _compile_settled_headers(compiler: list[str], template: Template, source: Path, built: Path, stem: Path) -> Path:
    """Returns the library's name. That covers a user's headers, so one that changes meanwhile means another try."""
    before = None
    for _ in range(_TRIES):
        source.touch()
        toolchain.build(compiler, template, source, built, stem.with_suffix(".log"))
        if not template.users:
            return _library(template, stem.parent)
        headers = toolchain.headers_read(source) + [
            str(each) for each in template.users.libraries if isinstance(each, Path)
        ]
        with replacing(stem.with_suffix(".headers")) as file:
            file.write(os.fsencode("\0".join(headers)))
        library, changed = _library(template, stem.parent), {name: os.stat(name).st_ctime_ns for name in headers}
        if changed == before or max(changed.values(), default=0) < source.stat().st_ctime_ns:
            return library
        before = changed
    raise CompileError(f"Compiling {template.label} failed: its headers kept changing meanwhile.")
