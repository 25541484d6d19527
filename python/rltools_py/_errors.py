"""The package's own errors."""


class CompileError(RuntimeError):
    """C++ had to be compiled, and there is no compiler or it failed. The message names its log."""


class CheckpointError(RuntimeError):
    """A checkpoint is damaged, foreign or too new, or does not fit its target."""


class DeviceError(RuntimeError):
    """A GPU, its driver or its toolkit is missing or has failed."""
