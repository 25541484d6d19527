"""Feeds the checkpoint readers mutated files: python tests/fuzzing.py SECONDS [SEED].

A reader must load a file or raise CheckpointError. Most mutants get right checksums, so that they reach the code
behind them, and what loads is then used. No compiler is at hand, so a mutant of a new shape is a CompileError.
"""

import collections
import contextlib
import json
import os
import random
import sys
import tempfile
import time
import warnings
import zlib
from pathlib import Path
from unittest import mock

import everything
import rltools_py as rlt
from rltools_py import envs, nn

ODD = [
    None,
    True,
    -1,
    0,
    1,
    2,
    7,
    2**20,
    2**31,
    2**40,
    2**64,
    0.5,
    float("nan"),
    float("inf"),
    "",
    "x",
    "\0",
    "float64",
]
ODD += [[], {}, [[]], [0, 2**40], {"component": 0}, {"component": 99}, {"tuple": [1]}, {"supplied": "x"}, "Custom"]


def mutate_bytes(draw, data):
    data = bytearray(data)
    for _ in range(draw.choice([1, 1, 2, 8, 200])):
        at, kind = draw.randrange(len(data) or 1), draw.random()
        if kind < 0.9:
            data[at : at + 1] = draw.choice([draw.randbytes(1), b"\xff", b"\0", b"9"])
        else:
            data[at : at + draw.choice([0, 1, 512])] = draw.randbytes(draw.choice([0, 1, 8]))
    return bytes(data)


def mutate_tree(draw, tree):
    if isinstance(tree, dict | list) and tree and draw.random() < 0.93:
        key = draw.choice(list(tree) if isinstance(tree, dict) else range(len(tree)))
        if draw.random() < 0.05:
            del tree[key]
        else:
            tree[key] = mutate_tree(draw, tree[key])
        return tree
    return json.loads(json.dumps(draw.choice(ODD)))


def resealed(data, change_header=lambda header: header, change_data=lambda data: data):
    """A checkpoint changed, and with its checksums made right again."""
    length = int.from_bytes(data[:8], "little")
    header, body = json.loads(data[8 : 8 + length]), change_data(data[8 + length : -8])
    text = json.dumps(change_header(header)).encode()
    start = len(text).to_bytes(8, "little") + text
    return start + body + b"".join(zlib.crc32(part).to_bytes(4, "little") for part in (start, body))


def with_contents(change):
    def change_header(header):
        header["__metadata__"]["contents"] = json.dumps(change(json.loads(header["__metadata__"]["contents"])))
        return header

    return change_header


def mutate_checkpoint(draw, data):
    return draw.choice(
        [
            lambda: mutate_bytes(draw, data),
            lambda: resealed(data, lambda header: mutate_tree(draw, header)),
            lambda: resealed(data, with_contents(lambda contents: mutate_tree(draw, contents))),
            lambda: resealed(data, change_data=lambda body: mutate_bytes(draw, body)[: len(body)].ljust(len(body))),
        ]
    )()


def use(parts):
    with contextlib.suppress(Exception), warnings.catch_warnings():  # only a crash counts here
        warnings.simplefilter("ignore")
        for env in parts["zoo"]:
            with contextlib.suppress(Exception):
                env.step([[0] * env.action_dim] if env.num_agents == 1 else [[[0, 0]] * 2])
        everything.advance(parts)


def run(seed, done):
    """Until done(number of files); returns how often each reader gave each outcome."""
    draw, outcomes = random.Random(seed), collections.Counter()
    with tempfile.TemporaryDirectory() as folder:
        paths = {name: Path(folder, name) for name in ("ours", "model.tar", "model.h5", "mutant")}
        zoo = [envs.make(name, 1) for name in ("quadrotor", "flag", "memory", "bottleneck")]
        rlt.save(paths["ours"], **everything.after(2), zoo=zoo, started=[env.reset()[0] for env in zoo])
        for name in ("model.tar", "model.h5"):
            nn.Sequential(3, nn.GRU(8), nn.Dense(1)).save_rl_tools(paths[name])
        originals = {name: path.read_bytes() for name, path in paths.items() if path.exists()}
        with mock.patch.dict(os.environ, CXX="/no/compiler"):
            while not done(outcomes.total()):
                (name,) = draw.choices(list(originals), [60, 39, 1])
                paths["mutant"].write_bytes(
                    (mutate_checkpoint if name == "ours" else mutate_bytes)(draw, originals[name])
                )
                try:
                    use(rlt.load(paths["mutant"])) if name == "ours" else nn.load_rl_tools(paths["mutant"])
                    outcomes[name, "loaded"] += 1
                except (rlt.CheckpointError, rlt.CompileError) as error:
                    outcomes[name, type(error).__name__] += 1
    return outcomes


if __name__ == "__main__":
    end = time.monotonic() + float(sys.argv[1])
    print(*sorted(run(int(sys.argv[2]) if sys.argv[2:] else 0, lambda _: time.monotonic() > end).items()), sep="\n")
