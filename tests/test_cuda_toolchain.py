"""Finding a GPU and nvcc, and what nvcc makes of the library."""

import os
import shutil

import pytest

import rltools_py as rlt
from emulating import NO_GPU
from helpers import python
from rltools_py._compile import cache, templates, toolchain
from rltools_py._native import core


def fake_toolkit(folder, codes="sm_75\\nsm_90"):
    program = folder / "bin" / "nvcc"
    program.parent.mkdir()
    program.write_text(f"#!/bin/sh\nprintf '{codes}\\nrelease 13.0\\n'\n")
    program.chmod(0o755)
    return program


@pytest.mark.skipif(not NO_GPU, reason="there is a GPU")
@pytest.mark.unsanitized
def test_no_gpu_is_a_device_error_and_the_episodes_go_on():
    code = """
        import pytest, torch, rltools_py as rlt
        from rltools_py import envs, nn
        for model in nn.MLP(3, [], 1), torch.nn.Linear(3, 1):
            runner = rlt.OnPolicyRunner(envs.Pendulum(1), nn.GaussianPolicy(model), 3)
            runner.collect()
            for call in runner.collect_hybrid, lambda: rlt.Random().to("cuda"):
                with pytest.raises(rlt.DeviceError, match="no NVIDIA driver|no GPU"):
                    call()
            print(runner.collect().reset.any())
    """
    assert python(code).stdout.split() == ["False", "False"]


def test_no_toolkit_is_a_device_error(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    with pytest.raises(rlt.DeviceError, match="no CUDA toolkit"):
        toolchain.nvcc(90)


@pytest.mark.parametrize(("architecture", "word"), [(61, "old"), (200, "new")])
def test_a_card_that_nvcc_does_not_know_is_a_device_error(architecture, word, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_HOME", str(fake_toolkit(tmp_path).parents[1]))
    with pytest.raises(rlt.DeviceError, match=f"too {word} for .*sm_{architecture}.*sm_75 to sm_90"):
        cache.load(templates.cuda_library(architecture))


def test_a_toolkit_that_is_named_gets_nothing_of_pips(tmp_path, monkeypatch):
    wheel = tmp_path / "wheel"
    (wheel / "lib").mkdir(parents=True)
    (wheel / "lib" / "libcublas.so.13").touch()
    monkeypatch.setattr(toolchain, "_pip_toolkits", lambda: [wheel])
    monkeypatch.setenv("PATH", str(fake_toolkit(tmp_path).parent), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_HOME", raising=False)
    assert str(wheel) in " ".join(toolchain.nvcc(90))
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    assert str(wheel) not in " ".join(toolchain.nvcc(90))


@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not on the PATH")
@pytest.mark.parametrize("architecture", [75, 90])
@pytest.mark.nvcc
def test_the_library_compiles_links_and_reports_a_missing_gpu_without_exiting(architecture):
    library = cache.load(templates.cuda_library(architecture))
    with pytest.raises(rlt.DeviceError, match="The device failed"):
        core.Gpu(library, 999)
