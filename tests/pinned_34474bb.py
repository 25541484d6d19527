"""What release 34474bb computed and saved. Run as a script on that release, this writes `data/34474bb/`.

It covers the components that are newer than those of `pinned.py`.
"""

import importlib
import os
import pickle
import shutil
import tempfile
from pathlib import Path

import numpy as np

import rltools_py as rlt
from rltools_py import envs, nn, optim

FOLDER = Path(__file__).parent / "data" / "34474bb"
_OFF_POLICY = {"warmup_steps": 10, "batch_size": 8, "capacity": 100, "hidden": (8,)}
_PPO = {"num_envs": 2, "steps": 16, "batch_size": 16, "hidden": (8,)}

# Each checkpoint's example and settings. The other examples take no --checkpoint.
EXAMPLES = {
    "dqn": ("dqn", _OFF_POLICY | {"train_every": 4, "updates": 2, "target_every": 8}),
    "dqn_prioritized": ("dqn", _OFF_POLICY | {"train_every": 4, "updates": 2, "prioritized": True, "n_step": 2}),
    "iql": ("iql", {"data": "steps.npz", "batch_size": 8, "hidden": (8,), "eval_every": 16, "eval_episodes": 2}),
    "ppo": ("ppo", _PPO),
    "ppo_cartpole": ("ppo", _PPO | {"env": "cartpole", "normalize_rewards": True}),
    "ppo_recurrent": ("ppo_recurrent", {"num_envs": 4, "steps": 8, "batch_envs": 2, "memory": 4, "hidden": (8,)}),
    "sac": ("sac", _OFF_POLICY),
    "sac_gymnasium": ("sac", _OFF_POLICY | {"env": "Pendulum-v1"}),
    "td3": ("td3", _OFF_POLICY | {"dropout": 0.1}),
    "tqc": ("tqc", _OFF_POLICY | {"quantiles": 5}),
}


def values(model):
    return np.concatenate([np.ravel(parameter.value) for parameter in model.parameters().values()])


def trained(name, total_steps, **options):
    """The weights of an example's policy."""
    module, settings = EXAMPLES[name]
    example = importlib.import_module(f"rltools_py.examples.{module}")
    return values(example.train(example.Config(total_steps=total_steps, progress=False, **settings, **options)).policy)


def reset(random, count):
    return random.uniform(-1, 1, (count, 2))


def step(states, actions, random):
    moved = 0.9 * states + 0.2 * actions + random.normal(0, 0.1, states.shape)
    return moved, -np.square(moved).sum(-1), random.integers(6, size=len(states)) == 0


def observe(states):
    return np.concatenate([states, np.sin(states[:, :1])], -1)


def drifting(dtype="float32"):
    return envs.Functional(reset, step, ([-1, -1], [1, 1]), 3, observe=observe, step_limit=5, dtype=dtype, seed=0)


def closeness(achieved, desired):
    return -np.abs(achieved - desired).sum(-1)


def halve(x):
    return x / 2


def layers():
    return [
        nn.Scale(1 / 255),
        nn.Conv2d(4, 3, 1, 1, "relu"),
        nn.BatchNorm(),
        nn.Residual(nn.Conv2d(4, 3, padding=1, activation="silu")),
        nn.MaxPool2d(2),
        nn.AvgPool2d(2, 1),
        nn.Flatten(),
        nn.Dense(6),
        nn.Dropout(0.25),
        nn.LayerNorm(),
        nn.Activation("gelu"),
        nn.Dense(2),
    ]


def make(dtype="float32"):
    options = {"dtype": dtype, "seed": 0}
    images, body = nn.Sequential((2, 6, 6), *layers(), **options), nn.MLP(3, [4], 4, "mish", **options)
    critics = nn.Ensemble([nn.Sequential(3, body, nn.Dense(1, "elu"), dtype=dtype, seed=seed) for seed in (1, 2)])
    memory = nn.Sequential(3, nn.LSTM(4), nn.Dense(2), **options)
    squashed = nn.SquashedGaussianPolicy(nn.MLP(3, [5], 4, **options), bounds=([-1, -1], [1, 0.5]))
    chooser = nn.CategoricalPolicy(nn.MLP(4, [5], 2, **options))
    env, steps = drifting(dtype), rlt.ReplayBuffer(3, 2, 30, num_envs=3, **options)
    parts = {
        "images": images,
        "critics": critics,
        "memory": memory,
        "rounded": nn.MLP(3, [8], 2, precision="bfloat16", seed=0),
        "choices": nn.CategoricalPolicy(nn.MLP(3, [5], 5, **options), sizes=[3, 2]),
        "squashed": squashed,
        "chooser": chooser,
        "adam": optim.Adam([images, critics, memory], 0.01, eps=1e-3),
        "random": rlt.Random(0),
        "functional": env,
        "cart_pole": envs.CartPole(2, **options),
        "steps": steps,
        "off_policy": rlt.OffPolicyRunner(env, squashed, steps, seed=0),
        "on_policy": rlt.OnPolicyRunner(envs.CartPole(2, dtype=dtype), chooser, 12, normalize_rewards=0.9, seed=0),
        "stacks": rlt.ReplayBuffer((2, 6, 6), 1, 7, observation_dtype="uint8", frame_stack=True, **options),
    }
    parts["functional"].reset(), parts["cart_pole"].reset()
    return parts


def advance(p):
    """Returns numbers that depend on all state."""
    frames = p["random"].integers(256, size=(5, 6, 6)).astype("uint8")
    for time in range(3):
        p["stacks"].add(frames[time : time + 2], [time], 1.0, frames[time + 1 : time + 3], time == 2)
    episodes, rollout = p["off_policy"].collect(4), p["on_policy"].collect()

    @rlt.jit
    def update():
        pictures, batch = p["stacks"].sample(4), p["steps"].sample(6)
        windows = batch.observations.reshape(3, 2, 3)
        outputs = p["images"](pictures.observations, training=True), p["critics"](windows), p["memory"](windows)
        loss = sum(np.square(output - p["random"].normal(size=output.shape)).mean() for output in outputs)
        return loss, p["adam"].minimize(loss, max_grad_norm=1.0)

    relabelled = p["steps"].sample(4, hindsight=rlt.Hindsight(slice(0, 1), slice(1, 2), closeness))
    observations, rewards, *_ = p["functional"].step(relabelled.actions[:3])
    seen = [*update(), episodes.returns, rollout.rewards, rollout.log_probs, relabelled.rewards, observations, rewards]
    seen += [p["cart_pole"].step([0, 1])[0], *p["choices"].sample(observations), p["rounded"](np.eye(3))]
    seen += p["images"].statistics().values()
    return np.concatenate([np.ravel(array) for array in seen])


def after(rounds, dtype="float32"):
    parts = make(dtype)
    for _ in range(rounds):
        advance(parts)
    return parts


def future(parts, rounds=2):
    return np.concatenate([advance(parts) for _ in range(rounds)])


def make_robot():
    policy = nn.GaussianPolicy(nn.MLP(11, [4], 3, seed=0), -1.0)
    env = envs.MuJoCo("Hopper-v5", 2, seed=0)
    parts = {"env": env, "policy": policy, "runner": rlt.OnPolicyRunner(env, policy, 4, seed=0)}
    env.reset(), advance_robot(parts)
    return parts


def advance_robot(parts):
    rollout = parts["runner"].collect()
    seen = rollout.observations, rollout.rewards, *parts["env"].step(rollout.actions[0])[:2]
    return np.concatenate([np.ravel(array) for array in seen])


def plain_objects():
    """What pickles beside the components."""
    means = np.array([[0.5, -1.0]])
    squashed = nn.SquashedGaussianPolicy(nn.MLP(2, [], 4, dtype="float64", seed=0), bounds=(0, 3))
    return {
        "layers": layers(),
        "distributions": [
            nn.Gaussian(means, [0.1, 0.2]),
            nn.SquashedGaussian(means, 0.0),
            squashed.distribution(means),
            nn.Categorical([[0.1, 0.9, 0.3, 0.2]], sizes=[2, 2]),
        ],
        "hindsight": rlt.Hindsight(slice(0, 1), slice(1, 2), closeness),
        "episodes": make()["off_policy"].collect(8),
        "jit": rlt.jit(halve),
        "spec": envs.describe(envs.CartPole(2)),
    }


def mapped(path):
    return rlt.DictReplayBuffer(12, num_envs=2, sampler=rlt.Prioritized(0.5), path=path, seed=0)


def store(name, value):
    (FOLDER / f"{name}.pickle").write_bytes(pickle.dumps(value, 4))


def write_transitions():
    """Few, since IQL's checkpoint holds them all. It reads the file only when it starts."""
    os.chdir(tempfile.mkdtemp())
    observations = np.random.default_rng(0).normal(size=(41, 3))
    steps = {"observations": observations[:-1], "next_observations": observations[1:], "terminals": np.zeros(40, bool)}
    np.savez("steps.npz", **steps, actions=np.tanh(observations[1:, :1]), rewards=observations[1:, 2])


def write():
    FOLDER.mkdir()
    found = {f"first rounds {dtype}": future(make(dtype)) for dtype in ("float32", "float64")}
    for name, parts, go_on in (("newer", after(2), future), ("robot", make_robot(), advance_robot)):
        rlt.save(FOLDER / f"{name}.safetensors", **parts)
        store(name, parts)
        store(f"{name}_states", {key: part.state_dict() for key, part in parts.items()})
        found[name] = go_on(parts)
    store("plain", plain_objects())

    buffer, numbers = mapped(FOLDER / "mapped"), np.arange(36, dtype="int16").reshape(9, 2, 2)
    buffer.extend({"x": {"y": numbers}, "terminated": numbers[..., 0] % 7 == 3})
    buffer.update_priorities(np.arange(12), np.arange(12) + 1.0)
    found["mapped"] = buffer.sample_sequences(16, 2)["x"]["y"]

    write_transitions()
    for name in EXAMPLES:
        path = str(FOLDER / f"example_{name}.safetensors")
        trained(name, 32, checkpoint=path)
        found[f"example {name}"] = trained(name, 64, resume=path)
    store("results", {name: (array.dtype.name, array.tolist()) for name, array in found.items()})
    shutil.copy(FOLDER.parent / "public_names.txt", FOLDER)


if __name__ == "__main__":
    importlib.import_module("pinned_34474bb").write()  # so that pickles name its functions by the module
