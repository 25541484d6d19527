"""Networks, policies, and selections of their parameters."""

from rltools_py.nn._gaussian import GaussianPolicy
from rltools_py.nn._layers import Dense, Orthogonal
from rltools_py.nn._parameters import Parameter
from rltools_py.nn._selectors import All, Category, Only, Role, Selector, Where
from rltools_py.nn._sequential import MLP, Sequential
from rltools_py.nn._squashed import SquashedGaussianPolicy
from rltools_py.nn._variables import Temperature, Variable

__all__ = [
    "MLP",
    "All",
    "Category",
    "Dense",
    "GaussianPolicy",
    "Only",
    "Orthogonal",
    "Parameter",
    "Role",
    "Selector",
    "Sequential",
    "SquashedGaussianPolicy",
    "Temperature",
    "Variable",
    "Where",
]
