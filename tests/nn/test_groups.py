import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import TorchTwin, close, fill_gradients, gradients, mlp, same, values
from optional import torch
from reference import optimizers
from rltools_py import nn, optim, templates

ODD = 'a "name" */ >; \\ #include\n\0 é'


def grouped(outer="encoder", inner="inner"):
    encoder = nn.Group(outer, nn.Dense(5, "tanh"), nn.Group(inner, nn.Dense(4, "tanh")))
    return nn.Sequential(3, encoder, nn.Dense(2, "tanh"), dtype="float64", seed=0)


def test_membership_follows_rl_tools():
    one, default = nn.Dense(2), nn.Group("default", nn.Dense(2))
    model = nn.Sequential(2, nn.Group(ODD, one, nn.Group("", default), nn.Group(ODD, one)), default, nn.Group(ODD, one))
    policy = nn.GaussianPolicy(model, log_std_group="noise")
    found = {name: p.groups for name, p in policy.parameters().items() if "biases" not in name}
    expected = [(ODD,), (ODD, ""), (ODD,), ("default",), (ODD,), ("noise",)]
    assert found == dict(zip([*(f"{i}.weights" for i in range(5)), "log_std"], expected, strict=True))


def test_groups_change_neither_the_numbers_nor_copying():
    model, plain = grouped(), nn.MLP(3, [5, 4], 2, "tanh", output_activation="tanh", dtype="float64", seed=1)
    plain.copy_from(model)
    same(plain(np.eye(3)), model(np.eye(3)))
    assert repr(model).splitlines() == [
        "Sequential(3 -> 2, float64, 54 parameters)",
        "  0: Dense(3 -> 5, tanh)  in 'encoder'",
        "  1: Dense(5 -> 4, tanh)  in 'encoder', 'inner'",
        "  2: Dense(4 -> 2, tanh)",
    ]


@pytest.mark.unsanitized
@pytest.mark.parametrize("name", ["Adam", "Lamb", "SGD"])
def test_run_time_selections_match_rl_tools_compile_time_ones(name, random):
    model, x, d_output = grouped(), random.normal(size=(6, 3)), random.normal(size=(6, 2))
    settings, decays = {"lr": 0.1, "eps": 1e-8, "bias_lr_factor": 2}, {"input": 0.02, "normal": 0.04}
    optimizer = {
        "Adam": optim.Adam(model, weight_decay={"input": 0.1, "normal": 0.2}, **settings),
        "Lamb": optim.Lamb(model, weight_decay=decays, **settings),
        "SGD": optim.SGD(model, 0.1, 0.9),
    }[name]
    their_settings = {} if name == "SGD" else settings | {"weight_decay": decays, "eps_sqrt": 0}
    theirs = templates.Model(model, 6, name.lower(), **their_settings)
    encoder, inner = nn.Only("encoder"), nn.Only("inner")
    selections = [
        (None, {}),
        (None, {"update": encoder & nn.Category("weights")}),
        (encoder, {"freeze": encoder}),
        (inner, {"freeze": nn.Only("default") | nn.Role("input")}),
        (~inner, {"freeze": nn.All()}),
        (None, {"freeze": nn.Only()}),
    ]
    for skip, selection in selections[: None if name == "Adam" else 2]:  # each is compiled
        close(model.forward(x), theirs.forward(x), 1e-10)
        model.backward(d_output, skip=skip)
        theirs.backward(x, d_output, skip)
        optimizer.step(**selection)
        theirs.step(**selection)
    close(values(model), values(theirs), 1e-10)
    close(gradients(model), gradients(theirs), 1e-10)


LEAVES = [("All",), ("Only",), ("Only", "encoder"), ("Only", "inner", "noise"), ("Only", "default")]
LEAVES += [("Role", role) for role in ("input", "normal", "output")]
LEAVES += [("Category", category) for category in ("weights", "biases", "log_std")]
EXPRESSIONS = st.recursive(
    st.sampled_from(LEAVES),
    lambda inner: st.tuples(st.just("not"), inner) | st.tuples(st.sampled_from(["or", "and"]), inner, inner),
    max_leaves=4,
)


def selector(expression):
    operator, *operands = expression
    if operator == "not":
        return ~selector(operands[0])
    if operator in ("or", "and"):
        return getattr(selector(operands[0]), f"__{operator}__")(selector(operands[1]))
    return getattr(nn, operator)(*operands)


@given(st.sampled_from(["Adam", "Lamb", "SGD"]), st.lists(st.tuples(EXPRESSIONS, st.booleans()), max_size=5))
def test_optimizers_and_selectors_follow_the_reference_and_frozen_means_untouched(name, steps):
    random, policy = np.random.default_rng(0), nn.GaussianPolicy(grouped(), log_std_group="noise")
    options = {"momentum": 0.8} if name == "SGD" else {"eps": 1e-6}
    optimizer, parameters = getattr(optim, name)(policy, 0.1, weight_decay=0.3, **options), policy.parameters()
    references = {
        key: getattr(optimizers, name)(p.value.size, 0.1, weight_decay=0.3 * (p.category == "weights"), **options)
        for key, p in parameters.items()
    }
    for age, (expression, freezes) in enumerate([(("All",), False), *steps], 1):
        fill_gradients(policy, random)
        before = {key: np.stack([p.value, *optimizer.moments()[key]]) for key, p in parameters.items()}
        optimizer.step(**{"freeze" if freezes else "update": selector(expression)})
        assert optimizer.age == age
        for key, p in parameters.items():
            if optimizers.selects(expression, p.groups, p.role, p.category) == freezes:
                same(np.stack([p.value, *optimizer.moments()[key]]), before[key])
            else:
                expected = references[key].step(before[key][0].ravel().tolist(), p.grad.ravel().tolist(), age)
                close(p.value.ravel(), expected, 1e-11)
                close(optimizer.moments()[key][0].ravel(), references[key].first, 1e-11)


def test_sgd_steps_as_torchs(random):
    model = mlp()
    twin, ours = TorchTwin(model), optim.SGD(model, 0.1, 0.9, 0.2)
    groups = [{"params": twin.tensors[::2], "weight_decay": 0.2}, {"params": twin.tensors[1::2]}]
    theirs = torch.optim.SGD(groups, 0.1, 0.9)
    for _ in range(4):
        fill_gradients(model, random)
        for tensor, parameter in zip(twin.tensors, model.parameters().values(), strict=True):
            tensor.grad = torch.tensor(parameter.grad).double()
        ours.step()
        theirs.step()
    close(values(model), twin.values())


def test_lamb_moves_weights_that_start_at_zero():
    variable = nn.Variable([0, 0])
    variable.grad = [1, -1]
    optim.Lamb(variable, 0.5).step()
    close(variable.value, [-0.5, 0.5])


def test_two_optimizers_keep_their_own_clocks():
    model, encoder = grouped(), nn.Only("encoder")
    shared, own, weight = optim.Adam(model, 0.01), optim.Adam(model, 0.01), model.parameters()["0.weights"]
    weight.grad[...] = 1
    for _ in range(2000):
        shared.step(freeze=encoder)
    for optimizer, size in ((own, 0.01), (shared, 0.0294)):
        before = weight.value.copy()
        optimizer.step(update=encoder)
        close(before - weight.value, np.full((5, 3), size), 1e-4)


def test_only_selected_gradients_are_checked_and_clipped():
    model = grouped()
    optimizer, parameters = optim.Adam(model), model.parameters()
    parameters["0.biases"].grad[0], parameters["2.biases"].grad[:] = np.nan, [3, 4]
    assert optimizer.clip_grad_norm(1, nn.Role("output")) == 5
    close(parameters["2.biases"].grad, [0.6, 0.8])
    optimizer.step(freeze=lambda parameter: parameter.value.shape == (5,))
    with pytest.raises(ValueError, match=r"'0\.biases' holds nan"):
        optimizer.step(freeze=nn.Only("inner"))
    assert optimizer.age == 1 and np.isfinite(values(model)).all()


def test_a_predicate_is_asked_afresh():
    model, frozen = grouped(), {"weights", "biases"}
    optimizer, where, before = optim.SGD(model, 1), nn.Where(lambda p: p.category in frozen) & nn.All(), values(model)
    model.parameters()["2.biases"].grad[:] = 1
    optimizer.step(freeze=where)
    same(values(model), before)
    frozen.clear()
    optimizer.step(freeze=where)
    close(values(model)[-2:], before[-2:] - 1)


def test_a_policy_skips_its_log_std_as_a_layer():
    policy = nn.GaussianPolicy(grouped(), log_std_group="noise")
    policy.forward(np.ones((2, 3)), np.ones((2, 2)))
    policy.backward([1, 1], skip=nn.Only("noise", "inner"))
    assert [bool(p.grad.any()) for p in policy.parameters().values()] == [1, 1, 0, 0, 1, 1, 0]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda m: optim.Adam(m).step(freeze=~nn.Only("head")),
            ValueError,
            r"'head'.*\['default', 'encoder', 'inner'\]",
        ),
        (lambda m: optim.Adam(m).step(freeze=nn.All(), update=nn.All()), ValueError, "both"),
        (lambda m: optim.Adam(m).step(freeze="encoder"), TypeError, "freeze is 'encoder'"),
        (lambda m: optim.Adam(m).step(freeze=nn.All), TypeError, "freeze is"),
        (lambda m: optim.Adam(m, weight_decay={"hidden": 1}), ValueError, "'hidden'"),
        (lambda m: m.backward([0, 0], skip=nn.All() & nn.Role("input")), ValueError, "whole layers"),
        (lambda m: m.backward([0, 0], skip=lambda p: p.value.ndim == 1), ValueError, "whole layers"),
        (lambda m: nn.All() or nn.All(), TypeError, "combine"),
        (lambda m: nn.Role("hidden"), ValueError, "expected one of"),
        (lambda m: nn.Group(3, nn.Dense(1)), TypeError, "name is 3"),
        (lambda m: nn.Group("empty"), ValueError, "number of layers is 0"),
    ],
)
def test_bad_selections_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call(grouped())
