"""Trains the examples for games and robots with their own settings, and scores them outside our environments too."""

import importlib
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from benchmarks import harness

import rltools_py as rlt
from rltools_py import envs, nn

HEADER = "| Example | Steps | Time | Score | Elsewhere |\n|---|---|---|---|---|"


def pqn(agent: Any) -> tuple[str, str]:
    game, total = importlib.import_module("minatar").Environment("breakout"), 0
    game.seed(0)
    for _ in range(100):
        game.reset()
        for _ in range(10_000):
            reward, is_over = game.act(game.minimal_action_set()[agent.act(np.moveaxis(game.state(), -1, 0))])
            total += reward
            if is_over:
                break
    return f"{agent.evaluate().mean():.1f} on Breakout", f"{total / 100:.1f} on MinAtar's own"


def self_play(agent: Any) -> tuple[str, str]:
    wins = rlt.evaluate(envs.ConnectFour(100), agent.policy, 4000, seed=1) > 0
    return f"wins {wins.mean():.1%} of 4,000 games against random moves", ""


def mappo(agent: Any) -> tuple[str, str]:
    original = envs.from_pettingzoo(importlib.import_module("mpe2.simple_spread_v4").parallel_env, 10)
    uniform = nn.CategoricalPolicy(nn.MLP(18, [], 5))
    for parameter in uniform.parameters().values():
        parameter.value[...] = 0
    chance = rlt.OnPolicyRunner(envs.Spread(300), uniform, 25, seed=0).collect().episode_returns.mean()
    ours, theirs = (rlt.evaluate(env, agent.policy, 900, seed=1).mean() for env in (envs.Spread(10), original))
    return f"{ours:.1f}; random play gets {chance:.1f}", f"{theirs:.1f} on mpe2's"


def walk_in_plain_mujoco(task: Any, act: Callable[[Any], Any], episodes: int = 40) -> tuple[float, float]:
    """The mean error of the velocity, and the share of falls. Each episode has one command, at the full difficulty."""
    mujoco, example = importlib.import_module("mujoco"), importlib.import_module(type(task).__module__)
    model, errors, falls = task.physics.model, [], 0
    for command in np.random.default_rng(0).uniform(-1, 1, (episodes, 1, 3)) * example.FASTEST:
        data, action, history = mujoco.MjData(model), np.zeros((1, model.nu)), []
        mujoco.mj_resetDataKeyframe(model, data, model.key(task.keyframe).id)
        for _ in range(example.EPISODE_STEPS):
            readings = task.readings(data.qpos[None], data.qvel[None], action, command)
            history = [readings, *(history or [readings] * example.HISTORY)][: example.HISTORY]
            action = act(np.hstack(history).astype(np.float32))
            data.ctrl = task.pose + example.ACTION_SCALE * action[0]
            mujoco.mj_step(model, data, task.substeps)
            velocity = example.to_body(data.qpos[None, 3:7], data.qvel[None, :3])
            errors.append(np.linalg.norm((velocity - command)[0, :2]))
            if example.down(data.qpos[None])[0, 2] > -0.5 or data.qpos[2] < task.height / 2:
                falls += 1
                break
    return float(np.mean(errors)), falls / episodes


def locomotion(agent: Any) -> tuple[str, str]:
    task = importlib.import_module(type(agent).__module__).Task(agent.config, 1.0)

    def randomized(act: Callable[[Any], Any]) -> tuple[float, float]:
        env, ends = task.make(100), []
        seen = env.reset(seed=1)[0]
        for _ in range(500):
            seen, *_, infos = env.step(act(seen))
            if last := infos.get("final_info"):
                ends += zip(last["error"][last["_error"]], last["fell"][last["_fell"]], strict=True)
        return tuple(np.mean(ends, 0))

    def text(measure: Callable[..., tuple[float, float]], act: Callable[[Any], Any]) -> str:
        (error, falls), (still, _) = measure(act), measure(lambda seen: np.zeros((len(seen), len(task.pose))))
        return f"velocity error {error:.2f} m/s, and {still:.2f} standing still; {falls:.0%} falls"

    with tempfile.TemporaryDirectory() as folder:
        path, bounds = Path(folder, "policy.onnx"), (agent.spec.action_low, agent.spec.action_high)
        agent.policy.export_onnx(path, agent.normalizer, bounds=bounds)
        session = importlib.import_module("onnxruntime").InferenceSession(path)
    deployed = text(lambda act: walk_in_plain_mujoco(task, act), lambda seen: session.run(None, {"input": seen})[0])
    return text(randomized, agent.act), f"as ONNX in a plain MuJoCo loop: {deployed}"


SCORES = {each.__name__: each for each in (pqn, self_play, mappo, locomotion)}


def row(name: str, **settings: Any) -> str:
    example = importlib.import_module(f"rltools_py.examples.{name}")
    config, start = example.Config(progress=False, **settings), time.perf_counter()
    agent = example.train(config)
    seconds = harness.duration(time.perf_counter() - start)
    return f"| `{name}` | {config.total_steps:,} | {seconds} | {' | '.join(SCORES[name](agent))} |"
