"""The public names. Run as a script, this rewrites the list of them."""

import importlib
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PINNED = ROOT / "tests" / "data" / "public_names.txt"
MODULES = ["", ".nn", ".optim", ".envs", ".integrations.sb3", ".integrations.gymnasium"]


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
    if not (inspect.isfunction(value) or (inspect.isclass(value) and inspect.isfunction(value.__init__))):
        return ""
    kept = [p.replace(annotation=p.empty) for p in inspect.signature(value).parameters.values()]
    return re.sub(r"<function .*?>(?=[,)])", "...", str(inspect.Signature([p for p in kept if p.name[0] != "_"])))


def listing():
    return [name + arguments(value) for name, value in public()]


def test_the_names_and_signatures_are_the_pinned_ones():
    assert listing() == PINNED.read_text().splitlines()


def test_each_function_class_method_and_property_has_a_docstring():
    documented = [(name, v) for name, v in public() if callable(v) or isinstance(v, property) or inspect.ismodule(v)]
    assert len(documented) > 200 and [name for name, value in documented if not inspect.getdoc(value)] == []


@pytest.mark.unsanitized
def test_the_readmes_loop_passes_strict_mypy_and_a_mistake_does_not(tmp_path):
    (loop,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    (tmp_path / "loop.py").write_text(f"{loop}rlt.ReplayBuffer(3, 1, 10).sample('many')\n")
    done = subprocess.run([sys.executable, "-m", "mypy", "--strict", "loop.py"], cwd=tmp_path, capture_output=True)
    assert re.findall(rb"loop.py:(\d+): error", done.stdout) == [b"%d" % (loop.count("\n") + 1)], done.stdout


if __name__ == "__main__":
    PINNED.write_text("\n".join(listing()) + "\n")
