"""Keeps a folder to one writing process. The lock is the system's, and so ends with its process."""

import fcntl
import os
import weakref
from pathlib import Path


class WriterLock:
    """This process's lock on one folder. It lasts while a buffer that has written holds it."""

    def __init__(self, descriptor: int) -> None:
        self.release = weakref.finalize(self, os.close, descriptor)


_claims: weakref.WeakValueDictionary[tuple[int, int], WriterLock] = weakref.WeakValueDictionary()


def _forget_the_parents_claims() -> None:
    for each in list(_claims.values()):
        each.release()
    _claims.clear()


os.register_at_fork(after_in_child=_forget_the_parents_claims)


def claim(call: str, folder: Path) -> WriterLock:
    status = folder.stat()
    key = status.st_dev, status.st_ino
    if held := _claims.get(key):
        return held
    descriptor = os.open(folder, os.O_RDONLY)
    made = WriterLock(descriptor)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise ValueError(f"{call}: another process is writing to {folder}. Only one may; others can read.") from None
    _claims[key] = made
    return made
