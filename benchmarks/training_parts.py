"""Optimizer steps, selections, pruning, single rows and the GRU."""

from collections.abc import Iterator

import numpy as np
import torch
from benchmarks.harness import Row, compare, duration, medians
from benchmarks.networks import torch_mlp

from rltools_py import nn, optim


def optimizer_rows() -> Iterator[Row]:
    model, theirs = nn.MLP(3, [64, 64], 1), torch_mlp([3, 64, 64, 1])
    for parameter, tensor in zip(model.parameters().values(), theirs.parameters(), strict=True):
        tensor.grad = torch.randn_like(tensor)
        parameter.grad = tensor.grad
    adam, fused = optim.Adam(model, 1e-9), torch.optim.Adam(theirs.parameters(), 1e-9, fused=True)
    moved = 7 * model.flat_gradients.nbytes  # it reads four arrays and writes three
    yield compare("an Adam step; 3-64-64-1", adam.step, {"torch, fused": fused.step}, 10, moved=moved)

    nothing = nn.Only("default") & nn.Category("log_std")  # so that the same parameters step
    times = medians({"plain": lambda: adam.step(), "selected": lambda: adam.step(freeze=nothing)})
    limit = {"a plain step and 1 us": times["plain"] + 1e-6}
    note = f"it adds {duration(times['selected'] - times['plain'])}"
    yield Row("an Adam step with a selection", times["selected"], limit, 1, note)


def pruning_row() -> Row:
    hidden = nn.Group("hidden", nn.Dense(256, "relu"), nn.Dense(256, "relu"))
    model, skip, d_output = nn.Sequential(17, hidden, nn.Dense(6)), nn.Only("hidden"), np.ones((256, 6), "float32")
    model.forward(np.random.default_rng(0).normal(size=(256, 17)))
    name, whole = "`backward`, both hidden layers skipped; 17-256-256-6", lambda: model.backward(d_output)
    return compare(
        name, lambda: model.backward(d_output, skip=skip), {"ours, not skipped": whole}, 10, flops=2 * 256 * 256 * 6
    )


def gru_rows(inputs: int, hidden: int, batch: int, steps: int = 32) -> Iterator[Row]:
    model, gru, cell = (
        nn.Sequential(inputs, nn.GRU(hidden)),
        torch.nn.GRU(inputs, hidden),
        torch.nn.GRUCell(inputs, hidden),
    )
    x, d_output, state = (
        torch.randn(steps, batch, inputs),
        torch.randn(steps, batch, hidden),
        torch.randn(batch, hidden),
    )
    first, arrays = x[0], [tensor.numpy() for tensor in (x, d_output, x[0], state)]
    name = f"GRU {inputs}-{hidden}, batch {batch}"
    of_inputs, of_state = (2 * batch * 3 * hidden * width for width in (inputs, hidden))
    with torch.inference_mode():
        peer = {"torch": lambda: cell(first, state)}
        row = compare(f"{name}; a step", lambda: model.step(*arrays[2:]), peer, 1, flops=of_inputs + of_state)
    yield row

    def ours() -> None:
        model.forward(arrays[0])
        model.backward(arrays[1])

    peer = {"torch": lambda: gru(x)[0].backward(d_output)}
    flops = steps * (2 * of_inputs + 3 * of_state)
    yield compare(f"{name}; forward and backward, {steps} steps", ours, peer, 1, flops=flops)


def rows() -> Iterator[Row]:
    yield from optimizer_rows()
    yield pruning_row()
    model, theirs, x, tensor = nn.MLP(3, [64, 64], 1), torch_mlp([3, 64, 64, 1]), np.ones(3, "float32"), torch.ones(3)
    with torch.inference_mode():
        peer = {"torch": lambda: theirs(tensor)}
        row = compare("inference of one row; 3-64-64-1", lambda: model(x), peer, 10, flops=2 * 64 * (3 + 64 + 1))
    yield row
    yield from gru_rows(17, 64, 1)
    yield from gru_rows(64, 256, 64)
