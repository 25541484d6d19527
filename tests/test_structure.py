"""Includes and imports run one way."""

import ast
import graphlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "python" / "rltools_py"
# What each folder of C++ may include besides itself.
BELOW = {
    "core": set(),
    "ops": {"core"},
    "program": {"core", "ops"},
    "rl": {"core", "ops", "program"},
    "rl_tools": {"core", "rl"},
    "cuda": {"core", "ops", "rl", "rl_tools"},
    "python": {"core", "ops", "program", "rl", "cuda", "rl_tools"},
}


def includes():
    paths = [path for path in (ROOT / "bindings").rglob("*") if path.suffix in (".h", ".cpp", ".cuh")]
    return {p.relative_to(ROOT / "bindings").as_posix(): re.findall(r'#include (["<].*)', p.read_text()) for p in paths}


def imports():
    """Each module's, those inside functions and for type checkers too."""
    names = {path: ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts) for path in PACKAGE.rglob("*.py")}
    modules = {name.removesuffix(".__init__"): path for path, name in names.items()}
    found = {module: set() for module in modules}
    for module, path in modules.items():
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                source = module.rpartition(".")[0] if node.level else node.module
                found[module] |= {
                    f"{source}.{a.name}" if f"{source}.{a.name}" in modules else source for a in node.names
                }
            elif isinstance(node, ast.Import):
                found[module] |= {alias.name for alias in node.names}
    return {module: used & modules.keys() for module, used in found.items()}


def by_package(graph):
    merged = {}
    for module, used in graph.items():
        own = module.split(".")[:2]
        merged.setdefault(".".join(own), set()).update(
            ".".join(m.split(".")[:2]) for m in used if m.split(".")[:2] != own
        )
    return merged


def require_no_circle(graph):
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) > 20


def test_includes_have_no_circle_and_only_go_down():
    ours = {name: [line.strip('"') for line in lines if line[0] == '"'] for name, lines in includes().items()}
    require_no_circle(ours)
    folders = {(name.split("/")[0], used.split("/")[0]) for name, lines in ours.items() for used in lines}
    assert not {(user, used) for user, used in folders if used not in {user, *BELOW[user]}}


@pytest.mark.parametrize(("library", "users"), [("<rl_tools/", {"rl_tools", "cuda"}), ("<nanobind/", {"python"})])
def test_each_library_is_known_to_few_folders(library, users):
    assert {name.split("/")[0] for name, lines in includes().items() if any(library in line for line in lines)} == users


def test_imports_have_no_circle_between_modules_or_between_packages():
    require_no_circle(imports())
    require_no_circle(by_package(imports()))


def test_a_circle_would_be_noticed():
    graph = imports()
    graph["rltools_py._saving.container"].add("rltools_py.nn._selectors")
    with pytest.raises(graphlib.CycleError):
        require_no_circle(by_package(graph))


def importers_of(package, graph):
    def is_inside(module):
        return f"{module}.".startswith(f"{package}.")

    return {module for module, used in graph.items() if not is_inside(module) and any(map(is_inside, used))}


def test_only_the_list_of_devices_imports_cuda():
    assert importers_of("rltools_py._devices.cuda", imports()) == {"rltools_py._devices"}


def test_no_device_knows_the_tracer():
    assert not [module for module in importers_of("rltools_py._trace", imports()) if "._devices" in module]


def test_only_cudas_rules_use_the_extensions_cuda_classes():
    pattern = r"core\.(Gpu|Gemm|Launch|Conversion|Strided|Advantages|CUDA_\w+)\b"
    users = {path.parent for path in PACKAGE.rglob("*.py") if re.search(pattern, path.read_text())}
    assert users == {PACKAGE / "_devices" / "cuda"}


def test_a_class_name_has_one_meaning():
    """Each example has its own Config and Agent, and the torch, SB3 and rl-tools forms of a class share its name.

    So do `nn.Functional` and `envs.Functional`.
    """
    other_forms = ("examples", "integrations", "pytorch.py", "templates")
    paths = [path for path in PACKAGE.rglob("*.py") if not set(path.parts) & set(other_forms)]
    names = [name for path in paths for name in re.findall(r"^class _?(\w+)", path.read_text(), re.MULTILINE)]
    assert len(names) > 100 and {name for name in names if names.count(name) > 1} == {"Functional"}
