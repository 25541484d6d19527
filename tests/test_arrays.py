"""What goes in and comes out of every component."""

import gc

import numpy as np
import pytest

import rltools_py as rlt
from helpers import mlp, python, same
from optional import torch
from rltools_py import envs, nn, optim

ROWS = np.array([[1, 0, 3], [4, 5, 2]], "float32")


class OnlyDLPack:
    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


FORMS = {
    "list": ROWS.tolist(),
    "tuple of arrays": tuple(ROWS),
    "fortran": np.asfortranarray(ROWS),
    "reversed": ROWS[::-1, ::-1].copy()[::-1, ::-1],
    "big-endian": ROWS.astype(">f4"),
    "unaligned and read-only": np.frombuffer(b"\0" + ROWS.tobytes(), "float32", offset=1).reshape(2, 3),
    **{name: ROWS.astype(name) for name in ("float16", "float64", "longdouble", "uint8", "int64")},
    "torch": torch.tensor(ROWS),
    "torch with a gradient": torch.tensor(ROWS.T.copy(), requires_grad=True).T,
    "torch bfloat16": torch.tensor(ROWS).bfloat16(),
    "list of tensors with gradients": list(torch.tensor(ROWS, requires_grad=True)),
    "dlpack": OnlyDLPack(ROWS),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_an_array_gives_the_same_result(form):
    model, normalizer = mlp(), rlt.RunningNormalizer(3)
    result = model(FORMS[form])
    assert type(result) is np.ndarray and result.dtype == "float32"
    same(result, model(ROWS))
    normalizer.update(FORMS[form])
    same(normalizer.mean, [2.5, 2.5, 2.5])


@pytest.mark.parametrize("one", [1, np.int8(1), np.array(1), np.array([1]), [1], torch.tensor(1)], ids=repr)
def test_every_form_of_a_scalar_serves_as_a_size_number_flag_or_row(one):
    model = nn.Sequential(one, nn.Dense(one), seed=one)
    same(model.forward(one), model([1.0]))
    assert model.backward(one, input_gradient=one).shape == (1,)
    assert optim.Adam(model, lr=one).lr == 1


@pytest.mark.parametrize(
    ("x", "error"),
    [
        (None, TypeError),
        ("abc", TypeError),
        (["1", "2", "3"], TypeError),
        ({1: 2}, TypeError),
        (np.ones(3, complex), TypeError),
        (torch.ones(3, dtype=torch.complex64), TypeError),
        (torch.ones(3).to_sparse(), TypeError),
        (torch.ones(3, device="meta"), ValueError),
        ([[1, 2, 3], [1]], ValueError),
        (1.0, ValueError),
        (np.ones((3, 1)), ValueError),
        (np.ones((1,) * 20 + (3,)), ValueError),
    ],
)
def test_a_bad_array_is_named(x, error):
    with pytest.raises(error, match=r"^Sequential: x "):
        mlp()(x)


def test_out_is_filled_even_where_it_overlaps_the_input(random):
    normalizer, memory = rlt.RunningNormalizer(3), random.normal(size=(1001, 3)).astype("float32")
    normalizer.update(memory + 5)
    expected, out = normalizer.normalize(memory[:-1]), memory[1:]
    assert normalizer.normalize(memory[:-1], out=out) is out
    same(out, expected)


@pytest.mark.parametrize(
    ("out", "error"),
    [
        ([[0.0], [0.0]], TypeError),
        (np.zeros((2, 1)), ValueError),
        (np.zeros((2, 1), ">f4"), ValueError),
        (np.zeros(2, "float32"), ValueError),
        (np.zeros((2, 2), "float32")[:, :1], ValueError),
        (np.frombuffer(bytes(8), "float32").reshape(2, 1), ValueError),
    ],
)
def test_a_bad_out_is_named(out, error):
    with pytest.raises(error, match=r"^Sequential: out "):
        mlp()(ROWS, out=out)


def views():
    policy, normalizer, env = nn.GaussianPolicy(mlp(), 0.5), rlt.RunningNormalizer(3), envs.Pendulum(5)
    env.reset(seed=0)
    rollout = rlt.OnPolicyRunner(env, policy, 9, critic=mlp(), normalizer=normalizer, seed=0).collect()
    yield from (a for a in vars(rollout).values() if isinstance(a, np.ndarray) and a.size)
    yield from (array for p in policy.parameters().values() for array in (p.value, p.grad))
    yield from (normalizer.mean, normalizer.std, env.state)


def test_views_are_shared_with_torch_and_outlive_their_owners():
    tensors, expected = [], []
    for view in views():
        tensors.append(torch.from_dlpack(view))
        expected.append(view.copy())
        assert tensors[-1].data_ptr() == view.ctypes.data
    del view
    gc.collect()
    for reused in [list(views()) for _ in range(5)]:
        for view in reused:
            view[...] = 1
    for tensor, array in zip(tensors, expected, strict=True):
        same(tensor.numpy(), array)


def test_a_large_result_is_reused_only_once_nothing_refers_to_it():
    buffer = rlt.DictReplayBuffer(1)

    def sample(value, rows=256):
        buffer.add({"x": np.full(8192, value, np.uint8)})
        return buffer.sample(rows)["x"]

    held = sample(1), sample(2)[5:], torch.from_dlpack(sample(3))
    for rows in range(300, 250, -1):  # more than is kept
        assert (sample(4, rows) == 4).all()
    assert all((array == value).all() for value, array in enumerate(held, 1))
    address = sample(5).ctypes.data
    numpys, ours = np.ones((256, 8192), np.uint8), sample(6)
    assert ours.ctypes.data == address != numpys.ctypes.data
    ours.resize((300, 8192), refcheck=False)
    assert (ours[:256] == 6).all() and not ours[256:].any()


def test_importing_loads_no_extra_and_leaves_denormal_numbers_working():
    python("""
        import sys, rltools_py
        assert not {"torch", "gymnasium", "matplotlib", "jax", "onnx", "hyperlux"} & set(sys.modules)
        assert sys.float_info.min / 4 > 0
    """)
