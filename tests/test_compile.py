import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import rltools_py as rlt
from helpers import close, mlp, python
from rltools_py import _compile, _native
from rltools_py.__main__ import main
from rltools_py._compile import cache, table, templates, toolchain

NEW_DIM = """
import rltools_py as rlt
from rltools_py import _compile
_compile.load(_compile.templates.normalizer(5))
normalizer = rlt.RunningNormalizer(5, rule="batch_average", batch_size=2)
normalizer.update([[0, 1, 2, 3, 4], [1] * 5])
print(normalizer.mean)
"""
TESTS = Path(__file__).parent


@pytest.fixture
def folder(tmp_path, monkeypatch):
    folder = tmp_path / "a cache; $(with) 'odd' \"text\" é"
    monkeypatch.setenv("RLTOOLS_PY_CACHE", str(folder))
    return folder


def test_the_tests_run_on_the_installed_wheel():
    assert "site-packages" in Path(rlt.__file__).parts


def test_a_template_compiles_once_with_a_notice_and_then_needs_no_compiler(folder):
    first, second = python(NEW_DIM), python(NEW_DIM, CXX="/no/such/compiler", PATH="")
    assert first.stderr.startswith("rltools_py: compiling the normalizer's") and first.stderr.count("\n") == 1
    assert (second.stdout, second.stderr) == (first.stdout, "")
    assert len(list(folder.glob("*.so"))) == 1


def test_everything_in_the_table_is_built_in_and_info_lists_it(capsys):
    listed = table.read(TESTS.parent / "bindings" / "shapes.toml")
    main(["info"])
    assert len(listed) > 20 and {template.type for template in listed} < {
        *map(str.strip, capsys.readouterr().out.split("\n"))
    }


def test_no_size_or_dtype_needs_a_compiler(folder):
    code = """
        import numpy as np, rltools_py as rlt
        from rltools_py import envs, nn, optim
        for dtype in ("float32", "float64"):
            halves = nn.Parallel(nn.Branch(slice(0, 2), nn.GRU(7)), nn.Branch(slice(1, 13)))
            model = nn.Sequential(13, nn.Standardize(), halves, nn.Dense(91, "sigmoid"), dtype=dtype)
            model.backward(model.forward(np.ones((2, 3, 13))))
            optim.Lamb(model).step()
            buffer = rlt.ReplayBuffer(13, 5, 9, privileged_dim=2, dtype=dtype)
            buffer.add([1] * 13, [2] * 5, 3, [4] * 13, False, privileged=[5, 6], next_privileged=[7, 8])
            assert buffer.sample(1).next_privileged.tolist() == [[7, 8]]
            rlt.RunningNormalizer(13, rule="batch_average", batch_size=3, dtype=dtype).update(np.ones((3, 13)))
            for name in ("Pendulum", "Acrobot", "Reacher", "Flag", "Memory", "Quadrotor", "Bottleneck"):
                getattr(envs, name)(2, dtype=dtype).reset()
    """
    assert python(code, CXX="/no/such/compiler", PATH="").stderr == "" and not folder.exists()


@pytest.mark.parametrize(
    ("compiler", "message"),
    [
        ("/no/such/compiler", "CXX is"),
        ("false", r"status 1.*\.log"),
        ("true", "wrote no library"),
        ("'", "CXX is"),
    ],
)
def test_a_compiler_that_does_not_work_is_a_compile_error(compiler, message, folder, monkeypatch):
    monkeypatch.setenv("CXX", compiler)
    with pytest.raises(rlt.CompileError, match=message):
        _compile.load(templates.normalizer(5))
    assert not list(folder.glob("*.so"))
    assert mlp()([0, 0, 0]).shape == (1,)


def test_a_library_cut_short_is_rebuilt(folder):
    first = python(NEW_DIM)
    (library,) = folder.glob("*.so")
    library.write_bytes(library.read_bytes()[:6000])
    second = python(NEW_DIM)
    assert (second.stdout, second.stderr) == (first.stdout, first.stderr)


def test_eight_processes_share_one_build(folder):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen([sys.executable, "-c", NEW_DIM], **pipes) for _ in range(8)]
    outputs, notices = zip(*(process.communicate() for process in processes), strict=True)
    assert len(set(outputs)) == 1 and outputs[0]
    assert "".join(notices).count("compiling") == 1


@pytest.mark.parametrize("problem", ["cannot be written", "can be written by other users"])
def test_an_unsafe_cache_gives_way_to_a_private_one(problem, folder):
    if problem == "cannot be written":
        folder.write_text("a file")
    else:
        folder.mkdir()
        folder.chmod(0o777)
    done = python(NEW_DIM)
    assert problem in done.stderr and "RLTOOLS_PY_CACHE" in done.stderr and done.stdout
    assert folder.is_file() or not list(folder.iterdir())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[[network]]\nsizes = [3, 64, 1]", r"\[\[network\]\] number 1: sizes is \[3, 64, 1\]"),
        ("[[network]]\nsizes = [[3, 1]]\nactivation = 'relu'", "only the keys"),
        ("[[network]]\nsizes = [[3, 1]]\nactivations = ['>; evil']", "activations is"),
        ("[network]\nsizes = [[3, 1]]", r"expected \[\[network\]\]"),
        ("[[task]\n", "line 1"),
    ],
)
def test_a_bad_table_is_explained(text, message, tmp_path):
    (tmp_path / "shapes.toml").write_text(text)
    with pytest.raises(ValueError, match=message):
        table.read(tmp_path / "shapes.toml")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_table_saved_on_windows_is_read(encoding, tmp_path):
    (tmp_path / "shapes.toml").write_bytes("[[replay]]\r\nsizes = [[3, 8, 1]]\r\n".encode(encoding))
    assert table.read(tmp_path / "shapes.toml") == [templates.replay("float32", 3, 8, 1)]


@pytest.mark.parametrize("name", _native.USABLE[1:])
def test_every_instruction_set_gives_the_same_training(name, tmp_path):
    code = """
        import sys, numpy as np
        from rltools_py import _native
        from rltools_py.examples import ppo
        config = ppo.Config(total_steps=600, num_envs=19, steps=16, activation="tanh", progress=False)
        np.save(sys.argv[1], ppo.train(config).act(np.eye(3)))
        print(_native.core.__name__)
    """
    assert name not in python(code, tmp_path / "best", RLTOOLS_PY_INSTRUCTION_SET="").stdout
    assert name in python(code, tmp_path / "other", RLTOOLS_PY_INSTRUCTION_SET=name).stdout
    close(np.load(tmp_path / "other.npy"), np.load(tmp_path / "best.npy"), 1e-4)


@pytest.mark.parametrize("name", _native.USABLE[1:])
def test_every_instruction_set_passes_the_numerical_tests(name):
    files = [
        "nn/test_sequential.py",
        "nn/test_gaussian.py",
        "nn/test_layers.py",
        "nn/test_sac_parts.py",
        "nn/test_current_layers.py",
        "nn/test_distributions.py",
        "nn/test_precision.py",
        "tracing/test_ops.py",
        "tracing/test_random_programs.py",
        "tracing/test_training.py",
        "replay/test_sampling.py",
        "test_optim.py",
        "test_normalizer.py",
        "test_advantages.py",
        "test_losses.py",
        "test_scaling.py",
        "collecting/test_envs.py",
    ]
    command = [sys.executable, "-m", "pytest", "-qx", *(TESTS / file for file in files)]
    done = subprocess.run(
        command, env=os.environ | {"RLTOOLS_PY_INSTRUCTION_SET": name}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout


def test_a_build_that_was_killed_is_done_by_the_next_call(folder, tmp_path):
    killer = tmp_path / "killer"
    killer.write_text('#!/bin/sh\nfor last; do :; done\necho half > "$last"\nkill -9 $PPID\n')
    killer.chmod(0o755)
    assert python(NEW_DIM, check=False, CXX=killer).returncode == -9
    assert "compiling" in python(NEW_DIM).stderr and not list(folder.glob("*.scratch-*"))


def test_the_key_covers_the_sources_the_headers_and_the_flags(monkeypatch, tmp_path):
    template = templates.normalizer(5)
    keys = {cache.key(template)}
    for name in ("FLAGS", "HEADER_DIGEST"):
        monkeypatch.setattr(cache.core, name, getattr(cache.core, name) + " -g")
        keys.add(cache.key(template))
    shutil.copytree(toolchain.INCLUDE, tmp_path / "include", ignore=shutil.ignore_patterns("third_party"))
    (tmp_path / "include" / "rl_tools" / "normalizer.h").write_text("// changed")
    monkeypatch.setattr(toolchain, "INCLUDE", tmp_path / "include")
    monkeypatch.setattr(cache, "_sources_digest", cache._sources_digest.__wrapped__)
    assert len(keys | {cache.key(template)}) == 4


def test_machines_that_share_a_cache_each_get_their_own_code(folder):
    for name in _native.USABLE:
        assert "compiling" in python(NEW_DIM, RLTOOLS_PY_INSTRUCTION_SET=name).stderr
    assert len(list(folder.glob("*.so"))) == len(_native.USABLE)


def test_the_command_line_compiles_ahead_reports_and_clears(folder, tmp_path, capsys):
    (tmp_path / "mine.toml").write_text(
        "[[network]]\nsizes = [[5, 9, 2]]\n[[replay]]\nsizes = [[5, 2, 7]]\n[[normalizer]]\nsizes = [[5]]"
    )
    main(["compile", str(tmp_path / "mine.toml")])
    assert _compile.find(templates.replay("float32", 5, 2, 7)) and not _compile.find(templates.normalizer(7))
    python(NEW_DIM, CXX="false")
    (folder / "notes.so").write_text("not ours")
    main(["info"])
    printed = capsys.readouterr().out
    assert "(2 libraries" in printed and _native.INSTRUCTION_SET in printed and "CUDA GPU" in printed
    main(["cache", "clear"])
    assert [path.name for path in folder.iterdir()] == ["notes.so"]
    with pytest.raises(SystemExit, match="1"):
        main(["compile", str(tmp_path / "missing.toml")])
