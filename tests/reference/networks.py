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


def windows(plane, kernel, stride, padding=0):
    """For each line and column of places, the numbers that a square window covers."""
    height, width = len(plane), len(plane[0])

    def covered(top, left):
        places = ((y, x) for y in range(top, top + kernel) for x in range(left, left + kernel))
        return [plane[y][x] if 0 <= y < height and 0 <= x < width else 0 for y, x in places]

    tops, lefts = (range(-padding, size + padding - kernel + 1, stride) for size in (height, width))
    return [[covered(top, left) for left in lefts] for top in tops]


def convolve(image, weights, biases, stride, padding):
    seen = [windows(plane, len(weights[0][0]), stride, padding) for plane in image]

    def number(kernels, y, x):
        return sum(
            dot([w for line in kernel for w in line], plane[y][x]) for kernel, plane in zip(kernels, seen, strict=True)
        )

    return [
        [[number(kernels, y, x) + bias for x in range(len(seen[0][0]))] for y in range(len(seen[0]))]
        for kernels, bias in zip(weights, biases, strict=True)
    ]


def pool(image, function, kernel, stride):
    return [[[function(window) for window in line] for line in windows(plane, kernel, stride)] for plane in image]


def standardized(numbers):
    mean = sum(numbers) / len(numbers)
    variance = sum((x - mean) ** 2 for x in numbers) / len(numbers)
    return [(x - mean) / math.sqrt(variance + 1e-5) for x in numbers]


def lstm_step(weights_input, biases_input, weights_hidden, biases_hidden, row, hidden, cell):
    parts = zip(weights_input, biases_input, weights_hidden, biases_hidden, strict=True)
    sums, width = [dot(w, row) + b + dot(u, hidden) + c for w, b, u, c in parts], len(hidden)
    admit, keep, _, show = ([ACTIVATIONS["sigmoid"](s) for s in sums[i * width : (i + 1) * width]] for i in range(4))
    cell = [keep[i] * cell[i] + admit[i] * math.tanh(sums[2 * width + i]) for i in range(width)]
    return [show[i] * math.tanh(cell[i]) for i in range(width)], cell


def bfloat16(x):
    """To eight significant bits, with ties to even."""
    fraction, exponent = math.frexp(x)
    return math.ldexp(round(fraction * 256), exponent - 8)
