"""The parts of reinforcement learning at native speed, for training loops written in Python."""

import sys

from rltools_py import envs, nn, optim, templates
from rltools_py._advantages import gae, gae_non_overlapped, gae_overlapped, gae_packed
from rltools_py._compile.toolchain import get_include
from rltools_py._devices.array import DeviceArray
from rltools_py._errors import CheckpointError, CompileError, DeviceError
from rltools_py._losses import MSELoss, PPOLoss, SACActorLoss, mse_loss, ppo_loss, sac_actor_loss, sac_target
from rltools_py._normalizer import RunningNormalizer
from rltools_py._random import Random
from rltools_py._replay.buffer import Batch, FiniteHorizonReplayBuffer, ReplayBuffer
from rltools_py._replay.dict_buffer import DictBatch, DictReplayBuffer
from rltools_py._replay.hindsight import Hindsight
from rltools_py._replay.index import Prioritized
from rltools_py._replay.trajectories import TrajectoryBuffer
from rltools_py._runners.episodes import Episodes
from rltools_py._runners.evaluation import evaluate
from rltools_py._runners.off_policy import OffPolicyRunner
from rltools_py._runners.on_policy import OnPolicyRunner
from rltools_py._runners.rollout import Minibatch, Rollout
from rltools_py._saving.checkpoint import load, save
from rltools_py._state import State
from rltools_py._threads import get_num_threads, set_num_threads
from rltools_py._trace.attention import attention
from rltools_py._trace.control import cond, scan, while_loop
from rltools_py._trace.creation import array, one_hot
from rltools_py._trace.functions import huber, log_softmax, logsumexp, sigmoid, softmax, softplus, stop_gradient
from rltools_py._trace.gradients import grad
from rltools_py._trace.jit import jit
from rltools_py._trace.watching import Profile, debug_nans, profile
from rltools_py.nn._gradients import backward

# Pickles name these modules.
sys.modules[f"{__name__}._runner"] = sys.modules[OnPolicyRunner.__module__]
sys.modules[f"{__name__}._rollout"] = sys.modules[Rollout.__module__]

__all__ = [
    "Batch",
    "CheckpointError",
    "CompileError",
    "DeviceArray",
    "DeviceError",
    "DictBatch",
    "DictReplayBuffer",
    "Episodes",
    "FiniteHorizonReplayBuffer",
    "Hindsight",
    "MSELoss",
    "Minibatch",
    "OffPolicyRunner",
    "OnPolicyRunner",
    "PPOLoss",
    "Prioritized",
    "Profile",
    "Random",
    "ReplayBuffer",
    "Rollout",
    "RunningNormalizer",
    "SACActorLoss",
    "State",
    "TrajectoryBuffer",
    "array",
    "attention",
    "backward",
    "cond",
    "debug_nans",
    "envs",
    "evaluate",
    "gae",
    "gae_non_overlapped",
    "gae_overlapped",
    "gae_packed",
    "get_include",
    "get_num_threads",
    "grad",
    "huber",
    "jit",
    "load",
    "log_softmax",
    "logsumexp",
    "mse_loss",
    "nn",
    "one_hot",
    "optim",
    "ppo_loss",
    "profile",
    "sac_actor_loss",
    "sac_target",
    "save",
    "scan",
    "set_num_threads",
    "sigmoid",
    "softmax",
    "softplus",
    "stop_gradient",
    "templates",
    "while_loop",
]
