"""Train each example beside Stable-Baselines3, and write the table of docs/examples.md."""

import argparse
import importlib
import json
import multiprocessing
import os
import statistics
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks import harness

PAGE, HEADING = Path(__file__).parents[1] / "docs" / "examples.md", "### Results\n"
SEEDS, EPISODES, LONGEST_EPISODE = (0, 1, 2), 20, 1000
PPO_ON_MUJOCO = {
    **{"total_steps": 204_800, "num_envs": 8, "steps": 256, "epochs": 10, "activation": "tanh"},
    **{"lr": 3e-4, "gamma": 0.98, "reward_scale": 0.1, "initial_std": 0.3},
}
SAC_ON_MUJOCO = {"total_steps": 20_000, "warmup_steps": 1000, "gamma": 0.98, "tau": 0.02}
DQN_ON_MINATAR = {
    **{"total_steps": 100_000, "warmup_steps": 5000, "train_every": 16, "updates": 4, "target_every": 1000},
    **{"batch_size": 32, "hidden": (128,), "lr": 5e-4, "exploration_steps": 20_000, "final_epsilon": 0.05},
}
TASKS = [
    *((name, {}) for name in ("ppo", "ppo_recurrent", "sac", "td3", "tqc", "dqn", "tdmpc", "iql")),
    *(("ppo", PPO_ON_MUJOCO | {"env": f"mujoco/{name}-v5"}) for name in ("Hopper", "HalfCheetah")),
    *(("sac", SAC_ON_MUJOCO | {"env": f"mujoco/{name}-v5"}) for name in ("Hopper", "HalfCheetah")),
    ("dqn", DQN_ON_MINATAR | {"env": "MinAtar/Breakout-v1"}),
]
WITHOUT_A_PEER = "tdmpc", "iql"
Job = tuple[int, int, bool]  # a task, a seed, and whether it is ours


def example(name: str) -> Any:
    return importlib.import_module(f"rltools_py.examples.{name}")


def score(env: Any, act: Callable[[Any, bool], Any]) -> float:
    total = 0.0
    for episode in range(EPISODES):
        observation, _ = env.reset(seed=1000 + episode)
        for step in range(LONGEST_EPISODE):
            observation, reward, terminated, truncated, _ = env.step(act(observation, step == 0))
            total += float(reward)
            if terminated or truncated:
                break
    return total / EPISODES


def start_worker(cores: Any) -> None:
    harness.use_one_core(cores.get())
    warnings.simplefilter("ignore")
    importlib.import_module("minatar.gym").register_envs()
    importlib.import_module("rltools_py.integrations.gymnasium")
    importlib.import_module("benchmarks.sb3_trainings").warm_up()


def run(job: Job) -> tuple[Job, list[float]]:
    """The score and the seconds."""
    peers, (task, seed, is_ours) = importlib.import_module("benchmarks.sb3_trainings"), job
    name, settings = TASKS[task]
    config, start = example(name).Config(seed=seed, progress=False, **settings), time.perf_counter()
    trained = example(name).train(config) if is_ours else peers.train(config)
    seconds = time.perf_counter() - start

    def ours(observation: Any, starts: bool) -> Any:
        return (
            trained.act(observation, reset=starts or None)
            if name in ("ppo_recurrent", "tdmpc")
            else trained.act(observation)
        )

    return job, [score(peers.gymnasium_env(config.env), ours if is_ours else peers.actor(trained)), seconds]


def table(results: dict[str, list[float]]) -> str:
    lines = ["| Example | Task | Steps | Our scores | SB3's | Our time | SB3's |", "|---|---|---|---|---|---|---|"]
    for task, (name, settings) in enumerate(TASKS):
        config = example(name).Config(**settings)
        sides = [
            [results[key] for seed in SEEDS if (key := str((task, seed, side))) in results] for side in (True, False)
        ]
        scores = ("; ".join(f"{each:,.{int(abs(each) < 20)}f}" for each, _ in runs) for runs in sides)
        times = (harness.duration(statistics.median(each for _, each in runs)) if runs else "" for runs in sides)
        lines.append(f"| `{name}` | {config.env} | {config.total_steps:,} | {' | '.join([*scores, *times])} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="a file for the results so far, from which a run goes on")
    kept = parser.parse_args().keep
    results = json.loads(kept.read_text()) if kept and kept.exists() else {}
    jobs = [(task, seed, side) for seed in SEEDS for task in range(len(TASKS)) for side in (True, False)]
    jobs = [job for job in jobs if str(job) not in results and (job[2] or TASKS[job[0]][0] not in WITHOUT_A_PEER)]
    context, cores = multiprocessing.get_context("spawn"), harness.ALL_CORES or range(os.cpu_count() or 1)
    free = context.Queue()
    for core in cores:
        free.put(core)
    with context.Pool(len(cores), start_worker, [free]) as pool:
        for job, result in pool.imap_unordered(run, jobs):
            results[str(job)] = result
            print(TASKS[job[0]][0], TASKS[job[0]][1].get("env", ""), job, result, flush=True)
            if kept:
                kept.write_text(json.dumps(results))
        games = importlib.import_module("benchmarks.game_learning")
        more = "\n".join([games.HEADER, *pool.map(games.row, games.SCORES, 1)])
    PAGE.write_text(f"{PAGE.read_text().partition(HEADING)[0]}{HEADING}\n{table(results)}\n\n{more}\n")


if __name__ == "__main__":
    main()
