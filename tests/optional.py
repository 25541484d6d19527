"""The packages that a run of the tests may lack. A test that needs one of those is skipped.

Any other package that is missing is an error, so that an incomplete environment cannot pass unnoticed.
"""

import importlib
import os
import re
import sys

import pytest

ABSENT = set() if sys.version_info >= (3, 11) else {"mujoco", "envpool"}
if os.environ.get("RLTOOLS_PY_TESTS_NUMPY_ONLY"):
    ABSENT |= {"torch", "jax", "mujoco", "envpool", "onnx", "onnxruntime", "h5py", "safetensors", "stable_baselines3"}
    ABSENT |= {"ray", "matplotlib", "tensorboardX", "imageio", "mypy"}
    ABSENT |= {"joblib", "cloudpickle", "scipy", "wandb", "optuna", "imageio_ffmpeg"}


def skip_for(package):
    pytest.skip(f"it needs {package}", allow_module_level=True)


def require(package):
    """For a test whose code turns the ImportError into another kind of error."""
    if package in ABSENT:
        skip_for(package)


def absent_in(traceback):
    """The absent package that the text of a traceback names, if any."""
    return next((name for name in re.findall(r"No module named '(\w+)", traceback) if name in ABSENT), None)


def absent_cause(error):
    """The absent package whose import led to this exception, if any."""
    while error is not None:
        if isinstance(error, ModuleNotFoundError) and str(error.name).partition(".")[0] in ABSENT:
            return error.name
        error = error.__cause__ or error.__context__
    return None


class _Absent:
    """Stands for a package or anything in it, and skips the test that calls it."""

    def __init__(self, package):
        self._package = package

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        return self

    def __call__(self, *arguments, **options):
        skip_for(self._package)

    def __mro_entries__(self, bases):
        return (type("Absent", (), {"__new__": self}),)


def __getattr__(package):
    """`from optional import torch` lets the tests of a file that need no torch run without it."""
    if package.startswith("_"):
        raise AttributeError(package)
    return _Absent(package) if package in ABSENT else importlib.import_module(package)
