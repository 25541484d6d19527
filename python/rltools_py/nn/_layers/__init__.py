"""Descriptions of layers. They hold no numbers, so one may be used in many models."""

# Pickles name these classes by this module.
from rltools_py.nn._layers.containers import Branch as Branch
from rltools_py.nn._layers.containers import Group as Group
from rltools_py.nn._layers.containers import Parallel as Parallel
from rltools_py.nn._layers.dense import Dense as Dense
from rltools_py.nn._layers.dense import Orthogonal as Orthogonal
from rltools_py.nn._layers.gru import GRU as GRU
from rltools_py.nn._layers.standardize import Standardize as Standardize
