"""Embeddings and `rlt.attention`. The layers on tokens are among the models of architectures.py too."""

import itertools
import math
import pickle

import numpy as np
import pytest

import rltools_py as rlt
from architectures import inputs_for, model_of
from helpers import close, gradients, python, same
from optional import onnxruntime, torch
from rltools_py import nn

tn = torch.nn


def test_an_embedding_is_torchs_and_goes_everywhere(random, tmp_path):
    layers = nn.Group("table", nn.Embedding(11, 5)), nn.Flatten(), nn.Dense(2)
    model, tokens = nn.Sequential((2, 3), *layers, seed=0), random.integers(11, size=(300, 2, 3))
    twin = tn.Sequential(tn.Embedding(11, 5), tn.Flatten(), tn.Linear(30, 2))
    for theirs, ours in zip(twin.parameters(), model.parameters().values(), strict=True):
        theirs.data.copy_(torch.tensor(ours.value))
    expected = twin(torch.tensor(tokens))
    close(model.forward(tokens), expected.detach())
    expected.backward(expected.detach()), model.backward(expected.detach())
    close(gradients(model), np.concatenate([p.grad.ravel() for p in twin.parameters()]), 1e-3)
    assert model.parameters()["0.weights"].groups == ("table",)
    rlt.save(tmp_path / "file", model=model), model.export_onnx(tmp_path / "onnx")
    results = [
        rlt.jit(model)(tokens),
        model(tokens.astype("uint8")),
        rlt.load(tmp_path / "file")["model"](tokens),
        nn.from_torch(twin, (2, 3))(tokens),
        nn.from_torch(model.to_torch())(tokens),
        model.to_torch()(torch.tensor(tokens).float()).detach(),
        onnxruntime.InferenceSession(tmp_path / "onnx").run(None, {"input": tokens.astype("float32")})[0],
    ]
    for result in results:
        close(result, expected.detach())


@pytest.mark.parametrize("token", [-1, 7, 0.5, np.nan, np.inf, 2**40])
def test_a_token_out_of_range_is_an_error(token):
    model = nn.Sequential(2, nn.Embedding(7, 3))
    for call in (model, model.forward, rlt.jit(model)):
        with pytest.raises(ValueError, match="Embedding, got a token out of range, expected integers from 0 to 6"):
            call(np.array([[0, token]]))
    same(model([6, 0]), model.parameters()["0.weights"].value[[6, 0]])


@pytest.mark.parametrize("width", [2, 64])
def test_an_embeddings_backward_pass_touches_only_the_rows_that_were_used(width, random):
    """Adding 0 would turn -0 into 0."""
    model, tokens = nn.Sequential(2, nn.Embedding(50_000, width)), random.integers(50_000, size=(600, 2))
    table, counts = model.parameters()["0.weights"].grad, np.bincount(tokens.ravel(), minlength=50_000)
    for backward in (
        lambda: model.backward(np.ones_like(model.forward(tokens))),
        lambda: rlt.jit(lambda tokens: rlt.backward(model(tokens).sum(), model))(tokens),
    ):
        table[...] = -0.0
        backward()
        same(table[:, 1], counts), same(np.signbit(table[:, 1]), counts == 0)


def plain_attention(q, k, v, is_seen):
    rows = []
    for query, seen in zip(q, is_seen, strict=True):
        scores = [sum(a * b for a, b in zip(query, key, strict=True)) / math.sqrt(len(query)) for key in k]
        weights = [math.exp(score) * flag for score, flag in zip(scores, seen, strict=True)]
        rows.append(
            [
                sum(w * each for w, each in zip(weights, column, strict=True)) / (sum(weights) or 1)
                for column in zip(*v, strict=True)
            ]
        )
    return rows


def test_attention_matches_plain_python_and_a_fully_masked_row_is_zero(random):
    (q, k, v), mask = (random.normal(size=shape) for shape in ((4, 3), (6, 3), (6, 2))), random.random((4, 6)) < 0.6
    mask[2] = False
    result = rlt.attention(q, k, v, mask=mask)
    close(result, plain_attention(q.tolist(), k.tolist(), v.tolist(), mask.tolist()), 1e-12), same(result[2], [0, 0])
    slopes = rlt.jit(lambda *given: rlt.grad(np.sin(rlt.attention(*given, mask=mask)).sum(), given))(q, k, v)
    assert all(np.isfinite(each).all() for each in slopes) and not slopes[0][2].any()
    same(rlt.attention(q, k, 1e300 * np.eye(6), mask=mask) != 0, mask)
    assert np.isnan(rlt.attention(q * np.nan, k, v)).all()


SHAPES = [
    ((), 1, 1, 1, 1),
    ((3,), 5, 9, 4, 7),
    ((2, 3), 70, 131, 17, 3),
    ((300, 2), 9, 4, 8, 8),
    ((2, 1, 3), 129, 64, 16, 33),
]


@pytest.mark.parametrize("masking", ["none", "causal", "bools", "keys", "shared floats", "each head's floats"])
@pytest.mark.parametrize(("leading", "queries", "keys", "depth", "width"), SHAPES)
def test_attention_and_its_gradients_are_torchs(leading, queries, keys, depth, width, masking, random):
    given = [random.normal(size=(*leading, *shape)) for shape in ((queries, depth), (keys, depth), (keys, width))]
    flags = {
        "bools": random.random((*leading, queries, keys)) < 0.7,
        "keys": random.random((*leading[:1], *[1] * len(leading[1:]), 1, keys)) < 0.7,
    }.get(masking)
    if "floats" in masking:
        given.append(random.normal(size=(*(leading[-1:] if "head" in masking else ()), queries, keys)))
    tensors, causal = [torch.tensor(each, requires_grad=True) for each in given], masking == "causal"
    mask = torch.tensor(flags) if flags is not None else (*tensors, None)[3]
    expected = tn.functional.scaled_dot_product_attention(*tensors[:3], mask, is_causal=causal)
    expected.sin().sum().backward()

    def attend(*arrays):
        return rlt.attention(*arrays[:3], mask=(*arrays, flags)[3], causal=causal)

    close(attend(*given), expected.detach(), 1e-10)
    close(attend(*(each.astype("float32") for each in given)), expected.detach(), 1e-4)
    slopes = rlt.jit(lambda *arrays: rlt.grad(np.sin(attend(*arrays)).sum(), arrays))(*given)
    for ours, theirs in zip(slopes, tensors, strict=True):
        close(ours, theirs.grad, 1e-9)


def test_attention_broadcasts_and_names_what_does_not_fit(random):
    q, k, v = random.normal(size=(4, 2, 5, 3)), random.normal(size=(4, 1, 6, 3)), random.normal(size=(6, 2))
    close(rlt.attention(q, k, v), rlt.softmax(q @ k.mT / 3**0.5) @ v, 1e-12)
    assert rlt.attention(q[:0], k[:0], v).shape == (0, 2, 5, 2)
    for arguments, options, message in [
        ((q, k, v[:5]), {}, "expected .*keys"),
        ((q[0, 0, 0], k, v), {}, "shapes"),
        ((q, k[:3], v), {}, "do not broadcast"),
        ((q, k, v), {"mask": np.ones((6, 5), bool)}, "mask has shape"),
        ((q, k, v), {"mask": np.ones((5, 6), int)}, "mask holds integers"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            rlt.attention(*arguments, **options)


@pytest.mark.unsanitized
def test_attention_on_long_sequences_keeps_no_batch_of_scores():
    """All scores of this batch would be 540 MB."""
    code = """
        import resource, numpy as np, rltools_py as rlt
        from rltools_py import nn, optim
        rlt.set_num_threads(1)
        model, x = nn.Sequential((1024, 16), nn.Attention(4)), np.ones((32, 1024, 16), "float32")
        optimizer, before = optim.Adam(model), resource.getrusage(0).ru_maxrss
        rlt.jit(lambda x: optimizer.minimize(model(x).mean()))(x)
        print(resource.getrusage(0).ru_maxrss - before)
    """
    assert int(python(code).stdout) < 20_000


def test_torchs_own_transformer_is_read():
    layer = tn.TransformerEncoderLayer(8, 2, 16, 0.0, batch_first=True, norm_first=True)
    module = tn.Sequential(tn.Embedding(9, 8), tn.TransformerEncoder(layer, 2, tn.LayerNorm(8), False), tn.Linear(8, 3))
    tokens = torch.randint(9, (4, 5))
    close(nn.from_torch(module, 5)(tokens), module(tokens).detach())
    with pytest.raises(ValueError, match="dropout"):
        nn.from_torch(tn.TransformerEncoderLayer(8, 2, batch_first=True, norm_first=True), (5, 8))


@pytest.mark.parametrize("name", ["decoder", "signals", "tokens", "transformer"])
def test_bfloat16_rounds_their_products(name, random):
    fine, x = model_of(name, random, "float32"), inputs_for(name, random)
    coarse = nn.Sequential(fine.input_dim, *fine._layers, precision="bfloat16")
    coarse.copy_from(fine)
    for model in fine, coarse:
        model.backward(np.cos(model.forward(x)))
    for measure in (lambda model: model(x), gradients):
        assert 0 < np.linalg.norm(measure(coarse) - measure(fine)) < 0.1 * np.linalg.norm(measure(fine))


@pytest.mark.parametrize(
    ("shape", "layer", "message"),
    [
        (8, nn.Attention(2), r"\(tokens, width\)"),
        ((3, 8), nn.TransformerBlock(3, 4), "multiple of its 3 heads"),
        ((3, 8, 8), nn.Conv1d(3, 2), r"\(channels, length\)"),
        (8, nn.ConvTranspose2d(3, 2), "make an image of a row"),
        ((1, 1, 1), nn.ConvTranspose2d(3, 2, 1, 1), "nothing is left"),
    ],
)
def test_a_shape_that_does_not_fit_is_named(shape, layer, message):
    with pytest.raises(ValueError, match=message):
        nn.Sequential(shape, layer)


def test_wrong_settings_and_formats_are_refused(tmp_path):
    for make in (lambda: nn.MaxPool2d(3, 1, 2), lambda: nn.LayerNorm(0), lambda: nn.Embedding(2**24 + 1, 1)):
        with pytest.raises(ValueError, match="expected"):
            make()
    for shape, layer in ((3, 4), nn.Dense(2)), ((1, 4, 4), nn.MaxPool2d(2, 2, 1)), ((3, 4), nn.Attention(1)):
        with pytest.raises(ValueError, match="export_onnx"):
            nn.Sequential(shape, layer).save_rl_tools(tmp_path / "file")


def test_a_pickled_layer_from_before_pools_had_padding_opens():
    old = b"crltools_py.nn._layers.windows\nMaxPool2d\n)\x81}(Vkernel\n(I2\nI2\ntVstride\n(I2\nI2\ntub."
    assert pickle.loads(old) == nn.MaxPool2d(2)


@pytest.mark.parametrize(("kernel", "stride", "padding"), [*itertools.product([1, 2, 5], [1, 2, 3], [0, 1, 3])])
def test_every_window_has_torchs_second_gradient(kernel, stride, padding, random):
    layers = nn.Conv2d(4, kernel, stride, padding, "tanh"), nn.ConvTranspose2d(2, kernel, stride, padding, "tanh")
    model, x = nn.Sequential((3, 8, 9), *layers, nn.LayerNorm(-1), dtype="float64"), random.normal(size=(3, 3, 8, 9))
    twin, given = pickle.loads(pickle.dumps(model)), torch.tensor(x, requires_grad=True)
    torch.autograd.grad(twin.to_torch()(given).sin().sum(), given, create_graph=True)[0].square().sum().backward()
    rlt.jit(lambda x: rlt.backward(np.square(rlt.grad(np.sin(model(x)).sum(), x)).sum(), model))(x)
    close(gradients(model), gradients(twin), 1e-7)
