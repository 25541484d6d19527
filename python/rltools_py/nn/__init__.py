"""Networks, policies, and selections of their parameters."""

from rltools_py.nn._categorical import CategoricalPolicy
from rltools_py.nn._distributions import Categorical, Gaussian, SquashedGaussian
from rltools_py.nn._ensemble import Ensemble
from rltools_py.nn._gaussian import GaussianPolicy
from rltools_py.nn._importing import from_torch, load_rl_tools
from rltools_py.nn._layers import GRU, Branch, Dense, Group, Orthogonal, Parallel, Standardize
from rltools_py.nn._parameters import Parameter
from rltools_py.nn._selectors import All, Category, Only, Role, Selector, Where
from rltools_py.nn._sequential import MLP, Sequential
from rltools_py.nn._squashed import SquashedGaussianPolicy
from rltools_py.nn._variables import Temperature, Variable

__all__ = [
    "GRU",
    "MLP",
    "All",
    "Branch",
    "Categorical",
    "CategoricalPolicy",
    "Category",
    "Dense",
    "Ensemble",
    "Gaussian",
    "GaussianPolicy",
    "Group",
    "Only",
    "Orthogonal",
    "Parallel",
    "Parameter",
    "Role",
    "Selector",
    "Sequential",
    "SquashedGaussian",
    "SquashedGaussianPolicy",
    "Standardize",
    "Temperature",
    "Variable",
    "Where",
    "from_torch",
    "load_rl_tools",
]
