"""All of CUDA's rules. The CUDA library is compiled at its first use."""
