"""Fine-tune a policy with its encoder frozen and pruned, then unfreeze it.

The policy imitates one controller, and is then adapted to another.
"""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rltools_py import experiment, nn, optim

Controller = Callable[[NDArray[Any]], NDArray[Any]]
ENCODER = nn.Only("encoder")


@dataclass(frozen=True)
class Config:
    """The settings of a training. Each is also a flag: `total_steps` is `--total-steps`."""

    seed: int = experiment.option(0, "sets the weights and the batches")
    total_steps: int = experiment.option(4500, "updates, of which each phase gets a third")
    progress: bool = experiment.option(True, "print each phase's error")

    def __post_init__(self) -> None:
        if self.total_steps < 3:
            raise ValueError(f"Config: total_steps is {self.total_steps}, expected at least one for each phase.")


def gentle(observations: NDArray[Any]) -> NDArray[Any]:
    return np.tanh(-observations[:, 1:2] - 0.3 * observations[:, 2:])


def firm(observations: NDArray[Any]) -> NDArray[Any]:
    return np.tanh(-4 * observations[:, 1:2] * observations[:, :1] - observations[:, 2:])


def imitate(
    policy: nn.GaussianPolicy,
    teacher: Controller,
    optimizers: dict[optim.Adam, nn.Selector],
    skip: nn.Selector | None,
    steps: int = 1500,
    seed: int = 0,
) -> float:
    """Raise the likelihood of the teacher's actions; returns the mean squared error at the end."""
    random = np.random.default_rng(seed)
    for _ in range(steps):
        angles, speeds = random.uniform(-np.pi, np.pi, 128), random.uniform(-2, 2, 128)
        observations = np.column_stack([np.cos(angles), np.sin(angles), speeds])
        policy.zero_grad()
        log_probs, _ = policy.forward(observations, teacher(observations))
        policy.backward(np.full_like(log_probs, -1 / len(log_probs)), skip=skip)
        for optimizer, selection in optimizers.items():
            optimizer.step(update=selection)
    return float(np.mean((policy(observations) - teacher(observations)) ** 2))


def train(config: Config) -> list[tuple[int, float]]:
    """Run the three phases; returns the updates so far and the error at the end of each."""
    encoder, length = nn.Group("encoder", nn.Dense(64, "relu"), nn.Dense(64, "relu")), config.total_steps // 3
    policy = nn.GaussianPolicy(nn.Sequential(3, encoder, nn.Dense(1), seed=config.seed), log_std=-1.0)
    errors = {"pretrained": imitate(policy, gentle, {optim.Adam(policy): nn.All()}, None, length, config.seed)}

    # `skip` saves the encoder's backward pass. `update` is what keeps momentum and decay off it.
    for_head = optim.Adam(policy, lr=3e-3)
    errors["head only"] = imitate(policy, firm, {for_head: ~ENCODER}, ENCODER, length, config.seed)

    # The encoder gets its own optimizer: the head's has aged meanwhile, and would start with large steps.
    for_encoder = optim.Adam(policy, lr=1e-3)
    errors["unfrozen"] = imitate(policy, firm, {for_head: ~ENCODER, for_encoder: ENCODER}, None, length, config.seed)

    for phase, error in errors.items() if config.progress else ():
        print(f"{phase:>10}: mean squared error {error:.5f}")
    return [(length * phases, error) for phases, error in enumerate(errors.values(), 1)]


def main(arguments: Sequence[str] = ()) -> list[float]:
    """The command line. For one seed, it returns the phases' errors."""
    curve: list[tuple[int, float]] = []

    def keeping(config: Config) -> list[tuple[int, float]]:
        curve[:] = train(config)
        return curve

    experiment.cli(Config, keeping, __doc__, arguments)
    return [error for _, error in curve]


if __name__ == "__main__":
    main(sys.argv[1:])
