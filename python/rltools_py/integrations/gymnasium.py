"""The native environments as Gymnasium's. Importing this registers "rltools_py/Pendulum-v0" and the others."""

from rltools_py.envs._gymnasium_forms import Env, VectorEnv

__all__ = ["Env", "VectorEnv"]
