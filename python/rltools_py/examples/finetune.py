"""Fine-tune a policy with its encoder frozen and pruned, then unfreeze it.

The policy imitates one controller, and is then adapted to another.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rltools_py import nn, optim

Controller = Callable[[NDArray[Any]], NDArray[Any]]
ENCODER = nn.Only("encoder")


def gentle(observations: NDArray[Any]) -> NDArray[Any]:
    return np.tanh(-observations[:, 1:2] - 0.3 * observations[:, 2:])


def firm(observations: NDArray[Any]) -> NDArray[Any]:
    return np.tanh(-4 * observations[:, 1:2] * observations[:, :1] - observations[:, 2:])


def imitate(
    policy: nn.GaussianPolicy, teacher: Controller, optimizers: dict[optim.Adam, nn.Selector], skip: nn.Selector | None
) -> float:
    """Raise the likelihood of the teacher's actions; returns the mean squared error at the end."""
    random = np.random.default_rng(0)
    for _ in range(1500):
        angles, speeds = random.uniform(-np.pi, np.pi, 128), random.uniform(-2, 2, 128)
        observations = np.column_stack([np.cos(angles), np.sin(angles), speeds])
        policy.zero_grad()
        log_probs, _ = policy.forward(observations, teacher(observations))
        policy.backward(np.full_like(log_probs, -1 / len(log_probs)), skip=skip)
        for optimizer, selection in optimizers.items():
            optimizer.step(update=selection)
    return float(np.mean((policy(observations) - teacher(observations)) ** 2))


def main() -> list[float]:
    """Run the three phases; returns their errors."""
    encoder = nn.Group("encoder", nn.Dense(64, "relu"), nn.Dense(64, "relu"))
    policy = nn.GaussianPolicy(nn.Sequential(3, encoder, nn.Dense(1), seed=0), log_std=-1.0)
    errors = {"pretrained": imitate(policy, gentle, {optim.Adam(policy): nn.All()}, None)}

    # `skip` saves the encoder's backward pass. `update` is what keeps momentum and decay off it.
    for_head = optim.Adam(policy, lr=3e-3)
    errors["head only"] = imitate(policy, firm, {for_head: ~ENCODER}, ENCODER)

    # The encoder gets its own optimizer: the head's has aged meanwhile, and would start with large steps.
    for_encoder = optim.Adam(policy, lr=1e-3)
    errors["unfrozen"] = imitate(policy, firm, {for_head: ~ENCODER, for_encoder: ENCODER}, None)

    for phase, error in errors.items():
        print(f"{phase:>10}: mean squared error {error:.5f}")
    return list(errors.values())


if __name__ == "__main__":
    main()
