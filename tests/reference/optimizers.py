import math


class Adam:
    """For one parameter, as a flat list."""

    def __init__(self, size, lr, betas=(0.9, 0.999), eps=1e-8, weight_decay=0.0):
        self.lr, self.betas, self.eps, self.decay = lr, betas, eps, weight_decay
        self.first, self.second = [0.0] * size, [0.0] * size

    def directions(self, gradients, age):
        one, two = self.betas
        self.first = [one * m + (1 - one) * g for m, g in zip(self.first, gradients, strict=True)]
        self.second = [two * v + (1 - two) * g * g for v, g in zip(self.second, gradients, strict=True)]
        return [
            m / (1 - one**age) / (math.sqrt(v / (1 - two**age)) + self.eps)
            for m, v in zip(self.first, self.second, strict=True)
        ]

    def step(self, values, gradients, age):
        directions = self.directions(gradients, age)
        return [x - self.lr * (d + self.decay * x) for x, d in zip(values, directions, strict=True)]
