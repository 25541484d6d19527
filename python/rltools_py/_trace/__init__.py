"""Turns NumPy code into the extension's ops."""

from rltools_py._trace import functions as functions  # fills the tracers' tables
