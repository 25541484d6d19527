"""Pickles name these classes by this module."""

from rltools_py.nn._layers.convolutions import Conv2d as Conv2d
from rltools_py.nn._layers.pools import AvgPool2d as AvgPool2d
from rltools_py.nn._layers.pools import MaxPool2d as MaxPool2d
