"""Holds a traced function's value against NumPy, and its gradient against torch."""

import numpy as np

import rltools_py as rlt
from helpers import close, on_gpu
from optional import torch
from rltools_py import nn

DEVICE = "cpu"


def weights_for(shape):
    return np.random.default_rng(7).normal(size=shape)


def traced_gradients(function, arrays):
    """Each operand is an argument plus a variable at 0, so that it has an argument's layout, and a gradient."""
    variables = [nn.Variable(np.zeros(array.shape), dtype="float64").to(DEVICE) for array in arrays]

    @rlt.jit
    def run(*given):
        operands = [x + variable() for x, variable in zip(given, variables, strict=True)]
        result = function(*operands)
        rlt.backward((result * weights_for(result.shape)).sum() + 0 * operands[0].sum(), *variables)

    run(*arrays)
    return [variable.grad for variable in variables]


def check(function, in_torch, *arrays, tolerance=1e-10):
    given = arrays if DEVICE == "cpu" else map(on_gpu, arrays)
    expected, actual = function(*arrays), np.asarray(rlt.jit(function)(*given))
    assert actual.dtype == expected.dtype
    close(actual, expected, tolerance)
    if in_torch is None:
        return
    tensors = [torch.tensor(array, requires_grad=True) for array in arrays]
    result = in_torch(*tensors)
    close(actual, result.detach().numpy(), tolerance)
    ((result * torch.tensor(weights_for(result.shape))).sum() + 0 * sum(x.sum() for x in tensors)).backward()
    for gradient, tensor in zip(traced_gradients(function, arrays), tensors, strict=True):
        close(gradient, tensor.grad.numpy(), tolerance)
