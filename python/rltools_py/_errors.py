"""The package's own errors."""


class CompileError(RuntimeError):
    """A shape had to be compiled, and could not be."""


class CheckpointError(RuntimeError):
    """A checkpoint is damaged, foreign or too new, or does not fit its target."""


class DeviceError(RuntimeError):
    """A GPU, its driver or its toolkit is missing or has failed."""
