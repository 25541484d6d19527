"""Write docs/api/ from the installed package's docstrings, with griffe2md. With --check, only compare."""

import argparse
import importlib
import inspect
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import griffe
import griffe2md
import mdformat

PAGES = Path(__file__).parents[1] / "docs" / "api"
MODULES = [
    f"rltools_py{end}"
    for end in (
        "",
        ".nn",
        ".optim",
        ".envs",
        ".experiment",
        ".templates",
        ".integrations.sb3",
        ".integrations.gymnasium",
    )
]
STYLE: Any = {
    **dict.fromkeys(("show_root_full_path", "show_root_members_full_path", "show_object_full_path"), False),
    **dict.fromkeys(("show_bases", "show_if_no_docstring", "summary"), False),
    "filters": [],
}


def members(value: type, bases: list[type]) -> list[str]:
    """Its own and its private bases'. Those of a public base are listed there."""
    hidden = [base for base in value.__mro__ if not any(issubclass(public, base) for public in bases)]
    names = {name for base in hidden if base.__module__.startswith("rltools_py") for name in vars(base)}
    return sorted(name for name in names if name == "__call__" or not name.startswith("_"))


def as_markdown(docstring: str) -> str:
    """Google's sections become lists. The types are left out, since the text gives the shapes."""
    parts = []
    for section in griffe.Docstring(docstring).parse(
        "google", warnings=False, returns_multiple_items=False, returns_named_value=False
    ):
        if isinstance(section.value, str):
            parts.append(section.value)
        elif isinstance(section, griffe.DocstringSectionReturns):
            parts.append(f"**Returns:** {section.value[0].description}")
        else:
            parts.append(f"**{section.kind.value.capitalize()}:**")
            parts.append("\n".join(f"- `{item.name}`: {' '.join(item.description.split())}" for item in section.value))
    return "\n\n".join(parts)


def rendered(described: Any, docstring: str | None, style: Any) -> str:
    own, described.docstring = described.docstring, griffe.Docstring(as_markdown(docstring or ""))
    text = griffe2md.render_object_docs(described, STYLE | style)
    described.docstring = own  # several classes may inherit it
    return text


def entries(package: Any, name: str) -> Iterator[str]:
    module = importlib.import_module(name)
    public = {name: getattr(module, name) for name in sorted(module.__all__, key=str.lower)}
    yield f"# `{name}`\n\n{inspect.getdoc(module)}\n\nGenerated from the docstrings by `make api`.\n"
    for each, value in public.items():
        if inspect.ismodule(value):
            continue
        source = package.modules_collection[f"{name}.{each}"]
        yield rendered(source, inspect.getdoc(value), {"members": False, "inherited_members": False})
        if not inspect.isclass(value):
            continue
        bases = [base for base in value.__mro__[1:] if base in public.values()]
        if bases:
            yield f"It has all that [`{bases[0].__name__}`](#{bases[0].__name__.lower()}) has.\n"
        for member in members(value, bases):
            found = getattr(value, member)
            if isinstance(found, property):  # some are made as their class is, where no reader of source sees them
                described = griffe.Attribute(member, parent=source.final_target if source.is_alias else source)
            elif callable(found):
                described = source.all_members[member]
            else:
                continue
            own = described.docstring and described.docstring.value  # a native method's __doc__ starts with its types
            yield rendered(described, own or inspect.getdoc(found), {"heading_level": 3})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    only_checks = parser.parse_args().check
    # From source and stubs alone: to inspect, it would import every instruction set's extension.
    package = griffe.load("rltools_py", resolve_aliases=True, allow_inspection=False)
    for name in MODULES:
        page, text = PAGES / f"{name}.md", mdformat.text("\n".join(entries(package, name)))
        if not only_checks:
            page.write_text(text)
        elif page.read_text() != text:
            sys.exit(f"{page} is not what the docstrings give. Run `make api`.")


if __name__ == "__main__":
    main()
