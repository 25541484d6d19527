"""A replay must do what running the function again would."""

import collections
import copy
import gc
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rltools_py as rlt
from helpers import close, mlp, same, values
from optional import torch
from rltools_py import nn, optim
from rltools_py._trace.jit import MOST_TRACES

X = np.random.default_rng(0).normal(size=(600, 3)).astype("float32")
SCALE = 2.0


def scaled(x):
    return x * SCALE


@rlt.jit
def doubled(x):
    return 2 * x


def fitting(model, optimizer):
    return rlt.jit(lambda x: optimizer.minimize((model(x) ** 2).mean()))


def test_floats_and_arrays_are_run_time_values_and_all_else_is_traced_again():
    traces = []

    @rlt.jit
    def function(x, factor, power=1, how="up"):
        traces.append(1)
        return (x * factor) ** power * {"up": 1, "down": -1}[how]

    close(function(X, 2.0), 2 * X)
    close(function(X[::-1], 3.0), 3 * X[::-1])
    close(function(torch.tensor(X), np.float64(4)), 4 * X)
    assert len(traces) == 1
    close(function(X[:5], 2.0), 2 * X[:5])
    close(function(X, 2.0, 2), 4 * X**2)
    close(function(X, 2.0, how="down"), -2 * X)
    assert function(X.astype(float), 2.0).dtype == np.float64 and function(X, 2.0).dtype == np.float32
    assert len(traces) == 5


def test_results_are_fresh_and_keep_their_containers():
    pair = collections.namedtuple("Pair", "first second")
    function = rlt.jit(
        lambda given: {"pair": pair(given["x"], [given["x"].sum(), None]), "fixed": (np.ones(2), "text")}
    )
    first = function({"x": X})
    first["fixed"][0][0] = 5
    second = function({"x": 2 * X})
    same(first["pair"].first, X)
    same(second["fixed"][0], [1, 1])
    assert not np.shares_memory(first["pair"].first, X) and second["fixed"][1] == "text"
    assert type(first["pair"].second[0]) is np.float32 and first["pair"].second[1] is None


def test_a_rebound_variable_is_noticed_also_in_a_helper_or_an_inner_jit(monkeypatch):
    offset, holder = 1.0, [rlt.jit(scaled)]
    by_name, by_item = rlt.jit(lambda x: scaled(x) + offset), rlt.jit(lambda x: holder[0](x))
    close(by_name(X), 2 * X + 1)
    close(by_item(X), 2 * X)
    offset = np.arange(3)
    close(by_name(X), 2 * X + offset)
    monkeypatch.setitem(globals(), "SCALE", 5.0)
    close(by_name(X), 5 * X + offset)
    close(by_item(X), 5 * X)


def test_the_learning_rate_is_read_at_each_call():
    variable = nn.Variable([1.0])
    optimizer = optim.SGD(variable, lr=0.5)
    step = rlt.jit(lambda: (optimizer.minimize(variable().sum()), 2 * optimizer.lr)[1])
    assert step() == 1
    optimizer.lr = 0.25
    assert step() == 0.5 and variable.value == 0.25


def test_views_are_live_however_they_are_reached():
    model, normalizer, buffer = mlp(), rlt.RunningNormalizer(3), rlt.ReplayBuffer(3, 1, 4)
    biases, rewards = model.parameters()["2.biases"].value, buffer.rewards

    def helper():
        return rewards.sum()

    def read():
        return [2 * biases, helper(), normalizer.mean + 1, buffer.observations[::2].T * 2, model(X[:2])]

    traced = rlt.jit(read)
    for row in X[:3]:
        for actual, expected in zip(traced(), read(), strict=True):
            close(actual, expected)
        biases += 1
        normalizer.update(row)
        buffer.add(row, 0.0, 3.0, row, False)


def test_effects_go_in_the_order_written():
    def run(model, target, normalizer, optimizer, x):
        seen = [model(x), target(x), normalizer.normalize(x), normalizer.mean.copy()]
        normalizer.update(x)
        seen += [normalizer.normalize(x), normalizer.denormalize(x), model.flat_gradients.copy()]
        seen.append(optimizer.clip_grad_norm(0.5))
        optimizer.step()
        seen += [model(x), target(x), model.flat_gradients.copy()]
        target.copy_from(model, 0.25)
        model.zero_grad()
        return [*seen, target(x), model.flat_gradients.copy()]

    model = mlp()
    parts = model, mlp(seed=1), rlt.RunningNormalizer(3, clip=1.5), optim.Adam(model, lr=0.01)
    twins, traced = copy.deepcopy(parts), rlt.jit(run)
    for x in X, X + 1:
        parts[0].flat_gradients[:] = twins[0].flat_gradients[:] = 1
        for actual, expected in zip(traced(*parts, x), run(*twins, x), strict=True):
            close(actual, expected, 1e-4)


def test_a_value_from_before_a_step_stays_as_it_was():
    variable = nn.Variable([1.0])
    optimizer = optim.SGD(variable, lr=1)

    @rlt.jit
    def step():
        before = variable()
        optimizer.minimize(before.sum())
        return before * 1, variable()

    same(step(), [[1], [0]])


def test_noise_is_fresh_and_is_that_of_plain_calls():
    def draw(random):
        return random.normal(1, 2, (40, 3)), random.uniform(-1, [1, 2]), random.integers(2, 9, 50), random.random()

    ours, plain, traced = rlt.Random(3), rlt.Random(3), rlt.jit(draw)
    first = traced(ours)
    for actual, expected in zip((*first, *traced(ours)), (*draw(plain), *draw(plain)), strict=True):
        close(actual, expected)
    assert first[2].dtype == np.int64 and (first[0] != traced(ours)[0]).all()


def test_numpys_own_noise_warns():
    generator = np.random.default_rng(0)
    with pytest.warns(UserWarning, match="rlt.Random"):
        rlt.jit(lambda x: x + generator.normal())(X)


def test_components_may_be_loaded_or_deleted_meanwhile():
    holder, other = [mlp()], mlp(seed=1)
    function = rlt.jit(lambda x: holder[0](x))
    function(X)
    holder[0].load_state_dict(other.state_dict())
    holder.clear()
    gc.collect()
    close(function(X), other(X))


def test_two_threads_in_one_function_take_turns():
    models = mlp(), mlp()
    shared, alone = (fitting(model, optim.Adam(model)) for model in models)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda _: shared(X), range(40)))
        for factor, result in enumerate(pool.map(lambda factor: doubled(X * factor), range(40))):
            same(result, 2 * (X * factor))
    alone.repeat(40, X)
    same(values(models[0]), values(models[1]))


def test_another_thread_uses_components_as_ever_while_one_traces():
    model = mlp()

    @rlt.jit
    def function(x):
        with ThreadPoolExecutor(1) as pool:
            return x[:, :1] + pool.submit(model, X).result()

    close(function(X), X[:, :1] + model(X))


def test_any_number_of_threads_gives_the_same_bits():
    results, before = [], rlt.get_num_threads()
    for threads in 1, 2, 5:
        model = mlp()
        rlt.set_num_threads(threads)
        fitting(model, optim.Adam(model)).repeat(3, np.tile(X, (9, 1)))
        rlt.set_num_threads(before)
        results.append(values(model))
    same(results[0], results[1])
    same(results[0], results[2])


def test_ctrl_c_stops_a_repeat_between_two_calls(ctrl_c):
    model = mlp()
    first, second = optim.Adam(model), optim.Adam(model)
    step = rlt.jit(lambda: [each.minimize((model(X) ** 2).mean()) for each in (first, second)])
    step()
    with pytest.raises(KeyboardInterrupt):
        ctrl_c()
        step.repeat(10**10)
    assert first.age == second.age > 1


def test_tracing_at_every_call_warns_once_and_keeps_few_traces():
    function = rlt.jit(lambda x, step: x * step)
    with pytest.warns(UserWarning, match="argument 'step'") as caught:
        for step in range(3 * MOST_TRACES):
            close(function(X, step), X * step)
    assert len(caught) == 1 and len(function._traces) == MOST_TRACES


def test_a_method_is_traced_for_each_instance_and_a_function_pickles():
    class Scaler:
        def __init__(self, factor):
            self.factor = factor

        @rlt.jit
        def apply(self, x):
            return self.factor * x

    close([Scaler(2).apply(X), Scaler(3).apply(X)], [2 * X, 3 * X])
    assert copy.deepcopy(doubled) is doubled
    close(pickle.loads(pickle.dumps(rlt.jit(np.tanh)))(X), np.tanh(X))


def test_explain_lists_the_program_and_runs_nothing():
    model = mlp()
    optimizer = optim.Adam(model)
    text = fitting(model, optimizer).explain(X)
    assert text.count("for 600 rows") == 1 and "dense(argument0, layer0.weights[64, 3]" in text
    assert "; activation=relu, bfloat16=False)" in text and "step(optimizer=Optimizer)" in text
    assert optimizer.age == 0


def test_explain_shows_the_attributes_of_effects_and_shortens_long_lists():
    buffer, random = rlt.ReplayBuffer(30, 1, 10), rlt.Random(0)
    text = rlt.jit(lambda: (buffer.sample(4, n_step=3).observations[:, 2:22], random.normal(size=(5, 2)))).explain()
    assert "batch_size=4, buffer=ReplayBuffer" in text and "n_step=3" in text
    assert "draw_normal(dtype=float32, generator=Generator, rows=5, width=2)" in text
    assert "; columns=[2, 3, 4, ... 20 in all])" in text
