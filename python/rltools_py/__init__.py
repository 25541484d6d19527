"""The parts of reinforcement learning at native speed, for training loops written in Python."""

from rltools_py import envs, nn, optim
from rltools_py._advantages import gae
from rltools_py._errors import CheckpointError, CompileError, DeviceError
from rltools_py._evaluation import evaluate
from rltools_py._losses import MSELoss, PPOLoss, mse_loss, ppo_loss
from rltools_py._normalizer import RunningNormalizer
from rltools_py._rollout import Minibatch, Rollout
from rltools_py._runner import OnPolicyRunner

__all__ = [
    "CheckpointError",
    "CompileError",
    "DeviceError",
    "MSELoss",
    "Minibatch",
    "OnPolicyRunner",
    "PPOLoss",
    "Rollout",
    "RunningNormalizer",
    "envs",
    "evaluate",
    "gae",
    "mse_loss",
    "nn",
    "optim",
    "ppo_loss",
]
