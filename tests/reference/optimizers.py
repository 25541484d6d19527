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


class Lamb(Adam):
    def step(self, values, gradients, age):
        directions = [d + self.decay / 2 * x for x, d in zip(values, self.directions(gradients, age), strict=True)]
        size, length = math.hypot(*values), math.hypot(*directions)
        trust = min(size / length, 10) if size and length else 1
        return [x - self.lr * trust * d for x, d in zip(values, directions, strict=True)]


class SGD:
    def __init__(self, size, lr, momentum=0.0, weight_decay=0.0):
        self.lr, self.momentum, self.decay, self.first = lr, momentum, weight_decay, [0.0] * size

    def step(self, values, gradients, age):
        triples = zip(self.first, gradients, values, strict=True)
        self.first = [self.momentum * v + g + self.decay * x for v, g, x in triples]
        return [x - self.lr * v for x, v in zip(values, self.first, strict=True)]


def selects(expression, groups, role, category):
    """An expression is a tuple that starts with its operator."""
    operator, *operands = expression
    if operator in ("or", "and", "not"):
        results = [selects(operand, groups, role, category) for operand in operands]
        return {"or": any(results), "and": all(results), "not": not results[0]}[operator]
    found = {"All": operands, "Only": groups, "Role": [role], "Category": [category]}[operator]
    return operator == "All" or bool(set(operands) & set(found))
