import math


def _fast_tanh(x):
    x = max(-3.0, min(3.0, x))
    return x * (27 + x * x) / (27 + 9 * x * x)


ACTIVATIONS = {
    "identity": lambda x: x,
    "relu": lambda x: max(x, 0.0),
    "tanh": math.tanh,
    "fast_tanh": _fast_tanh,
    "sigmoid": lambda x: (1 + math.tanh(x / 2)) / 2,
    "rl_tools_gelu": lambda x: x / 2 * (1 + math.tanh((x + 0.044715 * x**3) / math.sqrt(2 * math.pi))),
}


def dot(a, b):
    return math.fsum(x * y for x, y in zip(a, b, strict=True))


def evaluate(layers, row):
    """`layers` holds (weights, biases, activation)."""
    for weights, biases, activation in layers:
        row = [ACTIVATIONS[activation](dot(w, row) + b) for w, b in zip(weights, biases, strict=True)]
    return row


def gaussian_log_prob(means, log_stds, actions):
    return sum(
        -((action - mean) ** 2) / (2 * math.exp(2 * log_std)) - log_std - math.log(2 * math.pi) / 2
        for mean, log_std, action in zip(means, log_stds, actions, strict=True)
    )


def gaussian_entropy(log_stds):
    return sum(math.log(2 * math.pi * math.e * math.exp(2 * log_std)) / 2 for log_std in log_stds)


def gru_step(weights_input, biases_input, weights_hidden, biases_hidden, row, state):
    size, sigmoid = len(state), ACTIVATIONS["sigmoid"]
    a = evaluate([(weights_input, biases_input, "identity")], row)
    b = evaluate([(weights_hidden, biases_hidden, "identity")], state)
    following = []
    for i, old in enumerate(state):
        reset, update = sigmoid(a[i] + b[i]), sigmoid(a[size + i] + b[size + i])
        following.append((1 - update) * math.tanh(a[2 * size + i] + reset * b[2 * size + i]) + update * old)
    return following
