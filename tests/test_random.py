import pickle

import numpy as np
import pytest

import rltools_py as rlt
from helpers import close, same


def xoshiro256_plus_plus(state):
    def rotated(word, bits):
        return (word << bits | word >> 64 - bits) % 2**64

    a, b, c, d = state
    while True:
        yield (rotated((a + d) % 2**64, 23) + a) % 2**64
        a, b, c, d = a ^ d ^ b, b ^ c ^ a, c ^ a ^ (b << 17) % 2**64, rotated(d ^ b, 45)


def test_even_draws_are_xoshiros():
    random = rlt.Random(5)
    words = xoshiro256_plus_plus(random.state_dict()["random"].tolist())
    same(random.random(9), [(next(words) >> 40) / 2**24 for _ in range(9)])
    same(random.integers(-3, 1000, 9), [(next(words) * 1003 >> 64) - 3 for _ in range(9)])


def test_a_saved_stream_goes_on(tmp_path):
    random, other = rlt.Random(0), rlt.Random(1)
    random.normal(size=5), random.random()
    rlt.save(tmp_path / "file", random=random)
    other.load_state_dict(random.state_dict())
    twins = other, rlt.load(tmp_path / "file")["random"], pickle.loads(pickle.dumps(random))
    same([[each.normal(), each.random()] for each in twins], [[random.normal(), random.random()]] * 3)


def test_random_numbers_have_their_distributions():
    random = rlt.Random(0)
    normal, even = random.normal(1, 2, 10**5), random.uniform(2, 4, 10**5)
    close([normal.mean(), normal.std(), even.mean(), even.min(), even.max()], [1, 2, 3, 2, 4], 0.02)
    close(np.bincount(random.integers(1, 4, 10**5)) / 10**5, [0, 1 / 3, 1 / 3, 1 / 3], 0.01)
    for call in lambda: random.integers(0), lambda: random.normal(0, -1), lambda: random.uniform([1, 2], size=3):
        with pytest.raises(ValueError):
            call()
