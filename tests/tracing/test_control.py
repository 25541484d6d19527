"""Loops and branches: against plain Python, with their effects, their errors and Ctrl-C."""

import copy
import time

import numpy as np
import pytest

import rltools_py as rlt
from helpers import close, same
from rltools_py import envs, nn, optim


def leaves(tree):
    if isinstance(tree, dict):
        return [leaf for key in sorted(tree) for leaf in leaves(tree[key])]
    return [leaf for item in tree for leaf in leaves(item)] if isinstance(tree, tuple | list) else [tree]


def agree(function, *arguments, expected):
    for result in (function(*arguments), rlt.jit(function)(*arguments)):
        for actual, wanted in zip(leaves(result), leaves(expected), strict=True):
            if wanted is None:
                assert actual is None
                continue
            assert np.shape(actual) == np.shape(wanted) and np.asarray(actual).dtype == np.asarray(wanted).dtype
            close(np.asarray(actual, float), np.asarray(wanted, float), 1e-12)


@pytest.mark.parametrize("reverse", [False, True])
def test_scan_on_trees(random, reverse):
    xs = {"a": random.normal(size=(7, 2, 3)), "n": np.arange(7), "flag": np.arange(7) % 3 == 0}

    def function(xs, gain):
        def body(carry, x):
            total = np.where(x["flag"], 0, gain * carry["total"]) + x["a"]
            return {"count": carry["count"] + x["n"], "total": total}, (total.sum(0), carry["count"], None)

        return rlt.scan(body, {"total": np.zeros((2, 3)), "count": 0}, xs, reverse=reverse)

    total, count, sums, counts = np.zeros((2, 3)), 0, np.zeros((7, 3)), np.zeros(7, int)
    for t in range(6, -1, -1) if reverse else range(7):
        total = (0 if xs["flag"][t] else 0.9 * total) + xs["a"][t]
        sums[t], counts[t], count = total.sum(0), count, count + t
    agree(function, xs, 0.9, expected=({"total": total, "count": count}, (sums, counts, None)))


def test_scan_by_length_nested_and_empty():
    def function(x):
        def outer(carry, _):
            return rlt.scan(lambda c, _: (c + x, None), carry, length=3)[0], carry

        return rlt.scan(outer, 0, length=4), rlt.scan(outer, x, length=0)

    agree(function, np.array(0.5), expected=((6.0, np.array([0, 1.5, 3, 4.5])), (0.5, None)))


@pytest.mark.parametrize("dtype", ["uint8", "int16", "uint64", "bool"])
def test_carries_and_slices_keep_their_dtype(dtype):
    xs = np.array([[1, 200], [0, 100], [1, 7]]).astype(dtype)
    agree(lambda xs: rlt.scan(lambda c, x: (c ^ x, x), xs[0], xs), xs, expected=(xs[1] ^ xs[2], xs))


def test_while_loop_and_cond():
    def collatz(n):
        def body(state):
            n, steps = state
            return rlt.cond(n % 2 == 0, lambda n: n // 2, lambda n: 3 * n + 1, n), steps + 1

        return rlt.while_loop(lambda state: state[0] != 1, body, (n[()], 0))[1]

    for start, steps in {1: 0, 6: 8, 27: 111}.items():
        agree(collatz, np.array(start), expected=steps)


def test_python_numbers_take_on_the_type_that_they_meet():
    def function(x):
        total = rlt.scan(lambda c, x: (c + x, None), 0, x)[0]
        return total, rlt.cond(total > 0, lambda: 0, lambda: total), rlt.cond(total > 0, lambda: total, lambda: 1)

    assert rlt.jit(function)(np.array([1.5, -4.0])) == (-2.5, -2.5, 1.0)
    assert rlt.jit(function)(np.array([1.5, 4.0])) == (5.5, 0.0, 5.5)


def test_a_body_writes_to_arrays_from_outside(random):
    def function(indices, x):
        counts, before = rlt.array(np.zeros(4, int)), x.copy()
        part = counts[1:]

        def bump(index):
            counts[index] += 1

        def body(_, index):
            rlt.cond(index != 2, bump, lambda _: None, index)
            part[-1] += 10
            return None, counts.sum()

        def overwrite(carry, _):
            carry[0] += 1
            return carry, carry

        return rlt.scan(body, None, indices)[1], counts, part, rlt.scan(overwrite, before, length=2)[1], before

    counts, x = np.array([1, 2, 0, 40]), np.zeros(1)
    expected = np.array([11, 22, 32, 43]), counts, counts[1:], np.array([[1.0], [2.0]]), x
    agree(function, np.array([1, 0, 2, 1]), x, expected=expected)


def searched(rewards, simulations, loop):
    """UCT on a binary tree of depth 4, whose nodes are made as they are reached."""
    tree = {
        "children": rlt.array(np.full((simulations + 1, 2), -1)),
        "parents": rlt.array(np.full(simulations + 1, -1)),
        "places": rlt.array(np.ones(simulations + 1, int)),
        "visits": rlt.array(np.zeros(simulations + 1)),
        "values": rlt.array(np.zeros(simulations + 1)),
    }

    def simulate(state):
        tree, new = state

        def choice(node):
            children = tree["children"][node]
            visits = np.maximum(tree["visits"][children], 1)
            scores = tree["values"][children] / visits + np.sqrt(np.log(tree["visits"][node] + 1) / visits)
            return np.where(children < 0, np.inf, scores).argmax()

        def goes_on(node):
            return (tree["children"][node, choice(node)] >= 0) & (tree["places"][node] < 8)

        parent = loop(goes_on, lambda node: tree["children"][node, choice(node)], np.int64(0))
        action = choice(parent)
        tree["children"][parent, action], tree["parents"][new] = new, parent
        tree["places"][new] = 2 * tree["places"][parent] + action

        def back_up(node):
            tree["visits"][node] += 1
            tree["values"][node] += rewards[tree["places"][new]]
            return tree["parents"][node]

        loop(lambda node: node >= 0, back_up, new)
        return tree, new + 1

    return loop(lambda state: state[1] <= simulations, simulate, (tree, np.int64(1)))[0]


def test_a_search_tree_matches_plain_numpy(random):
    def python_loop(condition, body, carry):
        while condition(carry):
            carry = body(carry)
        return carry

    rewards = random.normal(size=32)
    expected = searched(rewards, 60, python_loop)
    assert expected["visits"][0] == 60 and expected["places"].max() >= 16
    agree(lambda rewards: searched(rewards, 60, rlt.while_loop), rewards, expected=expected)


def regression():
    model = nn.MLP(3, [8], 1, seed=0)
    optimizer = optim.Adam(model, 1e-2)

    @rlt.jit
    def update(batch, lr=None):
        if lr is not None:
            optimizer.lr = lr
        loss = ((model(batch["x"])[:, 0] - batch["y"]) ** 2).mean()
        optimizer.minimize(loss)
        return loss

    return model, optimizer, update


def batch_of(random, rows):
    return {"x": random.normal(size=(rows, 3)).astype(np.float32), "y": random.normal(size=rows).astype(np.float32)}


def test_map_gives_the_bits_of_single_calls(random):
    batches, rates = [batch_of(random, rows) for rows in (5, 5, 5, 2, 5)], [0.1 / 3, 0.01 / 7]
    (single, _, call), (_, _, outside), (traced, _, inside) = (regression() for _ in range(3))
    losses = np.array([call(batch) for batch in batches])
    same(outside.map(batches), losses)
    same(rlt.jit(lambda batches: inside.map(batches))(batches), losses)
    scheduled = rlt.jit(lambda lr, batch: inside(batch, lr))
    same(
        rlt.jit(lambda batch: scheduled.map(rates, batch))(batches[0]), np.array([call(batches[0], lr) for lr in rates])
    )
    same(traced(batches[0]["x"]), single(batches[0]["x"]))
    assert outside.map([]) is None and rlt.jit(lambda: inside.map([]))() is None
    square = rlt.jit(lambda i: i * i)
    same(rlt.jit(lambda: square.map(range(4)))(), np.array([0, 1, 4, 9]))


def test_repeat_is_traced_once_whatever_the_count(random):
    (_, _, plain), (_, optimizer, update), batch = regression(), regression(), batch_of(random, 4)
    assert rlt.jit(lambda batch: update.repeat(1000, batch))(batch) == plain.repeat(1000, batch)
    assert optimizer.age == 1000
    short, long = (rlt.jit(lambda batch, n=n: update.repeat(n, batch)).explain(batch) for n in (10, 10**9))
    assert long.replace(str(10**9), "10") == short and "step(" in short


def test_a_repeated_function_that_keeps_its_values_is_traced_for_each_call():
    def function(x):
        seen = [x]
        rlt.jit(lambda: seen.append(2 * seen[-1])).repeat(3)
        return np.stack(seen)

    same(rlt.jit(function)(np.ones(1)), np.array([[1.0], [2], [4], [8]]))


def test_only_the_chosen_branch_has_its_effects(random):
    (model, _, update), batch = regression(), batch_of(random, 4)
    target, steps = copy.deepcopy(model), rlt.State(0)

    @rlt.jit
    def step():
        update(batch)
        steps.assign(steps.value + 1)
        rlt.cond(steps.value % 3 == 0, lambda: target.copy_from(model), lambda: None)
        return np.abs(target(batch["x"]) - model(batch["x"])).max()

    assert [step() == 0 for _ in range(6)] == [False, False, True] * 2


def test_ctrl_c_stops_an_endless_loop(random, ctrl_c):
    (_, optimizer, update), batch, turns = regression(), batch_of(random, 4), rlt.State(0)

    def body(carry):
        update(batch)
        turns.assign(turns.value + 1)
        return carry

    for endless in (body, lambda carry: carry):
        function = rlt.jit(lambda endless=endless: rlt.while_loop(lambda carry: carry, endless, True))
        function.explain()
        ctrl_c()
        start = time.process_time()
        with pytest.raises(KeyboardInterrupt):
            function()
        assert time.process_time() - start < 0.2  # the signal comes after 0.1 s
    assert optimizer.age == turns.value > 0 and np.isfinite(update(batch))


def test_the_effects_before_an_error_stay():
    total, table = rlt.State(0.0), np.arange(4.0)

    @rlt.jit
    def function(indices):
        rlt.scan(lambda _, i: (None, total.assign(total.value + rlt.array(table)[i])), None, indices)

    with pytest.raises(IndexError):
        function(np.array([1, 2, 9, 3]))
    assert total.value == 3
    function(np.array([3, 3, 3, 3]))
    assert total.value == 15


def escaping(x):
    kept = []
    rlt.scan(lambda c, _: (c, kept.append(2 * c)), x, length=2)
    return kept.pop() + 1


@pytest.mark.parametrize("wrap", [rlt.jit, lambda function: function])
@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (
            lambda x: rlt.scan(lambda c, _: ({"h": c["h"][:2]}, None), {"h": x}, length=2),
            TypeError,
            r"carry\['h'\].*\(3,\).*\(2,\)",
        ),
        (
            lambda x: rlt.while_loop(lambda c: c[0].sum() < 9, lambda c: (c[0] + 1.0,), (x.astype(int),)),
            TypeError,
            r"carry\[0\].*int64.*floats",
        ),
        (lambda x: rlt.scan(lambda c, _: ((c, c), None), x, length=2), TypeError, "structure"),
        (lambda x: rlt.scan(lambda c, _: c, x, length=2), TypeError, "a pair"),
        (lambda x: rlt.scan(lambda c, _: (c, None), x), ValueError, "xs or a length"),
        (lambda x: rlt.scan(lambda c, _: (c, None), x, (x, x[1:])), ValueError, r"3 for xs\[0\], 2 for xs\[1\]"),
        (lambda x: rlt.scan(lambda c, _: (c, None), x, [1, 2]), ValueError, "scalar"),
        (lambda x: rlt.scan(3, x, x), TypeError, "a function"),
        (lambda x: rlt.cond(x > 0, abs, abs, x), TypeError, "one bool"),
        (lambda x: rlt.while_loop(lambda c: c.sum(), abs, x), TypeError, "one bool"),
        (lambda x: rlt.jit(lambda row: row).map([x, x[1:]]), TypeError, "output changes"),
    ],
)
def test_errors(wrap, function, error, message):
    with pytest.raises(error, match=message):
        wrap(function)(np.ones(3))


def test_errors_of_a_trace():
    x = np.ones(3)
    with pytest.raises(TypeError, match=r"cond: result changes .*\(3,\).*\(\)"):
        rlt.jit(lambda x: rlt.cond(x[0] > 0, lambda: x, x.sum))(x)
    with pytest.raises(ValueError, match=r"inside a loop or a branch.*kept\.pop"):
        rlt.jit(escaping)(x)
    with pytest.raises(MemoryError):
        rlt.jit(lambda x: rlt.scan(lambda c, _: (c, c), x, length=10**11))(x)


def test_an_environment_takes_scan_and_refuses_the_others():
    def make(change):
        def step(states, actions, random):
            return change(states), states[:, 0], states[:, 0] > 1e9

        return envs.Functional(lambda random, count: np.ones((count, 1)), step, 2, 3)

    env = make(lambda states: rlt.scan(lambda c, _: (2 * c, None), states, length=3)[0])
    env.reset()
    same(env.step(np.zeros(3))[0], np.full((3, 1), 8, np.float32))
    with pytest.raises(TypeError, match=r"np\.where"):
        make(lambda states: states + rlt.while_loop(lambda c: c < 9, lambda c: c + 1, 0))
