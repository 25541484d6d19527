"""What release 0e49086 computed and saved. Run as a script on that release, this writes `data/0e49086/`."""

import pickle
from pathlib import Path

import gymnasium
import numpy as np

import everything
import rltools_py as rlt
from helpers import gradients, mixed, normalizer_for, values
from rltools_py import envs, nn, optim
from rltools_py.examples import ppo, sac

FOLDER = Path(__file__).parent / "data" / "0e49086"
ACTIVATIONS = ("identity", "relu", "tanh", "fast_tanh", "sigmoid", "rl_tools_gelu")
ENVIRONMENTS = ("Pendulum", "Acrobot", "Reacher", "Flag", "Memory", "Quadrotor", "Bottleneck")
PPO = {"num_envs": 2, "steps": 16, "batch_size": 16, "hidden": (8,), "progress": False}
SAC = {"warmup_steps": 10, "batch_size": 8, "capacity": 100, "hidden": (8,), "progress": False}


def networks(dtype):
    random = np.random.default_rng(0)
    models = {name: nn.MLP(5, [16, 7], 2, name, dtype=dtype, seed=1) for name in ACTIVATIONS}
    models |= {"orthogonal": nn.MLP(5, [9], 3, init="orthogonal", dtype=dtype, seed=2), "mixed": mixed(dtype)}
    for name, model in models.items():
        x = random.normal(size=(4, 3, model.input_dim))
        recurrence = {"reset": random.random((4, 3)) < 0.3, "state": random.random((3, 7))} if model.state_dim else {}
        yield f"{name} weights", values(model)
        yield f"{name} forward", (y := model.forward(x, **recurrence))
        yield f"{name} input gradient", model.backward(random.normal(size=y.shape), input_gradient=True)
        yield f"{name} gradients", gradients(model)
        yield f"{name} step", np.concatenate(model.step(x[0]), -1)


def optimizers(dtype):
    random = np.random.default_rng(0)
    for kind, options in ((optim.Adam, {}), (optim.SGD, {"momentum": 0.9}), (optim.Lamb, {})):
        model = nn.Sequential(5, nn.Group("first", nn.Dense(20, "tanh")), nn.Dense(2), dtype=dtype, seed=0)
        optimizer = kind(model, 0.01, weight_decay=0.1, bias_lr_factor=2, **options)
        for step in range(4):
            optimizer.zero_grad()
            loss = rlt.mse_loss(model.forward(random.normal(size=(9, 5))), random.normal(size=(9, 2)), weight=0.5)
            model.backward(loss.d_predictions)
            yield f"{kind.__name__} {step}", [loss.loss, optimizer.clip_grad_norm(0.5)]
            optimizer.step(freeze=nn.Only("first") if step == 2 else None)
        yield kind.__name__, values(model)


def policies(dtype):
    x, d, advantages = np.random.default_rng(0).normal(size=(3, 11, 4))
    for kind in (nn.GaussianPolicy, nn.CategoricalPolicy, nn.SquashedGaussianPolicy):
        policy, name = kind(nn.MLP(4, [8], 6, dtype=dtype, seed=0)), kind.__name__
        actions, log_probs = policy.sample(x)
        if kind is nn.SquashedGaussianPolicy:
            results = policy.forward(x)
            loss = rlt.sac_actor_loss([d[:, 0], d[:, 1]], results[1], 0.3)
            policy.backward(d[:, :3], loss.d_log_probs)
        else:
            results = policy.forward(1.5 * x, actions)
            loss = rlt.ppo_loss(results[0], log_probs, advantages[:, 0], results[1], clip=0.1, entropy_bonus=0.1)
            policy.backward(loss.d_log_probs, loss.d_entropies)
        for index, array in enumerate([policy(x), actions, log_probs, *results, *loss, gradients(policy)]):
            yield f"{name} {index}", array


def buffers(dtype):
    random = np.random.default_rng(0)
    step = [*(random.normal(size=(40, 2, *row)) for row in ((3,), (1,), (), (3,))), *(random.random((2, 40, 2)) < 0.1)]
    for name, buffer in {
        "uniform": rlt.ReplayBuffer(3, 1, 50, num_envs=2, dtype=dtype, seed=0),
        "prioritized": rlt.ReplayBuffer(3, 1, 50, num_envs=2, sampler=rlt.Prioritized(), dtype=dtype, seed=0),
        "finite": rlt.FiniteHorizonReplayBuffer(3, 1, 50, 3, num_envs=2, dtype=dtype, seed=0),
    }.items():
        buffer.extend(*step, mask=random.random((40, 2)) < 0.9)
        if buffer.sampler:
            buffer.update_priorities(np.arange(50), random.random(50))
        for index, batch in enumerate([buffer.sample(8), buffer.sample(8, n_step=3), buffer.sample_sequences(4, 3)]):
            for field in batch.__slots__:
                if getattr(batch, field) is not None:
                    yield f"{name} {index} {field}", getattr(batch, field)
    for rule, size in (("exact", None), ("batch_average", 40)):
        normalizer = rlt.RunningNormalizer(3, rule=rule, batch_size=size, clip=1.5, dtype=dtype)
        for rows in step[0].swapaxes(0, 1):
            normalizer.update(rows)
        yield rule, normalizer.normalize(step[3][0])


def rollouts(dtype):
    tasks = {name: getattr(envs, name)(3, dtype=dtype) for name in ENVIRONMENTS}
    for name, env in (tasks | {"CartPole": gymnasium.make_vec("CartPole-v1", 3)}).items():
        spec = envs.describe(env)
        model = nn.MLP(spec.observation_dim, [8], spec.action_dim, "tanh", dtype=dtype, seed=0)
        policy = nn.CategoricalPolicy(model) if spec.discrete else nn.GaussianPolicy(model, -0.5)
        options = {"critic": nn.MLP(spec.critic_dim, [8], 1, dtype=dtype, seed=1), "seed": 0}
        options |= {} if spec.discrete else {"step_limit": 4}
        runner = rlt.OnPolicyRunner(env, policy, 30 if spec.discrete else 6, **options)
        rollout = runner.collect()
        for field, array in vars(rollout).items():
            if isinstance(array, np.ndarray):
                yield f"{name} {field}", array
        yield f"{name} order", next(rollout.minibatches(8)).indices
        if name in ("CartPole", "Memory", "Reacher"):
            normalizer = normalizer_for(spec.observation_dim, dtype=dtype)
            yield f"{name} scores", rlt.evaluate(env, policy, 5, normalizer=normalizer, seed=0)


TOPICS = (networks, optimizers, policies, buffers, rollouts)


def results(topic, dtype):
    return {f"{topic.__name__} {dtype} {name}": np.array(array) for name, array in topic(dtype)}


def plain_objects():
    """What pickles beside the components of `everything`."""
    parts = everything.after(2)
    rollout, layers = parts["rollout"], [nn.Dense(2, "tanh", init="orthogonal"), nn.GRU(3), nn.Standardize()]
    started = [getattr(envs, name)(2, seed=0) for name in ENVIRONMENTS]
    for env in started:
        env.reset()
    return {
        "envs": started,
        "layers": [nn.Group("g", *layers), nn.Parallel(nn.Branch(slice(0, 1), nn.Dense(2)), nn.Branch(slice(1, 3)))],
        "batches": [parts["buffer"].sample(2), parts["named"].sample(2), next(rollout.minibatches(2))],
        "losses": [rlt.mse_loss([1.0], [3.0]), rlt.ppo_loss([0.0], [0.0], [2.0]), rlt.sac_actor_loss([[1]], [0], 1)],
        "module": mixed().to_torch(),
    }


def sb3_buffers():
    """Each holds 5 steps of 2 environments, the last two of 7 having overwritten the first."""
    from rltools_py.integrations import sb3

    box = gymnasium.spaces.Box(-99, 99, (2,))
    made = {
        "box": sb3.ReplayBuffer(10, box, box, "cpu", 2, n_steps=2, gamma=0.5, seed=0),
        "dict": sb3.ReplayBuffer(10, gymnasium.spaces.Dict(a=box, b=box), box, "cpu", 2, seed=0),
    }
    for step in range(7):
        rows = np.array([[step, 0], [step, 1]], np.float32)
        rest = -rows, rows[:, 0] + 10 * rows[:, 1], np.array([step == 3, False]), [{}, {}]
        made["box"].add(rows, rows + 1, *rest)
        made["dict"].add({"a": rows, "b": 2 * rows}, {"a": rows + 1, "b": rows}, *rest)
    return made


def mapped(path):
    return rlt.DictReplayBuffer(8, sampler=rlt.Prioritized(0.5), path=path, seed=0)


def write():
    FOLDER.mkdir()
    found = {k: v for topic in TOPICS for dtype in ("float32", "float64") for k, v in results(topic, dtype).items()}
    parts = everything.after(2)
    rlt.save(FOLDER / "everything.safetensors", **parts)
    for name, value in {"everything": parts, "plain": plain_objects(), "sb3": sb3_buffers()}.items():
        (FOLDER / f"{name}.pickle").write_bytes(pickle.dumps(value, 4))
    (FOLDER / "states.pickle").write_bytes(pickle.dumps({name: part.state_dict() for name, part in parts.items()}, 4))
    found["future"] = everything.future(parts)
    buffer = mapped(FOLDER / "mapped")
    buffer.extend({"x": {"y": np.arange(22, dtype="int16").reshape(11, 2)}, "terminated": np.arange(11) == 5})
    buffer.update_priorities(np.arange(8), np.arange(8) + 1.0)
    found["mapped"] = buffer.sample_sequences(16, 2)["x"]["y"]
    for name, example, settings in (("ppo", ppo, PPO), ("sac", sac, SAC)):
        path = str(FOLDER / f"{name}.safetensors")
        example.train(example.Config(total_steps=32, checkpoint=path, **settings))
        found[name] = values(example.train(example.Config(total_steps=64, resume=path, **settings)).policy)
    (FOLDER / "results.pickle").write_bytes(pickle.dumps({k: (v.dtype.name, v.tolist()) for k, v in found.items()}, 4))


if __name__ == "__main__":
    write()
