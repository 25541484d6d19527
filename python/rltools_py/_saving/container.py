"""The safetensors file, streamed. That library writes whole arrays and reads into new ones, which a buffer
of gigabytes cannot afford, and it has no checksums."""

import json
import math
import os
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

import numpy as np
from zlib_ng import zlib_ng  # zlib's own CRC takes longer than reading the file

from rltools_py import _files
from rltools_py._checks import Array
from rltools_py._saving.component import Pieces, pieces_of, shape_of

FORMAT, VERSION = "rltools_py", 1
CHECKSUMS = "checksums"  # the last tensor: the CRC-32 of the header, and of the data before it
MAX_HEADER, BLOCK = 100_000_000, 1 << 19
_TAGS = {"bool": "BOOL"} | {
    f"{k}{bits}": f"{k[0].upper()}{bits}" for k in ("int", "uint", "float") for bits in (8, 16, 32, 64)
}
_DTYPES = {tag: np.dtype(name) for name, tag in _TAGS.items() if name != "float8"}


class Refused(Exception):
    """Says what is wrong with a file."""


def _entry(value: Pieces) -> tuple[str, tuple[int, ...]]:
    """A dtype that safetensors lacks is stored as bytes, on one more axis."""
    dtype, shape = pieces_of(value)[0].dtype, shape_of(value)
    return (_TAGS[dtype.name], shape) if dtype.name in _TAGS else ("U8", (*shape, dtype.itemsize))


def _blocks(value: Pieces) -> Iterator[Array]:
    """The bytes, in runs short enough to stay in the cache between the copy and the checksum."""
    for piece in pieces_of(value):
        data = piece.reshape(-1).view(np.uint8)
        yield from (data[first : first + BLOCK] for first in range(0, len(data), BLOCK))


def write(file: BinaryIO, contents: Any, tensors: Mapping[str, Pieces]) -> None:
    header: dict[str, Any] = {
        "__metadata__": {"format": FORMAT, "version": str(VERSION), "contents": json.dumps(contents)}
    }
    end = 0
    for name, value in {**tensors, CHECKSUMS: np.zeros(2, np.uint32)}.items():
        (tag, shape), size = _entry(value), sum(piece.nbytes for piece in pieces_of(value))
        header[name] = {"dtype": tag, "shape": shape, "data_offsets": [end, end + size]}
        end += size
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    if len(text) > MAX_HEADER:
        raise ValueError("save: the plain values take over 100 MB as text. Pass long lists as arrays.")
    file.write(start := len(text).to_bytes(8, "little") + text)
    checksum = 0
    for count, block in enumerate((block for value in tensors.values() for block in _blocks(value)), 1):
        data = block.tobytes()  # one copy for both, since a view may be written meanwhile
        checksum = zlib_ng.crc32(data, checksum)
        file.write(data)
        if count % 64 == 0:  # growing the page cache by gigabytes costs more than the disk
            _files.write_behind(file)
    file.write(np.array([zlib_ng.crc32(start), checksum], "<u4").tobytes())


class Reader:
    """Checks the header at once, and the data as it is read, which must be in the order of the file."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, size = file, os.fstat(file.fileno()).st_size
        start = file.read(8)
        length, opening = int.from_bytes(start, "little"), file.read(1)
        if size < 9 or (opening == b"{" and size < 8 + length <= MAX_HEADER):
            raise Refused("it is cut short")
        if opening != b"{" or length > MAX_HEADER or length < 2:
            raise Refused("it is not an rltools_py checkpoint, or its start is damaged")
        text, self._start = opening + file.read(length - 1), 8 + length
        try:
            header = json.loads(text)
            metadata = header.pop("__metadata__", None) or {}
            if metadata.get("format") != FORMAT:
                raise Refused("it is not an rltools_py checkpoint")
            version = int(metadata["version"])
            if version > VERSION:
                raise Refused(f"it has format version {version}, and is newer than this release, which reads {VERSION}")
            end = self._lay_out(header)
            if self._start + end != size:
                raise Refused(
                    "it is cut short" if self._start + end > size else "it is damaged: it goes on past its end"
                )
            file.seek(size - 8)
            of_header, self._expected = np.frombuffer(file.read(8), "<u4").tolist()
            if version < 1 or of_header != zlib_ng.crc32(start + text):
                raise Refused("it is damaged: the header's checksum is wrong")
            self.contents = json.loads(metadata["contents"])
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
            raise Refused(f"it is damaged: its header cannot be read ({error})") from None
        self._checksum, self._position = 0, 0

    def _lay_out(self, header: dict[str, Any]) -> int:
        self.entries: dict[str, tuple[str, tuple[int, ...], int]] = {}
        end = 0
        for name, entry in header.items():
            shape = tuple(entry["shape"])
            if len(shape) > 32 or not all(type(axis) is int and 0 <= axis < 2**48 for axis in shape):
                raise ValueError(f"{name} has the shape {shape}")
            self.entries[name] = entry["dtype"], shape, end
            start, end = end, end + math.prod(shape) * _DTYPES[entry["dtype"]].itemsize
            if entry["data_offsets"] != [start, end]:
                raise ValueError(f"{name} does not lie where its size says")
        if self.entries.pop(CHECKSUMS) != ("U32", (2,), end - 8):
            raise ValueError("the checksums are not at the end")
        self._end = end - 8
        return end

    def peek(self, name: str) -> Array:
        """A tensor, ahead of its turn."""
        tag, shape, offset = self.entries[name]
        self._file.seek(self._start + offset)
        return np.frombuffer(self._file.read(math.prod(shape) * _DTYPES[tag].itemsize), _DTYPES[tag]).reshape(shape)

    def require(self, name: str, like: Pieces) -> None:
        if self.entries[name][:2] != _entry(like):
            raise ValueError(f"{name} is {self.entries[name][:2]}, expected {_entry(like)}")

    def read_into(self, name: str, value: Pieces) -> None:
        self.require(name, value)
        if self.entries[name][2] < self._position:
            raise ValueError(f"{name} is out of order")
        self._pass_over(self.entries[name][2])
        for block in _blocks(value):
            if self._file.readinto(block) != len(block):  # type: ignore[attr-defined]
                raise Refused("it is cut short")
            self._checksum = zlib_ng.crc32(block.data, self._checksum)
            self._position += len(block)

    def _pass_over(self, end: int) -> None:
        """What is not wanted still counts in the checksum."""
        self._file.seek(self._start + self._position)
        for first in range(self._position, end, BLOCK):
            self._checksum = zlib_ng.crc32(self._file.read(min(BLOCK, end - first)), self._checksum)
        self._position = end

    def finish(self) -> None:
        """Check the data's checksum, reading whatever has not been read."""
        self._pass_over(self._end)
        if self._checksum != self._expected:
            raise Refused("it is damaged: the data's checksum is wrong")
