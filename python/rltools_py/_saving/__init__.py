"""Saving and loading. docs/checkpoints.md has the format."""
