"""Write the C++ tables of built-in shapes: generate_shapes.py TABLE OUTPUT_FOLDER."""

import importlib
import sys
import types
from collections.abc import Sequence
from pathlib import Path
from typing import Any

# The package cannot be imported before it is built, so load these two modules on their own.
sys.dont_write_bytecode = True
package = types.ModuleType("shape_sources")
package.__path__ = [str(Path(__file__).resolve().parents[1] / "python/rltools_py/_compile")]
sys.modules[package.__name__] = package
shapes = importlib.import_module("shape_sources.shapes")
table = importlib.import_module("shape_sources.table")


def write(path: Path, symbol: str, entries: Sequence[Any]) -> None:
    rows = "".join(f'    {{"{entry.type}", shape<{entry.type}>}},\n' for entry in entries)
    text = shapes.preamble(entries)
    text += f"const BuiltInShape rltools_py::{symbol}[] = {{\n{rows}    {{}}}};\n"
    if not path.exists() or path.read_text() != text:
        path.write_text(text)


def main() -> None:
    try:
        listed = table.read(Path(sys.argv[1]))
    except (OSError, ValueError) as error:
        sys.exit(str(error))
    entries = list(dict.fromkeys(shapes.always_built() + listed))
    folder = Path(sys.argv[2])
    write(folder / "portable_shapes.cpp", "PORTABLE_SHAPES", [e for e in entries if e.portable])
    write(folder / "tuned_shapes.cpp", "TUNED_SHAPES", [e for e in entries if not e.portable])


if __name__ == "__main__":
    main()
