"""The public names. Run as a script, this adds the new ones to the list of them, and removes none."""

import ast
import importlib
import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PINNED = ROOT / "tests" / "data" / "public_names.txt"
MODULES = ["", ".nn", ".optim", ".envs", ".experiment", ".templates", ".integrations.sb3", ".integrations.gymnasium"]


def public():
    """Each name with what it stands for, and each member that our own classes define."""
    for suffix in MODULES:
        module = importlib.import_module(f"rltools_py{suffix}")
        for name in module.__all__:
            yield f"rlt{suffix}.{name}", (value := getattr(module, name))
            ours = [base for base in getattr(value, "__mro__", []) if base.__module__.startswith("rltools_py")]
            for member in sorted({member for base in ours for member in vars(base) if not member.startswith("_")}):
                yield f"rlt{suffix}.{name}.{member}", getattr(value, member)


def arguments(value):
    if type(value).__name__ == "nb_method":  # the extension's own, whose signature heads its docstring
        (function,) = ast.parse(f"def {value.__doc__.splitlines()[0]}: ...").body
        for argument in [*function.args.args, *function.args.kwonlyargs]:
            argument.annotation = None
        return f"({ast.unparse(function.args)})"
    if not (inspect.isfunction(value) or (inspect.isclass(value) and inspect.isfunction(value.__init__))):
        return ""
    kept = [p.replace(annotation=p.empty) for p in inspect.signature(value).parameters.values()]
    return re.sub(r"<function .*?>(?=[,)])", "...", str(inspect.Signature([p for p in kept if p.name[0] != "_"])))


def listing():
    return [name + arguments(value) for name, value in public()]


def parameters(line):
    """The positional names in order, the keyword-only ones, the defaults, and which of * and ** it takes."""
    signature = line.partition("(")[2].replace("<factory>", "...") or ")"
    found = ast.parse(f"def f({signature}: ...").body[0].args
    positional, keywords = [a.arg for a in found.posonlyargs + found.args], [a.arg for a in found.kwonlyargs]
    pairs = [*zip(positional[::-1], found.defaults[::-1], strict=False), *zip(keywords, found.kw_defaults, strict=True)]
    defaults = {name: ast.unparse(value) for name, value in pairs if value is not None}
    return positional, keywords, defaults, {kind for kind in ("vararg", "kwarg") if getattr(found, kind)}


def accepts(new, old):
    """Whether every call that fits the old signature fits the new one, with the same defaults."""
    (positional, keywords, defaults, stars), (then, old_keywords, old_defaults, old_stars) = map(parameters, (new, old))
    added = {*positional, *keywords} - {*then, *old_keywords}
    return (
        positional[: len(then)] == then
        and {*old_keywords} <= {*positional, *keywords}
        and old_defaults.items() <= defaults.items()
        and added <= defaults.keys()
        and old_stars <= stars
    )


def broken(promised, present):
    now = {line.partition("(")[0]: line for line in present}
    pairs = ((line, now.get(line.partition("(")[0])) for line in promised)
    return [old for old, new in pairs if new is None or ("(" in old and not accepts(new, old))]


def test_no_name_or_argument_that_was_ever_listed_has_gone():
    assert broken(PINNED.read_text().splitlines(), listing()) == []


@pytest.mark.parametrize("release", ["0e49086", "34474bb"])
def test_an_earlier_releases_names_hold_whatever_becomes_of_the_list(release):
    assert broken((PINNED.parent / release / "public_names.txt").read_text().splitlines(), listing()) == []


def test_every_name_and_argument_is_listed():
    assert set(listing()) - set(PINNED.read_text().splitlines()) == set()


@pytest.mark.parametrize(
    "new", ["g(a, b=1, *, c=2)", "f(a, *, c=2)", "f(a, b=1)", "f(a, x=0, b=1, *, c=2)", "f(a, b=3, *, c=2)", "f"]
)
def test_a_break_is_noticed_and_an_addition_is_none(new):
    old = ["f(a, b=1, *, c=2)"]
    assert broken(old, [new]) == broken(old, ["f(a, b=1, *, c=2, d)"]) == old
    assert broken(old, ["f(a, b=1, x=0, *, c=2, d=None)"]) == []


def test_each_function_class_method_and_property_has_a_docstring():
    documented = [(name, v) for name, v in public() if callable(v) or isinstance(v, property) or inspect.ismodule(v)]
    assert len(documented) > 200 and [name for name, value in documented if not inspect.getdoc(value)] == []


@pytest.mark.unsanitized
def test_the_readmes_loop_passes_strict_mypy_and_a_mistake_does_not(tmp_path):
    (loop,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    (tmp_path / "loop.py").write_text(f"{loop}rlt.ReplayBuffer(3, 1, 10).sample('many')\n")
    command = [
        sys.executable,
        "-m",
        "mypy",
        "--strict",
        "--cache-dir",
        f"{os.environ['RLTOOLS_PY_CACHE']}/mypy",
        "loop.py",
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True)
    assert re.findall(rb"loop.py:(\d+): error", done.stdout) == [b"%d" % (loop.count("\n") + 1)], done.stdout


if __name__ == "__main__":
    if gone := broken(PINNED.read_text().splitlines(), listing()):
        sys.exit("Programs may use these, so they must stay:\n" + "\n".join(gone))
    PINNED.write_text("\n".join(listing()) + "\n")
