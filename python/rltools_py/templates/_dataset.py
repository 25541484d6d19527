"""The dataset of rl-tools' OnPolicyRunner."""

from typing import Any

from rltools_py._checks import Array
from rltools_py._compile import objects
from rltools_py.templates._object import CppObject, WholeObject, field


class Dataset(CppObject):
    """A runner's steps, as views that its next `collect` overwrites.

    Each has `rows = steps * num_envs` rows, and row `step * num_envs + environment` is one step. Those that start with
    `all_` have `num_envs` more, for the state after the last step.
    """

    observations: Array = field("observations", "`[rows, observation_dim]`, with several agents' side by side.")
    all_observations: Array = field("all_observations", "The same, with the last states' rows.")
    all_observations_privileged: Array = field("all_observations_privileged", "The critic's, or else a copy of those.")
    scalar_data: Array = field("scalar_data", "The matrix of which all the views below are columns.")
    actions_mean: Array = field("actions_mean", "`[rows, action_dim]`: the policy's outputs.")
    actions: Array = field("actions", "`[rows, action_dim]`, as they were drawn and given to the environment.")
    action_log_probs: Array = field("action_log_probs", "`[rows, 1]`, summed over an action's parts and the agents.")
    rewards: Array = field("rewards", "`[rows, 1]`.")
    terminated: Array = field("terminated", "`[rows, 1]`, of 0 and 1.")
    truncated: Array = field("truncated", "`[rows, 1]`, which is 1 at any end of an episode.")
    reset: Array = field("reset", "`[rows, 1]`, which is 1 at an episode's first step.")
    all_reset: Array = field("all_reset", "The same, with the last states' rows.")
    values: Array = field("values", "`[rows, 1]`, for you to fill with a critic's values.")
    all_values: Array = field("all_values", "The same, with the last states' rows.")
    bootstrap_values: Array = field("bootstrap_values", "`[rows, 1]`, for you to fill with the values after each step.")
    advantages: Array = field("advantages", "`[rows, 1]`, which `estimate_generalized_advantages` writes.")
    target_values: Array = field("target_values", "`[rows, 1]`, which it writes too.")

    def __init__(self, runner: WholeObject, steps: int) -> None:
        self._runner, self._native, self._dtype, self._users = runner, runner._native, runner._dtype, runner._users
        self._cpp_type, fields = objects.dataset(runner._type, steps), runner._fields
        self._fields = fields | {
            "self": fields["dataset"],
            "observations": fields["all_observations"][: len(fields["rewards"])],
        }

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self._runner, "dataset")

    def __repr__(self) -> str:
        return f"templates.Dataset(rows={len(self.rewards)})"
