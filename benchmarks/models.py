"""Training steps of a transformer, a residual CNN and a decoder, beside jitted JAX and torch."""

from collections.abc import Iterator
from typing import Any

import torch
from benchmarks.arrays import Case, labels, measured, ppo
from benchmarks.harness import Row
from benchmarks.layers import normal


def transformer(count: int, tokens: int, width: int = 64) -> Case:
    def loss(side: Any, x: Any, *rest: Any) -> Any:
        return ppo(side, side.transformer(x, blocks=2, heads=4, hidden=4 * width).mean(1), *rest)

    return loss, (normal(count, tokens, width), *labels(count))


def impala(count: int = 32) -> Case:
    """The network with 16, 32 and 32 channels. All sides pool 2x2."""

    def loss(side: Any, x: Any, *rest: Any) -> Any:
        return ppo(side, side.dense("dense", side.impala(x), 256, "relu"), *rest)

    return loss, (normal(count, 3, 64, 64), *labels(count))


def decoder(count: int = 32) -> Case:
    """From 256 x 4 x 4. Each layer doubles the sides."""

    def loss(side: Any, x: Any, images: Any) -> Any:
        return ((side.decoder(x, (128, 64, 32, 3)) - images) ** 2).mean()

    return loss, (normal(count, 256, 4, 4), normal(count, 3, 64, 64))


def rows() -> Iterator[Row]:
    torch.set_num_threads(1)
    for count, tokens in (64, 64), (256, 16):
        name = f"two `TransformerBlock`s, 64 wide with 4 heads; {count} x {tokens} tokens"
        yield measured(name, transformer(count, tokens), 1.5)
    yield measured("IMPALA's residual CNN, 32 of 3x64x64", impala(), 1.3)
    yield measured("a decoder of four `ConvTranspose2d` up to 3x64x64, batch 32", decoder(), 1)
