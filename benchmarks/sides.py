"""One loss for three libraries. It asks a side for its layers by name, and the first call makes them.

Each update is the loss, its gradient and an Adam step, in float32. The weights differ between the sides.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import torch
from benchmarks.harness import Work
from benchmarks.layers import normal
from torch.nn import functional

import rltools_py as rlt
from rltools_py import nn, optim

Loss = Callable[..., Any]
IMPALA_CHANNELS = 16, 32, 32


class Side:
    def __init__(self) -> None:
        self.layers: dict[str, Any] = {}

    def layer(self, name: str, make: Callable[[], Any]) -> Any:
        if name not in self.layers:
            self.layers[name] = make()
        return self.layers[name]

    def attention(self, q: Any, k: Any, v: Any) -> Any:
        return self.softmax(q @ k.swapaxes(-1, -2) * q.shape[-1] ** -0.5) @ v

    def scan(self, step: Callable[[Any, Any], Any], rows: Sequence[Any]) -> Any:
        """All the states, from 0."""
        states = [0.0]
        for row in zip(*rows, strict=True):
            states.append(step(states[-1], row))
        return self.xp.stack(states[1:])


class Ours(Side):
    xp = np
    softmax, log_softmax, sigmoid = map(staticmethod, (rlt.softmax, rlt.log_softmax, rlt.sigmoid))
    softplus, stop_gradient = map(staticmethod, (rlt.softplus, rlt.stop_gradient))

    def dense(self, name: str, x: Any, width: int, activation: str = "identity") -> Any:
        return self.layer(name, lambda: nn.Sequential(x.shape[-1], nn.Dense(width, activation)))(x)

    def norm(self, name: str, x: Any) -> Any:
        return self.layer(name, lambda: nn.Sequential(x.shape[-1], nn.LayerNorm()))(x)

    def embed(self, tokens: Any, count: int, width: int) -> Any:
        return self.layer("table", lambda: nn.Variable(normal(count, width)))()[tokens]

    def transformer(self, x: Any, blocks: int, heads: int, hidden: int) -> Any:
        return self.layer("blocks", lambda: nn.Sequential(x.shape[1:], *[nn.TransformerBlock(heads, hidden)] * blocks))(
            x
        )

    def impala(self, x: Any) -> Any:
        layers: list[Any] = []
        for channels in IMPALA_CHANNELS:
            plain, rectified = (nn.Conv2d(channels, 3, 1, 1, activation) for activation in ("identity", "relu"))
            layers += [plain, nn.MaxPool2d(2), *[nn.Residual(nn.Activation("relu"), rectified, plain)] * 2]
        return self.layer("impala", lambda: nn.Sequential(x.shape[1:], *layers, nn.Activation("relu"), nn.Flatten()))(x)

    def decoder(self, x: Any, channels: Sequence[int]) -> Any:
        layers = [
            nn.ConvTranspose2d(each, 4, 2, 1, "identity" if each == channels[-1] else "relu") for each in channels
        ]
        return self.layer("decoder", lambda: nn.Sequential(x.shape[1:], *layers))(x)

    def project(self, below: Any, down: Any, up: Any) -> Any:
        sums, each, atoms = np.zeros_like(up), np.arange(len(up))[:, None], below.astype(int)
        np.add.at(sums, (each, atoms), down)
        np.add.at(sums, (each, atoms + 1), up)
        return sums

    def update(self, loss: Loss, data: Sequence[Any]) -> Work:
        loss(self, *data)
        optimizer = optim.Adam(list(self.layers.values()), 1e-4)
        step = rlt.jit(lambda *given: optimizer.minimize(loss(self, *given)))
        return lambda: step(*data)


class Jax(Side):
    xp = jnp
    softmax, log_softmax, sigmoid = map(staticmethod, (jax.nn.softmax, jax.nn.log_softmax, jax.nn.sigmoid))
    softplus, stop_gradient = map(staticmethod, (jax.nn.softplus, jax.lax.stop_gradient))

    def dense(self, name: str, x: Any, width: int, activation: str = "identity") -> Any:
        inputs = x.shape[-1]
        weights, biases = self.layer(name, lambda: (0.5 * normal(inputs, width) * inputs**-0.5, 0 * normal(width)))
        return getattr(jax.nn, activation)(x.reshape(-1, inputs) @ weights + biases).reshape(*x.shape[:-1], width)

    def norm(self, name: str, x: Any) -> Any:
        gains, biases = self.layer(name, lambda: (1 + 0 * normal(x.shape[-1]), 0 * normal(x.shape[-1])))
        return jax.nn.standardize(x) * gains + biases

    def embed(self, tokens: Any, count: int, width: int) -> Any:
        return jnp.asarray(self.layer("table", lambda: normal(count, width)))[tokens]

    def transformer(self, x: Any, blocks: int, heads: int, hidden: int) -> Any:
        count, tokens, width = x.shape
        for block in range(blocks):
            joined = self.dense(f"{block} qkv", self.norm(f"{block} norm 1", x), 3 * width)
            q, k, v = joined.reshape(count, tokens, 3, heads, -1).transpose(2, 0, 3, 1, 4)
            x = x + self.dense(f"{block} out", self.attention(q, k, v).swapaxes(1, 2).reshape(x.shape), width)
            inner = jax.nn.gelu(self.dense(f"{block} up", self.norm(f"{block} norm 2", x), hidden), approximate=False)
            x = x + self.dense(f"{block} down", inner, width)
        return x

    def _filters(self, name: str, x: Any, kernel: int, channels: int) -> Any:
        return self.layer(name, lambda: (0.05 * normal(kernel, kernel, x.shape[-1], channels), 0 * normal(channels)))

    def impala(self, x: Any) -> Any:
        def convolve(name: str, x: Any, channels: int) -> Any:
            weights, biases = self._filters(name, x, 3, channels)
            layout = "NHWC", "HWIO", "NHWC"
            return jax.lax.conv_general_dilated(x, weights, (1, 1), "SAME", dimension_numbers=layout) + biases

        x = x.transpose(0, 2, 3, 1)
        for stage, channels in enumerate(IMPALA_CHANNELS):
            x = convolve(f"{stage}", x, channels).reshape(len(x), x.shape[1] // 2, 2, -1, 2, channels).max((2, 4))
            for block in "ab":
                inner = jax.nn.relu(convolve(f"{stage}{block}1", jax.nn.relu(x), channels))
                x = x + convolve(f"{stage}{block}2", inner, channels)
        return jax.nn.relu(x).reshape(len(x), -1)

    def decoder(self, x: Any, channels: Sequence[int]) -> Any:
        x = x.transpose(0, 2, 3, 1)
        for each in channels:
            weights, biases = self._filters(f"up to {each}", x, 4, each)
            x = jax.lax.conv_transpose(x, weights, (2, 2), "SAME") + biases
            x = x if each == channels[-1] else jax.nn.relu(x)
        return x.transpose(0, 3, 1, 2)

    def project(self, below: Any, down: Any, up: Any) -> Any:
        each, atoms = jnp.arange(len(up))[:, None], below.astype(int)
        return jnp.zeros_like(up).at[each, atoms].add(down).at[each, atoms + 1].add(up)

    def scan(self, step: Callable[[Any, Any], Any], rows: Sequence[Any]) -> Any:
        return jax.lax.scan(lambda state, row: (step(state, row),) * 2, 0 * rows[0][0], rows)[1]

    def update(self, loss: Loss, data: Sequence[Any]) -> Work:
        data = jax.tree.map(jnp.asarray, data)
        jax.eval_shape(lambda: loss(self, *data))
        adam, start = optax.adam(1e-4), jax.tree.map(jnp.asarray, self.layers)

        def total(weights: Any, given: Any) -> Any:
            self.layers = weights
            return loss(self, *given)

        def step(weights: Any, moments: Any, given: Any) -> Any:
            changes, moments = adam.update(jax.grad(total)(weights, given), moments)
            return optax.apply_updates(weights, changes), moments

        state, jitted = [start, adam.init(start)], jax.jit(step, donate_argnums=(0, 1))

        def work() -> None:
            state[:] = jax.block_until_ready(jitted(*state, data))

        return work


class Torch(Side):
    xp = torch
    sigmoid, softplus, stop_gradient = map(staticmethod, (torch.sigmoid, functional.softplus, torch.detach))
    softmax, log_softmax = staticmethod(lambda x: x.softmax(-1)), staticmethod(lambda x: x.log_softmax(-1))
    attention = staticmethod(functional.scaled_dot_product_attention)

    def dense(self, name: str, x: Any, width: int, activation: str = "identity") -> Any:
        y = self.layer(name, lambda: torch.nn.Linear(x.shape[-1], width))(x)
        return y if activation == "identity" else getattr(functional, activation)(y)

    def norm(self, name: str, x: Any) -> Any:
        return self.layer(name, lambda: torch.nn.LayerNorm(x.shape[-1]))(x)

    def embed(self, tokens: Any, count: int, width: int) -> Any:
        return self.layer("table", lambda: torch.nn.Embedding(count, width))(tokens)

    def transformer(self, x: Any, blocks: int, heads: int, hidden: int) -> Any:
        def make() -> Any:
            return torch.nn.TransformerEncoderLayer(
                x.shape[-1], heads, hidden, 0, "gelu", batch_first=True, norm_first=True
            )

        for block in range(blocks):
            x = self.layer(f"block {block}", make)(x)
        return x

    def _convolve(self, name: str, kind: Any, x: Any, *sizes: int) -> Any:
        """With the channels last, which is faster in torch."""
        return self.layer(name, lambda: kind(x.shape[1], *sizes).to(memory_format=torch.channels_last))(x)

    def impala(self, x: Any) -> Any:
        x = x.contiguous(memory_format=torch.channels_last)
        for stage, channels in enumerate(IMPALA_CHANNELS):
            x = functional.max_pool2d(self._convolve(f"{stage}", torch.nn.Conv2d, x, channels, 3, 1, 1), 2)
            for block in "ab":
                inner = self._convolve(f"{stage}{block}1", torch.nn.Conv2d, x.relu(), channels, 3, 1, 1).relu()
                x = x + self._convolve(f"{stage}{block}2", torch.nn.Conv2d, inner, channels, 3, 1, 1)
        return x.relu().flatten(1)

    def decoder(self, x: Any, channels: Sequence[int]) -> Any:
        x = x.contiguous(memory_format=torch.channels_last)
        for each in channels:
            x = self._convolve(f"up to {each}", torch.nn.ConvTranspose2d, x, each, 4, 2, 1)
            x = x if each == channels[-1] else x.relu()
        return x

    def project(self, below: Any, down: Any, up: Any) -> Any:
        return torch.zeros_like(up).scatter_add(1, below.long(), down).scatter_add(1, below.long() + 1, up)

    def update(self, loss: Loss, data: Sequence[Any]) -> Work:
        tensors = [torch.tensor(array) for array in data]
        loss(self, *tensors)
        optimizer = torch.optim.Adam(torch.nn.ModuleList(self.layers.values()).parameters(), 1e-4, fused=True)

        def work() -> None:
            optimizer.zero_grad()
            loss(self, *tensors).backward()
            optimizer.step()

        return work
