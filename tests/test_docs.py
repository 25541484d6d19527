import importlib
import inspect
import re
from pathlib import Path
from types import SimpleNamespace

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def snippets(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def run(page):
    names = {"__name__": "__main__"}
    exec(compile("\n".join(snippets(page, "python")), str(page), "exec"), names)


@pytest.mark.parametrize("page", [page for page in PAGES[1:] if snippets(page, "python")], ids=lambda page: page.name)
def test_a_pages_snippets_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run(page)


@pytest.mark.unsanitized
def test_the_readmes_loop_learns(capsys):
    run(PAGES[0])
    assert float(capsys.readouterr().out) > -400


def test_the_table_of_shapes_is_valid(tmp_path):
    from rltools_py._compile import table

    (tmp_path / "table").write_text("".join(snippets(ROOT / "docs" / "shapes.md", "toml")))
    assert len(table.read(tmp_path / "table")) == 2 + 1 + 2 + 5


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    links = [
        (page, *link) for page in PAGES for link in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)", page.read_text())
    ]
    assert links and not [(page.name, path) for page, path, _ in links if not (page.parent / path).exists()]
    sections = [(page.parent / path if path else page, name) for page, path, name in links if name]
    assert not [(page.name, name) for page, name in sections if name not in anchors(page)]
    assert set(PAGES[1:]) <= {ROOT / path for page, path, _ in links if page == PAGES[0]}


# The library makes these itself, and users only read them.
NOT_CONSTRUCTED = {"DeviceArray", "Parameter", "ParameterView", "Selector", "Dataset", "Callback"}


def public_callables():
    for end in ("", ".nn", ".optim", ".envs", ".experiment", ".templates", ".integrations.gymnasium"):
        module = importlib.import_module(f"rltools_py{end}")
        for name in module.__all__:
            value = getattr(module, name)
            if inspect.isfunction(value) or (inspect.isclass(value) and name not in NOT_CONSTRUCTED):
                yield name, value
            for member, method in inspect.getmembers(value, inspect.isfunction) if inspect.isclass(value) else ():
                if method.__module__.startswith("rltools_py") and (member == "__call__" or member[0] != "_"):
                    yield f"{name}.{member}", method


def test_each_public_docstring_describes_every_argument():
    undescribed, count = [], 0
    for name, value in public_callables():
        if inspect.isclass(value) and issubclass(value, Exception | dict | SimpleNamespace):
            continue
        described = re.findall(r"^    \**(\w+): \S", inspect.getdoc(value) or "", re.MULTILINE)
        arguments = [each for each in inspect.signature(value).parameters if each != "self" and each[0] != "_"]
        undescribed += [f"{name}({each})" for each in arguments if each not in described]
        count += len(arguments)
    assert not undescribed and count > 500
