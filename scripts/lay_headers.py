"""Lay the pinned rl-tools headers in vendor/; print their root and digest as a CMake list."""

import hashlib
import importlib.metadata
import os
import shutil
import sys
import tempfile
from pathlib import Path

VENDOR = Path(__file__).resolve().parents[1] / "vendor" / "rl-tools"


def digest(root: Path) -> str:
    """Hash the names and contents of the files under `root/include`."""
    files = (path for path in (root / "include").rglob("*") if path.is_file())
    total = hashlib.sha256()
    for name in sorted(path.relative_to(root).as_posix() for path in files):
        if "__pycache__" not in name:
            total.update(name.encode() + b"\0" + hashlib.sha256((root / name).read_bytes()).digest())
    return total.hexdigest()


def published_root() -> Path:
    try:
        wheel = importlib.metadata.distribution("hyperlux")
    except importlib.metadata.PackageNotFoundError:
        sys.exit("No rl-tools headers: install the build requirements, or set RL_TOOLS_ROOT.")
    return Path(str(wheel.locate_file("hyperlux/_vendor/rl-tools")))


def lay(pinned: str) -> None:
    source = published_root()
    if (found := digest(source)) != pinned:
        sys.exit(f"The rl-tools headers in {source} have the digest {found}, expected {pinned}.")
    with tempfile.TemporaryDirectory(dir=VENDOR, prefix=".staging-") as staging:
        shutil.copytree(source / "include", Path(staging, "include"))
        shutil.copy(source / "LICENSE", VENDOR)
        shutil.rmtree(VENDOR / "include", ignore_errors=True)
        Path(staging, "include").rename(VENDOR / "include")


def main() -> None:
    if own := os.environ.get("RL_TOOLS_ROOT"):
        root = Path(own).resolve()
        if not (root / "include" / "rl_tools").is_dir():
            sys.exit(f"RL_TOOLS_ROOT is {root}, which has no include/rl_tools.")
        print(f"{root.as_posix()};{digest(root)}")
        return
    pinned = (VENDOR / "SHA256").read_text().strip()
    if digest(VENDOR) != pinned:
        lay(pinned)
    print(f"{VENDOR.as_posix()};{pinned}")


if __name__ == "__main__":
    main()
