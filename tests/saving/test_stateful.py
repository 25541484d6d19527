"""Components and their references, driven through random calls, good and bad, with reloads in between."""

import copy
import pickle
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

import rltools_py as rlt
from helpers import close, same
from reference import normalizer, optimizers, pendulum, replay
from rltools_py import envs, nn, optim

NUMBER = st.integers(-9, 9).map(float)
ROW = st.lists(NUMBER, min_size=3, max_size=3)
BAD_ROW = st.sampled_from([[1.0], None, "row", [[1, 2], [3]], np.ones((2, 2))])


class Reloading(RuleBasedStateMachine):
    @rule(way=st.sampled_from(["file", "pickle", "deepcopy", "state_dict"]))
    def reload(self, way):
        if way == "file":
            with tempfile.TemporaryDirectory() as folder:
                rlt.save(Path(folder, "file"), **self.parts)
                self.parts = rlt.load(Path(folder, "file"))
        elif way == "state_dict":
            fresh = type(self)().parts
            for name, part in self.parts.items():
                fresh[name].load_state_dict(part.state_dict())
            self.parts = fresh
        else:
            self.parts = copy.deepcopy(self.parts) if way == "deepcopy" else pickle.loads(pickle.dumps(self.parts))


class Buffers(Reloading):
    def __init__(self):
        super().__init__()
        plain, named = rlt.ReplayBuffer(3, 1, 5, sampler=rlt.Prioritized(1, 1), seed=0), rlt.DictReplayBuffer(5, seed=0)
        finite, paths = (
            rlt.FiniteHorizonReplayBuffer(3, 1, 5, 2, seed=0),
            rlt.TrajectoryBuffer(3, 1, 99, gamma=0.5, allow_partial=True),
        )
        self.parts = {"plain": plain, "named": named, "finite": finite, "paths": paths}
        self.reference, self.with_horizon, self.paths = replay.Replay(1, 5), replay.Replay(1, 5, 2), [[]]

    @rule(row=ROW, reward=NUMBER, terminated=st.booleans())
    def add(self, row, reward, terminated):
        for name in ("plain", "finite", "paths"):
            self.parts[name].add(row, 0, reward, row, terminated)
        self.parts["named"].add({"reward": reward, "terminated": terminated})
        for reference in (self.reference, self.with_horizon):
            reference.add(0, reward=reward, terminated=terminated, truncated=False)
        self.paths[-1].append(reward)
        self.paths += [[]] * terminated

    @rule()
    def end_episode(self):
        for name in ("plain", "finite", "named"):
            self.parts[name].end_episode()
        self.parts["paths"].finish_path()
        self.reference.end_episode(0)
        self.with_horizon.end_episode(0)
        self.paths.append([])

    @rule(row=BAD_ROW, name=st.sampled_from(["plain", "finite", "paths"]))
    def add_badly(self, row, name):
        with pytest.raises((ValueError, TypeError)):
            self.parts[name].add([1, 2, 3], 0, 0, row, False)

    @rule(row=st.integers(-1, 5), priority=st.integers(-1, 4).filter(bool))
    def prioritize(self, row, priority):
        if row in self.reference.futures() and priority > 0:
            self.parts["plain"].update_priorities([row], [priority])
            self.reference.set_priority(row, priority)
        else:
            with pytest.raises(ValueError, match="holds"):
                self.parts["plain"].update_priorities([row], [priority])

    @rule()
    def get(self):
        expected = [replay.trajectory_sums(path, path, 0, 0.5, 1)[0] for path in self.paths[:-1] if path]
        close(self.parts["paths"].get(flat=True)["rewards_to_go"], [x for path in expected for x in path])
        self.paths = [[]]

    @invariant()
    def samples_follow_the_reference(self):
        if windows := self.reference.windows(2):
            plain, named = (self.parts[name].sample_sequences(99, 2) for name in ("plain", "named"))
            for rewards, indices in ((plain.rewards, plain.indices), (named["reward"], named.indices)):
                same(rewards, [[step["reward"] for step in windows[row][:2]] for row in indices])
            priorities = np.array([windows[row][0]["priority"] for row in plain.indices])
            close(plain.weights, priorities.min() / priorities)
        if ready := self.with_horizon.windows(1):
            batch = self.parts["finite"].sample(20)
            same(batch.horizon_returns, [self.with_horizon.horizon_return(ready[row]) for row in batch.indices])
        assert len(self.parts["plain"]) == len(self.parts["named"]) == len(self.reference.futures())


class Learning(Reloading):
    """A linear model, whose gradient the reference writes down directly."""

    def __init__(self):
        super().__init__()
        model = nn.Sequential(3, nn.Dense(1), dtype="float64", seed=0)
        made = {name: getattr(optim, name)(model, 0.1) for name in ("Adam", "SGD", "Lamb")}
        self.parts = {"model": model, "normalizer": rlt.RunningNormalizer(3, dtype="float64"), **made}
        self.values, self.gradients = (
            [p.value.ravel().tolist() for p in model.parameters().values()],
            [[0.0] * 3, [0.0]],
        )
        options = {"Adam": {}, "SGD": {}, "Lamb": {"eps": 1e-6}}
        self.rules = {name: [getattr(optimizers, name)(n, 0.1, **options[name]) for n in (3, 1)] for name in made}
        self.ages, self.rows = dict.fromkeys(made, 0), []

    @rule(row=ROW, d_output=NUMBER)
    def learn(self, row, d_output):
        self.parts["model"].forward(row)
        self.parts["model"].backward(d_output)
        self.parts["normalizer"].update(row)
        self.gradients = [
            [g + d_output * x for g, x in zip(self.gradients[0], row, strict=True)],
            [self.gradients[1][0] + d_output],
        ]
        self.rows.append(row)

    @rule(name=st.sampled_from(["Adam", "SGD", "Lamb"]), freeze=st.booleans())
    def step(self, name, freeze):
        self.parts[name].step(freeze=nn.Category("biases") if freeze else None)
        self.ages[name] += 1
        for i in range(2 - freeze):
            self.values[i] = self.rules[name][i].step(self.values[i], self.gradients[i], self.ages[name])

    @rule(row=BAD_ROW)
    def call_badly(self, row):
        for call in (self.parts["model"].forward, self.parts["normalizer"].update):
            with pytest.raises((ValueError, TypeError)):
                call(row)
        with pytest.raises(ValueError, match="NaN"):
            self.parts["normalizer"].update([0, np.nan, 0])

    @invariant()
    def numbers_follow_the_reference(self):
        for parameter, values, gradients in zip(
            self.parts["model"].parameters().values(), self.values, self.gradients, strict=True
        ):
            close([parameter.value.ravel(), parameter.grad.ravel()], [values, gradients], 1e-8)
        if self.rows:
            close([self.parts["normalizer"].mean, self.parts["normalizer"].std], normalizer.exact(self.rows), 1e-7)


class Collecting(Reloading):
    def __init__(self):
        super().__init__()
        policy = nn.GaussianPolicy(nn.Sequential(3, nn.Dense(1), dtype="float64", seed=0))
        self.parts = {"policy": policy, "runner": rlt.OnPolicyRunner(envs.Pendulum(1), policy, 3, step_limit=5, seed=0)}
        self.expected, self.rewards = None, []

    @rule()
    def collect(self):
        rollout, ended = self.parts["runner"].collect(), []
        for observation, action, reset in zip(
            rollout.observations[:, 0], rollout.actions[:, 0, 0], rollout.reset[:, 0], strict=True
        ):
            assert reset == (not self.rewards)
            close(observation, self.expected if self.rewards else observation, 1e-9)
            self.expected, reward = pendulum.step(observation, action)
            self.rewards.append(reward)
            if len(self.rewards) == 5:
                ended, self.rewards = [*ended, sum(self.rewards)], []
        close(rollout.episode_returns, ended, 1e-9)

    @precondition(lambda self: self.rewards)
    @rule()
    def fail(self):
        log_std = self.parts["policy"].parameters()["log_std"]
        log_std.value = np.nan
        with pytest.raises(ValueError, match="action"):
            self.parts["runner"].collect()
        log_std.value, self.rewards = 0, []


TestBuffers, TestLearning, TestCollecting = Buffers.TestCase, Learning.TestCase, Collecting.TestCase
for case in (TestBuffers, TestLearning, TestCollecting):
    case.settings = settings(max_examples=30, stateful_step_count=25)
del case
