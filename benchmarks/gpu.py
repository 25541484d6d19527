"""On a GPU: hybrid collection beside a torch graph, GAE beside a copy, and updates and trainings beside JAX."""

import copy
import functools
import itertools
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from benchmarks import jax_mlp, jax_ppo
from benchmarks.collect import jax_collector
from benchmarks.harness import Row, Work, compare
from benchmarks.jax_trainings import beside_jax

import rltools_py as rlt
from rltools_py import envs, nn, optim
from rltools_py._devices import array
from rltools_py._devices.cuda.device import Cuda
from rltools_py.examples import ppo

RANDOM = np.random.default_rng(0)
STEPS, UPDATES = 32, 64


@dataclass
class Sizes:
    hybrid: Any = tuple(itertools.product((64, 256, 1024), (64, 4096, 65536)))
    columns: Any = (24, 4096), (128, 64), (2048, 8), (1024, 1024), (100_000, 1), (256, 262_144)
    sequences: Any = (16, 32768), (512, 2048), (8192, 1024), (1_000_000, 8), (1, 1_000_000)
    updates: Any = tuple(itertools.product((64, 256), (256, 4096, 32768)))
    collected: Any = (4096, 6.4), (65536, 2.9)
    trained: Any = 4096, 50  # environments, and rollouts


def finished(work: Work) -> Work:
    """With a wait for the GPU."""
    wait = Cuda.open("the benchmarks", 0).native.wait
    return lambda: (work(), wait(0))


def on_gpu(x: Any) -> rlt.DeviceArray:
    return array.uploaded(Cuda.open("the benchmarks", 0), x)


def torch_graph(model: nn.Sequential, count: int) -> Work:
    """The policy, with its noise and its log-probabilities, replayed as a CUDA graph around our environments' step."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    module, env = copy.deepcopy(model.to_torch()).to(device), envs.Pendulum(count)
    staged = torch.zeros(count, 3, pin_memory=device == "cuda")
    drawn = torch.zeros(2, count, 1, pin_memory=device == "cuda")
    staged.numpy()[...] = env.reset()[0]

    @torch.no_grad()
    def act() -> None:
        means = module(staged.to(device, non_blocking=True))
        noise = torch.randn_like(means)
        drawn.copy_(torch.stack([means + noise, -0.5 * noise**2 - 0.9189385]), non_blocking=True)

    step = act
    if device == "cuda":
        graph = torch.cuda.CUDAGraph()
        act()
        with torch.cuda.graph(graph):
            act()
        step = lambda: (graph.replay(), torch.cuda.synchronize())  # noqa: E731

    def collect() -> None:
        kept = []
        for _ in range(STEPS):
            step()
            staged.numpy()[...], *results = env.step(drawn.numpy()[0])
            kept.append((staged.numpy().copy(), drawn.numpy().copy(), results))

    return collect


def hybrid(width: int, count: int) -> Row:
    model = nn.MLP(3, [width, width], 1, seed=0)
    runner = rlt.OnPolicyRunner(envs.Pendulum(count), nn.GaussianPolicy(model), STEPS, seed=0)
    name, peers = (
        f"`collect_hybrid`, {width:,} wide, {count:,} environments; a step",
        {"torch graph": torch_graph(model, count)},
    )
    return compare(name, runner.collect_hybrid, peers, 2 if count >= 65536 else 1, per=STEPS)


def beside_a_copy(name: str, function: Any, arrays: list[Any]) -> Row:
    """The copy reads and writes as many bytes as the function does."""
    moved, device = sum(x.nbytes for x in arrays) + 2 * arrays[0].nbytes, "cuda" if torch.cuda.is_available() else "cpu"
    source = torch.empty(moved // 2, dtype=torch.uint8, device=device)
    ours = functools.partial(function, *map(on_gpu, arrays))
    return compare(name, finished(ours), {"a copy": finished(source.clone)}, 1 / 3)


def columns(steps: int, count: int) -> Row:
    rewards, values = (RANDOM.random((steps + more, count), np.float32) for more in (0, 1))
    return beside_a_copy(f"`gae`; {steps:,} x {count:,}", rlt.gae, [rewards, values, rewards < 0.005])


def sequences(count: int, length: int) -> Row:
    rewards, values = (RANDOM.random(count * (length + more), np.float32) for more in (0, 1))
    arrays = [rewards, values, np.arange(count + 1) * length, RANDOM.random(count) < 0.5]
    return beside_a_copy(f"`gae_packed`; {count:,} x {length:,}", rlt.gae_packed, arrays)


def update(width: int, rows: int) -> Row:
    """In TF32, which is JAX's default on a GPU."""
    actor, critic = (nn.MLP(3, [width, width], 1, precision="tf32", seed=seed) for seed in range(2))
    weights = {"actor": jax_mlp.copy_of(actor), "critic": jax_mlp.copy_of(critic), "log_std": jnp.zeros(1)}
    policy, config = nn.GaussianPolicy(actor).to("cuda"), ppo.Config(lr=1e-6)
    optimizer = optim.Adam([policy, critic.to("cuda")], config.lr)
    shapes = {"observations": (3,), "actions": (1,), "log_probs": (), "advantages": (), "returns": ()}
    data = {name: RANDOM.standard_normal((rows, *shape), np.float32) for name, shape in shapes.items()}
    batch = rlt.Minibatch(privileged=None, **{name: on_gpu(x) for name, x in data.items()})
    ours = finished(lambda: ppo.learn.repeat(UPDATES, policy, critic, optimizer, batch, 0.2, 0.0, 0.5, 0.5))

    @jax.jit
    def scan(carry: Any, batch: Any) -> Any:
        return jax.lax.scan(lambda carry, _: jax_ppo.update(config, carry, batch), carry, length=UPDATES)[0]

    given = (weights, jax_ppo.adam_for(config).init(weights)), [*map(jnp.array, data.values())]
    peers = {"JAX scan": lambda: jax.block_until_ready(scan(*given))}
    return compare(f"a PPO update, {width} wide, {rows:,} rows", ours, peers, 1.5 if width <= 64 else 1, per=UPDATES)


def collect(count: int, target: float) -> Row:
    model = nn.MLP(3, [64, 64], 1, precision="tf32", seed=0)
    peers = {"JAX scan": jax_collector(model, count, STEPS)}
    runner = rlt.OnPolicyRunner(envs.Pendulum(count).to("cuda"), nn.GaussianPolicy(model).to("cuda"), STEPS, seed=0)
    return compare(f"`collect` on the GPU, {count:,} x {STEPS}", finished(runner.collect), peers, target)


def training(count: int, rollouts: int) -> Row:
    sizes = {"num_envs": count, "steps": STEPS, "batch_size": 2 * count, "total_steps": rollouts * count * STEPS}
    config = ppo.Config(**sizes, eval_episodes=20, progress=False, device="cuda")
    return beside_jax(f"PPO on the GPU, whole; {count:,} environments", ppo, jax_ppo, config, 3, 2)


def measured(sizes: Sizes, with_jax: bool) -> Iterator[Row]:
    for function, cases in (hybrid, sizes.hybrid), (columns, sizes.columns), (sequences, sizes.sequences):
        yield from itertools.starmap(function, cases)
    for function, cases in (
        (update, sizes.updates),
        (collect, sizes.collected),
        (training, [sizes.trained]),
    ) * with_jax:
        yield from itertools.starmap(function, cases)


def rows() -> Iterator[Row]:
    if not torch.cuda.is_available():
        print("The GPU benchmarks are skipped: torch sees no GPU.", file=sys.stderr)
        return
    if not (with_jax := jax.default_backend() == "gpu"):
        print("The rows beside JAX are skipped: it sees no GPU. Install jax[cuda13].", file=sys.stderr)
    yield from measured(Sizes(), with_jax)
