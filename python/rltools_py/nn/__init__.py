"""Networks, policies, and selections of their parameters."""

from rltools_py.nn._categorical import CategoricalPolicy
from rltools_py.nn._distributions import Categorical, Gaussian, SquashedGaussian
from rltools_py.nn._ensemble import Ensemble
from rltools_py.nn._functional import Functional
from rltools_py.nn._gaussian import GaussianPolicy
from rltools_py.nn._importing import from_torch, load_rl_tools
from rltools_py.nn._layers import GRU, Branch, Dense, Group, Orthogonal, Parallel, Standardize
from rltools_py.nn._layers.attention import Attention, TransformerBlock
from rltools_py.nn._layers.containers import Residual
from rltools_py.nn._layers.convolutions import Conv1d, Conv2d, ConvTranspose2d
from rltools_py.nn._layers.elementwise import Activation, Dropout, Flatten, Scale
from rltools_py.nn._layers.embedding import Embedding
from rltools_py.nn._layers.lstm import LSTM
from rltools_py.nn._layers.norms import BatchNorm, LayerNorm
from rltools_py.nn._layers.pools import AvgPool2d, MaxPool2d
from rltools_py.nn._parameters import Parameter
from rltools_py.nn._selectors import All, Category, Only, Role, Selector, Where
from rltools_py.nn._sequential import MLP, Sequential
from rltools_py.nn._squashed import SquashedGaussianPolicy
from rltools_py.nn._variables import Temperature, Variable

__all__ = [
    "GRU",
    "LSTM",
    "MLP",
    "Activation",
    "All",
    "Attention",
    "AvgPool2d",
    "BatchNorm",
    "Branch",
    "Categorical",
    "CategoricalPolicy",
    "Category",
    "Conv1d",
    "Conv2d",
    "ConvTranspose2d",
    "Dense",
    "Dropout",
    "Embedding",
    "Ensemble",
    "Flatten",
    "Functional",
    "Gaussian",
    "GaussianPolicy",
    "Group",
    "LayerNorm",
    "MaxPool2d",
    "Only",
    "Orthogonal",
    "Parallel",
    "Parameter",
    "Residual",
    "Role",
    "Scale",
    "Selector",
    "Sequential",
    "SquashedGaussian",
    "SquashedGaussianPolicy",
    "Standardize",
    "Temperature",
    "TransformerBlock",
    "Variable",
    "Where",
    "from_torch",
    "load_rl_tools",
]
