"""Write the C++ tables of built-in instantiations: generate_shapes.py TABLE OUTPUT_FOLDER."""

import importlib
import sys
import types
from collections.abc import Sequence
from pathlib import Path
from typing import Any

# The package cannot be imported before it is built, so load these two modules on their own.
sys.dont_write_bytecode = True
package = types.ModuleType("sources")
package.__path__ = [str(Path(__file__).resolve().parents[1] / "python/rltools_py/_compile")]
sys.modules[package.__name__] = package
templates = importlib.import_module("sources.templates")
table = importlib.import_module("sources.table")


def write(path: Path, symbol: str, entries: Sequence[Any]) -> None:
    rows = "".join(f'    {{"{entry.type}", instance<{entry.type}>}},\n' for entry in entries)
    text = templates.preamble(entries)
    text += f"const BuiltIn rltools_py::{symbol}[] = {{\n{rows}    {{}}}};\n"
    if not path.exists() or path.read_text() != text:
        path.write_text(text)


def main() -> None:
    try:
        listed = table.read(Path(sys.argv[1]))
    except (OSError, ValueError) as error:
        sys.exit(str(error))
    entries = list(dict.fromkeys(templates.always_built() + listed))
    folder = Path(sys.argv[2])
    write(folder / "portable.cpp", "PORTABLE", [e for e in entries if e.portable])
    write(folder / "tuned.cpp", "TUNED", [e for e in entries if not e.portable])


if __name__ == "__main__":
    main()
