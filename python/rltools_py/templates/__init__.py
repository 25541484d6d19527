"""rl-tools' own objects, whole. Each holds one instance of a C++ template, and runs rl-tools' own functions on it."""

from rltools_py.templates._call import call
from rltools_py.templates._dataset import Dataset
from rltools_py.templates._model import Model, ParameterView
from rltools_py.templates._normalizer import RunningNormalizer
from rltools_py.templates._replay import ReplayBuffer
from rltools_py.templates._runner import OnPolicyRunner

__all__ = ["Dataset", "Model", "OnPolicyRunner", "ParameterView", "ReplayBuffer", "RunningNormalizer", "call"]
