"""rl-tools' own templates, for the dims that have them, against the path for any size."""

import numpy as np
import pytest

import rltools_py as rlt
from helpers import close, same
from rltools_py import _compile
from rltools_py._compile import templates


def both(make, template, monkeypatch):
    assert _compile.load(template) and _compile.find(template)
    with_template = make()
    monkeypatch.setattr(_compile, "find", lambda _: None)
    return with_template, make()


@pytest.mark.parametrize(("dtype", "privileged"), [("float32", None), ("float64", None), ("float32", 2)])
def test_the_replay_row_is_the_same(dtype, privileged, monkeypatch, random):
    def make():
        return rlt.ReplayBuffer(3, 1, 10, privileged_dim=privileged, state_dim=1, num_envs=2, dtype=dtype)

    buffers = both(make, templates.replay(dtype, 3, 1, privileged or 0), monkeypatch)
    step = [*(random.normal(size=(7, 2, *row)) for row in ((3,), (1,), (), (3,))), *(random.random((2, 7, 2)) < 0.4)]
    widths = {"state": 1, "next_state": 1} | ({"privileged": 2, "next_privileged": 2} if privileged else {})
    more = {name: random.normal(size=(7, 2, width)) for name, width in widths.items()}
    for buffer in buffers:
        buffer.extend(*step, **more)
    assert buffers[0] == buffers[1]
    same(buffers[0].next_observations[:, 1], step[3][6].astype(dtype))


def test_the_batch_average_is_the_same(monkeypatch, random):
    def make():
        return rlt.RunningNormalizer(17, rule="batch_average", batch_size=9, dtype="float64")

    theirs, ours = both(make, templates.normalizer(17), monkeypatch)
    batches = random.normal(np.arange(5)[:, None, None], 2, (5, 9, 17))
    for batch in batches:
        theirs.update(batch), ours.update(batch)
    close([theirs.mean, theirs.std], [ours.mean, ours.std], 1e-14)
    close(theirs.std, batches.std(1, ddof=1).mean(0), 1e-14)
