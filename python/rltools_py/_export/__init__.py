"""Models in other formats."""

from rltools_py._export.checkpoints import write_checkpoint
from rltools_py._export.cpp import write_cpp
from rltools_py._export.onnx_graph import write_onnx
from rltools_py._export.snapshot import analytics

__all__ = ["analytics", "write_checkpoint", "write_cpp", "write_onnx"]
