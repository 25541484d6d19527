"""Whole trainings on the public API, one file each: `python -m rltools_py.examples.ppo --help`."""
