"""Networks and policies."""

from rltools_py.nn._gaussian import GaussianPolicy
from rltools_py.nn._layers import Dense, Orthogonal
from rltools_py.nn._parameters import Parameter
from rltools_py.nn._sequential import MLP, Sequential

__all__ = ["MLP", "Dense", "GaussianPolicy", "Orthogonal", "Parameter", "Sequential"]
