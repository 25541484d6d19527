"""Memory and programs on a GPU. The CUDA library is compiled at its first use."""
