import os
import shlex
import shutil
import signal
import subprocess
import tempfile
import threading
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import optional

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

COMPILER = shlex.split(os.environ.get("CXX", "c++"))
CCACHE = ["ccache"] if shutil.which("ccache") and len(COMPILER) == 1 else []
RUNNER = shlex.split(os.environ.get("RLTOOLS_PY_TESTS_RUNNER", ""))  # for programs of another CPU

# A cache of the run's own, unless one is named to save compiling time between runs.
_cache = tempfile.TemporaryDirectory()
os.environ.setdefault("RLTOOLS_PY_CACHE", _cache.name)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    if report.failed and (package := optional.absent_in(str(report.longrepr))):
        report.outcome, report.longrepr = "skipped", (str(collector.path), 0, f"it needs {package}")
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except (Exception, pytest.fail.Exception) as error:
        if package := optional.absent_cause(error):
            optional.skip_for(package)
        raise


@pytest.fixture
def ctrl_c():
    """Call it to get a KeyboardInterrupt soon, from a thread that needs the GIL. A background job would ignore it."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield lambda: threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
    signal.signal(signal.SIGINT, before)


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def build_cpp(tmp_path_factory):
    """Builds a program on the plain rl-tools headers, with none of ours; returns its command."""
    import rltools_py

    headers = Path(rltools_py.__file__).parent / "_include" / "third_party"

    def build(source, *flags):
        program = tmp_path_factory.mktemp("cpp") / "program"
        subprocess.run(
            [*CCACHE, *COMPILER, "-std=c++17", "-I", headers, *flags, "-c", source, "-o", f"{program}.o"], check=True
        )
        subprocess.run([*COMPILER, f"{program}.o", "-o", program], check=True)
        return [*RUNNER, program]

    return build


@pytest.fixture(scope="session")
def oracle(build_cpp):
    """oracle(name, *arrays) feeds numbers to oracles/name.cpp, and returns those that it prints."""
    programs = {}

    def run(name, *arrays, arguments=()):
        if name not in programs:
            programs[name] = build_cpp(Path(__file__).parent / "oracles" / f"{name}.cpp")
        text = " ".join(repr(float(x)) for array in arrays for x in np.ravel(array))
        command = [*programs[name], *arguments]
        done = subprocess.run(command, input=text, capture_output=True, text=True, check=True)
        return np.array(done.stdout.split(), float)

    return run
