"""Distributions over actions. Each is one class, in NumPy, on arrays and on tracers."""

# Pickles name these classes by this module.
from rltools_py.nn._distributions.base import Distribution as Distribution
from rltools_py.nn._distributions.categorical import Categorical as Categorical
from rltools_py.nn._distributions.gaussian import Gaussian as Gaussian
from rltools_py.nn._distributions.squashed import SquashedGaussian as SquashedGaussian
