"""The tracer's own tests, with their arguments and variables on the GPU."""

import numpy as np
import pytest
from hypothesis import given, settings

import differentiating
import rltools_py as rlt
from helpers import close, on_gpu, same
from tracing import test_functions, test_integers, test_random_functions, test_random_writes, test_writing
from tracing import test_ops as on_cpu
from tracing.test_random_programs import PROGRAMS, SHAPES, check_program


@pytest.fixture(autouse=True)
def _on_the_gpu(monkeypatch):
    monkeypatch.setattr(differentiating, "DEVICE", "cuda")
    monkeypatch.setattr(on_cpu, "SHAPES", [(), (5, 1), (300, 3)])
    monkeypatch.setattr(on_cpu, "PAIRS", [((5, 1), (1, 9)), ((300, 17), (17,))])


test_a_function_of_one_array = on_cpu.test_a_function_of_one_array
test_a_function_of_two_arrays = on_cpu.test_a_function_of_two_arrays
test_a_function_along_an_axis = on_cpu.test_a_function_along_an_axis
test_rearranging = on_cpu.test_rearranging
test_matrix_products = on_cpu.test_matrix_products
test_ties_and_kinks_go_as_in_torch = on_cpu.test_ties_and_kinks_go_as_in_torch
test_integers_and_bools_stay_so = on_cpu.test_integers_and_bools_stay_so
test_views_of_wide_rows = on_cpu.test_views_of_wide_rows
test_a_function_with_gradients = test_functions.test_a_function_with_gradients
test_a_write = test_writing.test_a_write
test_wide_integers = test_integers.test_wide_integers


@pytest.mark.parametrize("ours", on_cpu.REDUCTIONS, ids=lambda function: function.__name__)
@pytest.mark.parametrize("axis", [0, -1, (0, 2)])
def test_a_reduction(ours, axis):
    on_cpu.test_a_reduction(ours, False, axis)


@pytest.mark.usefixtures("_both_orders")
def test_a_random_program():
    settings(max_examples=60)(given(PROGRAMS, SHAPES, SHAPES)(check_program))()


@pytest.mark.usefixtures("_both_orders")
def test_random_programs_of_all_functions():
    for seed in range(0, len(test_random_functions.PAIRS), 5):
        test_random_functions.check_seed(seed)


@pytest.mark.usefixtures("_both_orders")
def test_random_programs_with_writes():
    for seed in range(100):
        test_random_writes.check_seed(seed, on_gpu)


@pytest.mark.parametrize("name", on_cpu.UNARY)
def test_float32_and_numbers_that_are_not_finite_go_as_on_the_cpu(name):
    x = np.array([-np.inf, -100, -1, -1e-6, 0, 0.3, 2, 50, 100, np.inf, np.nan], np.float32)
    function = rlt.jit(on_cpu.UNARY[name][0])
    np.testing.assert_allclose(function(on_gpu(x)), function(x), 1e-5, 1e-6)


@pytest.mark.usefixtures("_both_orders")
@pytest.mark.parametrize("shape", [(3000, 5), (3, 5000), (1, 20000), (150, 1100)])
def test_many_rows_and_wide_ones(shape, random):
    def function(x):
        centred = x - x.mean(0) + x.max(1, keepdims=True)
        return centred[:, ::-1], (centred**2).sum()

    x = random.normal(size=shape)
    for found, expected in zip(rlt.jit(function)(on_gpu(x)), function(x), strict=True):
        close(found, expected, 1e-10)


def test_an_index_out_of_range_is_reported_by_the_next_wait():
    take = rlt.jit(lambda x, indices: np.take_along_axis(x, indices, 1))
    x = on_gpu(np.eye(2))
    wrong = take(x, np.array([[0], [2]]))
    with pytest.raises(IndexError, match="out of bounds for an axis of size 2"):
        wrong.numpy()
    same(take(x, np.array([[0], [-1]])), [[1], [1]])
