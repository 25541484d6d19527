"""Updates whose work is in NumPy's functions and not in layers, beside jitted JAX and torch."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from benchmarks.harness import Row, compare, duration, timed
from benchmarks.layers import RANDOM, normal
from benchmarks.sides import Jax, Loss, Ours, Torch

Case = tuple[Loss, tuple[Any, ...]]


def ppo(side: Any, features: Any, chosen: Any, advantages: Any) -> Any:
    xp, outputs = side.xp, side.dense("head", features, chosen.shape[-1] + 1)
    logs = side.log_softmax(outputs[..., 1:])
    ratios = xp.exp((logs * chosen).sum(-1) + 1.5)
    gains = xp.minimum(ratios * advantages, ratios.clip(0.8, 1.2) * advantages)
    return ((outputs[..., 0] - advantages) ** 2 - gains + 0.01 * (xp.exp(logs) * logs).sum(-1)).mean()


def labels(*shape: int) -> tuple[Any, Any]:
    return np.eye(5, dtype=np.float32)[RANDOM.integers(5, size=shape)], normal(*shape)


def attention(count: int, tokens: int, width: int = 64, heads: int = 4) -> Case:
    def loss(side: Any, x: Any, *rest: Any) -> Any:
        x = side.dense("first", x, width)
        seen = side.norm("norm 1", x)
        q, k, v = (side.dense(name, seen, width).reshape(count, tokens, heads, -1).swapaxes(1, 2) for name in "qkv")
        x = x + side.dense("out", side.attention(q, k, v).swapaxes(1, 2).reshape(count, tokens, width), width)
        x = x + side.dense("down", side.dense("up", side.norm("norm 2", x), 2 * width, "relu"), width)
        return ppo(side, x.mean(1), *rest)

    return loss, (normal(count, tokens, 16), *labels(count))


def c51(count: int = 512, atoms: int = 101) -> Case:
    def loss(side: Any, x: Any, following: Any, rewards: Any) -> Any:
        def network(seen: Any) -> Any:
            return side.dense("out", side.dense("b", side.dense("a", seen, 128, "relu"), 128, "relu"), atoms)

        chances, support = side.stop_gradient(side.softmax(network(following))), side.xp.arange(atoms) * 1.0
        places = (rewards[:, None] + 0.99 * support).clip(0, atoms - 1.001)
        below = side.xp.floor(places)
        goals = side.project(below, chances * (1 + below - places), chances * (places - below))
        return -(goals * side.log_softmax(network(x))).sum(-1).mean()

    return loss, (normal(count, 32), normal(count, 32), normal(count))


def embedding(count: int = 1024) -> Case:
    def loss(side: Any, seen: Any, *rest: Any) -> Any:
        return ppo(side, side.dense("dense", side.embed(seen, 512, 16).reshape(count, -1), 64, "relu"), *rest)

    return loss, (RANDOM.integers(512, size=(count, 49)), *labels(count))


def mixture(count: int = 4096, parts: int = 8, actions: int = 16) -> Case:
    """A squashed mixture of Gaussians, and a symlog Huber loss, on a small network."""

    def loss(side: Any, x: Any, taken: Any) -> Any:
        xp, hidden = side.xp, side.dense("first", x, 32, "relu")
        outputs = side.dense("out", hidden, 3 * parts * actions).reshape(count, 3, actions, parts)
        means, scales, logits = (
            xp.tanh(outputs[:, 0]),
            side.softplus(outputs[:, 1]) + 0.1,
            side.log_softmax(outputs[:, 2]),
        )
        z = (taken[..., None] - means) / scales
        likelihood = xp.log(xp.exp(logits - 0.5 * z * z - xp.log(scales)).sum(-1) + 1e-6)
        errors = xp.abs(xp.sign(z) * xp.log1p(xp.abs(z)))
        return (xp.where(errors < 1, 0.5 * errors * errors, errors - 0.5) * xp.exp(logits)).mean() - likelihood.mean()

    return loss, (normal(count, 16), np.tanh(normal(count, actions)))


def quantiles() -> Case:
    def loss(side: Any, x: Any, targets: Any, levels: Any) -> Any:
        xp, hidden = side.xp, side.dense("b", side.dense("a", x, 64, "relu"), 64, "relu")
        errors = targets[:, None, :] - side.dense("out", hidden, 25)[:, :, None]
        huber = xp.where(xp.abs(errors) < 1, 0.5 * errors**2, xp.abs(errors) - 0.5)
        return (xp.abs(levels - (errors < 0) * 1.0) * huber).mean()

    return loss, (normal(256, 11), normal(256, 46), (np.arange(25, dtype=np.float32)[:, None] + 0.5) / 25)


def min_gru(steps: int = 32, count: int = 256, width: int = 128) -> Case:
    """Ours and torch unroll it, and JAX scans."""

    def loss(side: Any, x: Any, *rest: Any) -> Any:
        both = side.dense("gates", side.dense("first", x, width, "relu"), 2 * width)
        gates, fresh = side.sigmoid(both[..., :width]), both[..., width:]
        return ppo(side, side.scan(lambda state, row: state + row[0] * (row[1] - state), (gates, fresh)), *rest)

    return loss, (normal(steps, count, 32), *labels(steps, count))


def measured(name: str, case: Case, target: float | None) -> Row:
    ours = Ours().update(*case)
    first = timed(ours)
    row = compare(name, ours, {"JAX": Jax().update(*case), "torch": Torch().update(*case)}, target)
    row.note = f"our first call takes {duration(max(first - row.ours, 0))} more"
    return row


def rows() -> Iterator[Row]:
    for count, tokens in (256, 8), (256, 16), (64, 64):
        yield measured(f"an attention block by `@`; {count} x {tokens} tokens, 64 wide", attention(count, tokens), 1.3)
    yield measured("a C51 update by `np.add.at`; 101 atoms, batch 512", c51(), 1.5)
    yield measured("an embedding by `table[tokens]`; 49 of 512 x 16, batch 1,024", embedding(), 1.5)
    yield measured("a mixture's elementwise loss; 8 x 16 parts, batch 4,096", mixture(), 1.3)
    yield measured("a quantile update with Huber by `np.where`; 25 x 46, batch 256", quantiles(), 1.5)
    yield measured("an unrolled MinGRU; 32 steps, 128 wide, batch 256", min_gru(), None)
