"""Writing a file so that no failure harms what was there."""

import contextlib
import fcntl
import glob
import os
import secrets
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


def _new_draft(target: Path) -> tuple[Path, BinaryIO]:
    """It is locked for as long as it is open, which tells it from one whose writer was killed."""
    while True:
        draft = target.with_name(f".{target.name[:40]}.{secrets.token_hex(4)}.part")
        file = draft.open("x+b")
        with contextlib.suppress(OSError):  # where nothing can be locked, nothing is cleared either
            fcntl.flock(file, fcntl.LOCK_EX)
        if draft.exists():  # else it was cleared just before the lock
            return draft, file
        file.close()


def _clear_dead_drafts(target: Path) -> None:
    """Those of any file in the folder, since each checkpoint may have a name of its own."""
    for name in glob.glob(f".*.{'[0-9a-f]' * 8}.part", root_dir=target.parent):
        draft = target.with_name(name)
        with (
            contextlib.suppress(OSError),
            open(os.open(draft, os.O_RDWR | os.O_NONBLOCK | os.O_NOFOLLOW), "rb") as file,
        ):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            draft.unlink()


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file beside `path`, which is synced and takes its place once the block has completed."""
    target = Path(os.path.realpath(path))  # a link stays a link
    mode = target.stat().st_mode if target.exists() else None
    if mode is not None and not stat.S_ISREG(mode):
        raise (IsADirectoryError if stat.S_ISDIR(mode) else OSError)(f"{path} is not a regular file.")
    _clear_dead_drafts(target)
    try:
        draft, file = _new_draft(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    try:
        with file:
            if mode is not None:
                os.fchmod(file.fileno(), stat.S_IMODE(mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
            draft.replace(target)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise
    with contextlib.suppress(OSError):  # not every file system can sync a folder
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def write_behind(file: BinaryIO) -> None:
    """Start what has been written on its way to the disk, and take what has arrived out of the page cache."""
    with contextlib.suppress(OSError, AttributeError):  # only advice, which not every file or system takes
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def open_regular(path: Path) -> BinaryIO:
    """Open for reading. A pipe or a device is refused, since reading one may never end."""
    if path.exists() and not path.is_file() and not path.is_dir():
        raise OSError(f"{path} is not a regular file.")
    return path.open("rb")
