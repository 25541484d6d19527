"""rl-tools' two containers, tar and HDF5, as one kind of tree: dicts of dicts, arrays and strings."""

import io
import math
import os
import subprocess
import sys
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from rltools_py import _checks

Tree = dict[str, Any]
MAX_DEPTH, MAX_ENTRIES = 32, 20_000
_ATTRIBUTES = (
    "type", "activation_function", "num_layers", "num_branches", "fast_tanh", "image_shape",
    "normalization", "kernel_height", "kernel_width", "stride_h", "stride_w", "padding_h", "padding_w",
    "channels", "height", "width",
)  # fmt: skip
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"


def _tensor_attributes(array: Any) -> dict[str, str]:
    sizes = {f"dim_{axis}": str(size) for axis, size in enumerate(array.shape)}
    return {"type": "tensor", "dtype": array.dtype.name, "num_dims": str(array.ndim), **sizes}


def _tar_entries(tree: Tree, prefix: str) -> Iterator[tuple[str, bytes]]:
    for name, value in tree.items():
        if isinstance(value, dict):
            yield from _tar_entries(value, f"{prefix}{name}/")
        elif not isinstance(value, str):
            yield from _tar_entries(_tensor_attributes(value), f"{prefix}{name}/")
            yield f"{prefix}{name}/data", value.tobytes()
    yield f"{prefix}meta", "".join(f"{name}: {v}\n" for name, v in tree.items() if isinstance(v, str)).encode()


def write_tar(file: BinaryIO, tree: Tree) -> None:
    with tarfile.open(fileobj=file, mode="w", format=tarfile.USTAR_FORMAT) as archive:
        for name, data in _tar_entries(tree, ""):
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))


def write_hdf5(call: str, file: BinaryIO, tree: Tree) -> None:
    def write(group: Any, tree: Tree) -> None:
        for name, value in tree.items():
            if isinstance(value, dict):
                write(group.create_group(name), value)
            elif isinstance(value, str):
                group.attrs.create(name, value, dtype=h5py.string_dtype("ascii"))
            else:
                write(group.create_dataset(name, data=value), _tensor_attributes(value))

    h5py, image = _checks.extra(call, "h5py", "hdf5"), io.BytesIO()
    with h5py.File(image, "w") as root:
        write(root, tree)
    file.write(image.getbuffer())


def _with_tensors(tree: Tree) -> Any:
    if not isinstance(tree.get("data"), bytes):
        return {name: _with_tensors(value) if isinstance(value, dict) else value for name, value in tree.items()}
    if tree.get("dtype") not in ("float32", "float64"):
        return None  # nothing that a model needs
    axes = ["rows", "cols"] if tree["type"] == "matrix" else (f"dim_{axis}" for axis in range(int(tree["num_dims"])))
    return np.frombuffer(tree["data"], tree["dtype"]).reshape([int(tree[axis]) for axis in axes])


def _read_tar(file: BinaryIO, size: int) -> Tree:
    tree: Tree = {}
    with tarfile.open(fileobj=file, mode="r:") as archive:
        for count, entry in enumerate(archive):
            *folders, leaf = entry.name.split("/")
            if count > MAX_ENTRIES or len(folders) > MAX_DEPTH or entry.issparse() or entry.size < 0:
                raise ValueError(f"its entry {entry.name!r} is not one that rl-tools writes")
            if entry.offset_data + entry.size > size:
                raise ValueError("it is cut short")
            if not entry.isfile() or leaf not in ("meta", "data"):
                continue
            branch = tree
            for folder in folders:
                branch = branch.setdefault(folder, {})
            file.seek(entry.offset_data)
            data = file.read(entry.size)
            lines = (line.partition(": ") for line in data.decode(errors="replace").split("\n") if line)
            branch.update({"data": data} if leaf == "data" else {name: value for name, _, value in lines})
        # tarfile takes a damaged or missing header for the end, which would drop layers silently.
        file.seek(archive.offset)
        if file.read(512) != bytes(512):
            raise ValueError("it is cut short or damaged")
    return _with_tensors(tree)


def _read_hdf5(call: str, file: BinaryIO, size: int) -> Tree:
    h5py, entries, room = _checks.extra(call, "h5py", "hdf5"), 0, size

    def read(group: Any, depth: int) -> Tree:
        nonlocal entries, room
        tree = {name: group.attrs[name] for name in _ATTRIBUTES if name in group.attrs}
        tree = {name: value.decode() if isinstance(value, bytes) else str(value) for name, value in tree.items()}
        for name in group:
            entries += 1
            if (
                entries > MAX_ENTRIES
                or depth > MAX_DEPTH
                or not isinstance(group.get(name, getlink=True), h5py.HardLink)
            ):
                raise ValueError(f"its entry {name!r} is not one that rl-tools writes")
            item = group[name]
            if isinstance(item, h5py.Group):
                tree[name] = read(item, depth + 1)
            elif name == "parameters" or item.name.startswith("/example/"):
                room -= math.prod(item.shape) * item.dtype.itemsize
                if room < 0 or item.external or item.is_virtual or item.chunks or item.dtype.kind != "f":
                    raise ValueError(f"{item.name} is not stored in it as rl-tools stores numbers")
                tree[name] = item[...].astype(item.dtype.name)
        return tree

    with h5py.File(file, "r") as root:
        return read(root, 0)


def _read_hdf5_apart(call: str, file: BinaryIO) -> Tree:
    """The HDF5 library can crash or hang on a damaged file, so another process reads it, and passes it on as tar."""
    _checks.extra(call, "h5py", "hdf5")
    program = f"from {__name__} import hdf5_to_tar; hdf5_to_tar()"
    paths = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    try:
        done = subprocess.run(
            [sys.executable, "-c", program], input=file.read(), capture_output=True, env=os.environ | paths, timeout=30
        )
    except subprocess.TimeoutExpired:
        raise ValueError("the HDF5 library did not finish reading it") from None
    if done.returncode:
        raise ValueError((done.stderr.decode(errors="replace").splitlines() or ["the HDF5 library failed on it"])[-1])
    return _read_tar(io.BytesIO(done.stdout), len(done.stdout))


def hdf5_to_tar() -> None:
    data, archive = sys.stdin.buffer.read(), io.BytesIO()
    write_tar(archive, _read_hdf5("load_rl_tools", io.BytesIO(data), len(data)))
    sys.stdout.buffer.write(archive.getvalue())


def read(call: str, path: Path, file: BinaryIO) -> Tree:
    is_hdf5 = file.read(8) == _HDF5_SIGNATURE
    file.seek(0)
    return _read_hdf5_apart(call, file) if is_hdf5 else _read_tar(file, path.stat().st_size)
