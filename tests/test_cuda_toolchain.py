"""Finding a GPU and nvcc, and what nvcc makes of the library."""

import os
import re
import shlex
import shutil
import subprocess

import pytest

import rltools_py as rlt
from emulating import NO_GPU
from helpers import python
from rltools_py._compile import cache, cuda_toolkit, templates, toolchain
from rltools_py._native import core

needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not on the PATH")
NEW_DRIVER = (99, 0)


def fake_toolkit(folder, release="13.0", codes="sm_75\\nsm_90"):
    program = folder / "bin" / "nvcc"
    program.parent.mkdir(parents=True)
    program.write_text(f"#!/bin/sh\nprintf '{codes}\\nrelease {release}\\n'\n")
    program.chmod(0o755)
    return folder


def library_for(architecture):
    return templates.cuda_library(architecture, cuda_toolkit.choose(architecture, NEW_DRIVER))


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
        library_for(90)


@pytest.mark.parametrize(
    ("release", "architecture", "driver", "message"),
    [
        ("13.0", 61, (13, 0), "too old for .*sm_61.*sm_75 to sm_90"),
        ("13.0", 200, (13, 0), "too new for .*sm_200.*sm_75 to sm_90"),
        ("13.0", 90, (12, 4), "supports up to 12.4. Install a driver of 580 or later, or set CUDA_HOME .* CUDA 12"),
        ("12.9", 90, (11, 8), r"Install a driver of 525 or later\.$"),
        ("11.8", 90, (13, 0), "not of CUDA 12 or later"),
    ],
)
def test_a_toolkit_that_does_not_fit_is_a_device_error(release, architecture, driver, message, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_HOME", str(fake_toolkit(tmp_path, release)))
    with pytest.raises(rlt.DeviceError, match=message):
        cuda_toolkit.choose(architecture, driver)


@pytest.fixture
def two_toolkits(tmp_path, monkeypatch):
    """An old one on the PATH, and the extra's."""
    old, wheel = fake_toolkit(tmp_path / "old", "12.4"), fake_toolkit(tmp_path / "wheel", codes="sm_90\\nsm_120")
    (wheel / "lib").mkdir()
    (wheel / "lib" / "libcublas.so.13").touch()
    monkeypatch.setattr(cuda_toolkit, "_pip_toolkits", lambda: [wheel])
    monkeypatch.setenv("PATH", str(old / "bin"), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_HOME", raising=False)
    return old, wheel


def test_the_first_toolkit_that_fits_is_taken_with_its_own_cublas(two_toolkits):
    old, wheel = two_toolkits
    assert cuda_toolkit.choose(90, (12, 4)).command == (f"{old}/bin/nvcc", "-lcublas")
    new = cuda_toolkit.choose(120, (13, 0)).command
    assert new[0] == f"{wheel}/bin/nvcc" and f"-L{wheel}/lib" in new


def test_each_toolkit_has_a_library_of_its_own_and_gets_nothing_of_pips(two_toolkits, tmp_path, monkeypatch):
    keys = set()
    for home, release in ("a", "13.0"), ("b", "13.0"), ("b", "13.1"):
        shutil.rmtree(tmp_path / home, ignore_errors=True)
        monkeypatch.setenv("CUDA_HOME", str(fake_toolkit(tmp_path / home, release)))
        keys.add(cache.key(library_for(90)))
        assert str(two_toolkits[1]) not in " ".join(library_for(90).toolkit.command)
    assert len(keys) == 3


def compile_snippet(code, folder):
    template, source = library_for(90), folder / "snippet.cu"
    source.write_text(code)
    toolchain.build(list(template.toolkit.command), template, source, folder / "snippet.so", folder / "log")


@needs_nvcc
@pytest.mark.nvcc
def test_cxx_is_the_host_compiler(tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", shlex.join([*toolchain.compiler(), "-DBY_CXX"]))
    compile_snippet("#ifndef BY_CXX\n#error\n#endif", tmp_path)
    assert (tmp_path / "snippet.so").exists()


@needs_nvcc
@pytest.mark.nvcc
def test_a_clash_with_glibcs_rsqrt_is_named(tmp_path):
    """The declaration is as in the math.h of glibc 2.42."""
    try:
        compile_snippet('extern "C" double rsqrt(double) noexcept(true);', tmp_path)
    except rlt.DeviceError as error:
        assert "rsqrt does with glibc 2.42" in str(error)
    else:
        pytest.skip("this toolkit's own declaration agrees")


@needs_nvcc
@pytest.mark.nvcc
@pytest.mark.parametrize("architecture", [75, 90])
def test_the_library_links_with_a_small_stack_and_no_generic_atomic(architecture, tmp_path):
    template, source = library_for(architecture), tmp_path / "library.cu"
    source.write_text(templates.library_source(template))
    includes = "-I", toolchain.INCLUDE, "-isystem", toolchain.INCLUDE / "third_party"
    options = "--keep", "-Xptxas", "-v", "-Werror", "all-warnings"
    command = [*template.toolkit.command, *toolchain.flags(template), *includes, *options, source, "-o", "library.so"]
    said = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stderr

    sums = re.findall(r"\b(?:atom|red)\.[\w.]*add\.f\d\d", (tmp_path / "library.ptx").read_text())
    assert set(sums) == {"red.global.add.f32", "red.global.add.f64"}
    assert int(re.search(r"properties for \w*run_program\w*\s+(\d+) bytes stack frame", said)[1]) <= 256
    with pytest.raises(rlt.DeviceError, match="The device failed"):
        core.Gpu(core.load_library(os.fsencode(tmp_path / "library.so")), 999)
