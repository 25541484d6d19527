"""Collecting steps from environments: for training, and for scoring."""
