"""Models with every kind of layer, each beside a torch module that was written by hand to do the same."""

from optional import torch
from rltools_py import nn

tn = torch.nn


class Skip(tn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


class Times(tn.Module):
    def __init__(self, factor):
        super().__init__()
        self.factor = factor

    def forward(self, x):
        return x * self.factor


class Outputs(tn.Sequential):
    def forward(self, x):
        return self[0](x)[0]


class SelfAttention(tn.MultiheadAttention):
    def __init__(self, width, heads, causal):
        super().__init__(width, heads, batch_first=True)
        self.causal = causal

    def forward(self, x):
        hidden = torch.ones(x.shape[1], x.shape[1], dtype=bool).triu(1) if self.causal else None
        return super().forward(x, x, x, attn_mask=hidden)[0]


class CausalBlock(tn.TransformerEncoderLayer):
    def forward(self, x):
        return super().forward(x, torch.ones(x.shape[1], x.shape[1], dtype=bool).triu(1))


BLOCK = {"dropout": 0.0, "batch_first": True, "norm_first": True}
ACTIVATIONS = {"silu": tn.SiLU, "elu": tn.ELU, "leaky_relu": tn.LeakyReLU, "mish": tn.Mish, "gelu": tn.GELU}

# The inputs' shape, our layers, and torch's.
PAIRS = {
    "convolutions": (
        (3, 13, 11),
        [nn.Scale(0.5), nn.Conv2d(5, (4, 3), (2, 1), (1, 2), "relu"), nn.Conv2d(7, 3, 2, 0, "elu"), nn.Flatten()],
        lambda: [
            Times(0.5),
            tn.Conv2d(3, 5, (4, 3), (2, 1), (1, 2)),
            tn.ReLU(),
            tn.Conv2d(5, 7, 3, 2),
            tn.ELU(),
            tn.Flatten(),
        ],
    ),
    "wide kernels": (
        (1, 9, 23),
        [nn.Conv2d(17, (1, 9), 3, 4), nn.Conv2d(33, 1), nn.Conv2d(2, (6, 2), 7)],
        lambda: [tn.Conv2d(1, 17, (1, 9), 3, 4), tn.Conv2d(17, 33, 1), tn.Conv2d(33, 2, (6, 2), 7)],
    ),
    "pools": (
        (2, 11, 14),
        [nn.Conv2d(3, 2), nn.MaxPool2d(3, 2), nn.AvgPool2d((2, 3), 1), nn.MaxPool2d(2), nn.Flatten(), nn.Dense(3)],
        lambda: [
            tn.Conv2d(2, 3, 2),
            tn.MaxPool2d(3, 2),
            tn.AvgPool2d((2, 3), 1),
            tn.MaxPool2d(2),
            tn.Flatten(),
            tn.Linear(6, 3),
        ],
    ),
    "padded pools": (
        (9, 7, 8),
        [nn.MaxPool2d(3, 2, 1), nn.Residual(nn.Conv2d(9, 3, 1, 1)), nn.AvgPool2d((3, 2), 1, (1, 1))],
        lambda: [tn.MaxPool2d(3, 2, 1), Skip(tn.Conv2d(9, 9, 3, 1, 1)), tn.AvgPool2d((3, 2), 1, (1, 1))],
    ),
    "decoder": (
        (5, 2, 3),
        [
            nn.ConvTranspose2d(17, 4, 2, 1, "relu"),
            nn.ConvTranspose2d(2, (1, 3), (3, 2), (0, 3), "silu"),
            nn.ConvTranspose2d(3, 2),
        ],
        lambda: [
            tn.ConvTranspose2d(5, 17, 4, 2, 1),
            tn.ReLU(),
            tn.ConvTranspose2d(17, 2, (1, 3), (3, 2), (0, 3)),
            tn.SiLU(),
            tn.ConvTranspose2d(2, 3, 2),
        ],
    ),
    "signals": (
        (3, 20),
        [nn.Conv1d(9, 5, 2, 3, "relu"), nn.BatchNorm(), nn.Conv1d(2, 1), nn.Flatten()],
        lambda: [tn.Conv1d(3, 9, 5, 2, 3), tn.ReLU(), tn.BatchNorm1d(9), tn.Conv1d(9, 2, 1), tn.Flatten()],
    ),
    "tokens": (
        (5, 3),
        [nn.Dense(128, "relu"), nn.Dense(6, "gelu"), nn.LayerNorm(-1), nn.Attention(2), nn.Attention(3, causal=True)],
        lambda: [
            *(tn.Linear(3, 128), tn.ReLU(), tn.Linear(128, 6), tn.GELU(), tn.LayerNorm(6)),
            *(SelfAttention(6, 2, False), SelfAttention(6, 3, True)),
        ],
    ),
    "transformer": (
        (67, 12),
        [nn.TransformerBlock(3, 10), nn.TransformerBlock(1, 16, causal=True, activation="relu")],
        lambda: [tn.TransformerEncoderLayer(12, 3, 10, activation="gelu", **BLOCK), CausalBlock(12, 1, 16, **BLOCK)],
    ),
    "norms": (
        (7,),
        [nn.BatchNorm(0.3), nn.Dense(37), nn.LayerNorm(), nn.Activation("tanh"), nn.Dense(3, "tanh"), nn.BatchNorm()],
        lambda: [
            tn.BatchNorm1d(7, momentum=0.3),
            tn.Linear(7, 37),
            tn.LayerNorm(37),
            tn.Tanh(),
            tn.Linear(37, 3),
            tn.Tanh(),
            tn.BatchNorm1d(3),
        ],
    ),
    "normed images": (
        (2, 5, 6),
        [
            nn.Conv2d(3, 2, activation="tanh"),
            nn.BatchNorm(),
            nn.Residual(nn.LayerNorm(eps=0.1), nn.Conv2d(3, 3, 1, 1)),
            nn.Flatten(),
        ],
        lambda: [
            tn.Conv2d(2, 3, 2),
            tn.Tanh(),
            tn.BatchNorm2d(3),
            Skip(tn.LayerNorm((3, 4, 5), 0.1), tn.Conv2d(3, 3, 3, 1, 1)),
            tn.Flatten(),
        ],
    ),
    "residuals": (
        (5,),
        [nn.Residual(nn.Dense(9, "relu"), nn.Residual(nn.Activation("silu")), nn.Dense(5)), nn.Dense(2)],
        lambda: [Skip(tn.Linear(5, 9), tn.ReLU(), Skip(tn.SiLU()), tn.Linear(9, 5)), tn.Linear(5, 2)],
    ),
    "activations": (
        (3,),
        [layer for name in ACTIVATIONS for layer in (nn.Dense(3, name), nn.Scale(3), nn.Activation(name))],
        lambda: [module for kind in ACTIVATIONS.values() for module in (tn.Linear(3, 3), kind(), Times(3), kind())],
    ),
    "memory": (
        (3,),
        [nn.LSTM(5), nn.Residual(nn.GRU(5)), nn.LayerNorm(), nn.LSTM(19), nn.Dense(2)],
        lambda: [
            Outputs(tn.LSTM(3, 5)),
            Skip(Outputs(tn.GRU(5, 5))),
            tn.LayerNorm(5),
            Outputs(tn.LSTM(5, 19)),
            tn.Linear(19, 2),
        ],
    ),
}
_OUR_NAMES = {"weight_ih": "weights_input", "bias_ih": "biases_input", "weight_hh": "weights_hidden"}
_OUR_NAMES |= {"bias_hh": "biases_hidden"}


def model_of(name, random, dtype="float64"):
    """Its norms do not have the values that they start with."""
    shape, layers, _ = PAIRS[name]
    model = nn.Sequential(shape, *layers, dtype=dtype, seed=0)
    for array in (*(p.value for p in model.parameters().values()), *model.statistics().values()):
        array *= random.uniform(0.5, 1.5, array.shape)
        array += random.uniform(0, 0.05, array.shape)
    return model


def twin_of(name, model):
    """A float64 module with the model's numbers, and its tensors in the order of the model's parameters."""
    twin = tn.Sequential(*PAIRS[name][2]()).double()
    left = [(key.rpartition(".")[2].removesuffix("_l0"), tensor) for key, tensor in twin.named_parameters()]
    tensors = []
    for key, parameter in model.parameters().items():
        place = next(i for i, (theirs, _) in enumerate(left) if key.endswith(_OUR_NAMES.get(theirs, "")))
        tensors.append(left.pop(place)[1])
        tensors[-1].data.copy_(torch.tensor(parameter.value))
    for buffer, array in zip(running_statistics(twin), model.statistics().values(), strict=True):
        buffer.copy_(torch.tensor(array))
    return twin, tensors


def running_statistics(module):
    return [buffer for key, buffer in module.named_buffers() if "running" in key]


def inputs_for(name, random, rows=9):
    return random.normal(0, 2, (*((4,) if name == "memory" else ()), rows, *PAIRS[name][0]))
