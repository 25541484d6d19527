"""The optional CUDA parts. They are compiled at their first use."""
