"""One of each component, linked, and a round of calls that uses them all."""

import numpy as np

import rltools_py as rlt
from rltools_py import envs, nn, optim


def make(seed=0):
    halves = nn.Parallel(nn.Branch(slice(0, 2), nn.Group('a "b"', nn.Dense(3, "tanh"))), nn.Branch(slice(2, 3)))
    model = nn.Sequential(3, nn.Standardize(), halves, nn.GRU(4), nn.Dense(1), seed=seed)
    policy, critic = (
        nn.GaussianPolicy(model, log_std_group="noise"),
        nn.Sequential(3, nn.GRU(8), nn.Dense(1), seed=seed),
    )
    normalizer, temperature, sampler = rlt.RunningNormalizer(3, clip=5), nn.Temperature(-1), rlt.Prioritized(0.7)
    runner = rlt.OnPolicyRunner(
        envs.Pendulum(2), policy, 5, critic=critic, normalizer=normalizer, step_limit=7, seed=seed
    )
    parts = {
        "policy": policy,
        "critic": critic,
        "normalizer": normalizer,
        "averager": rlt.RunningNormalizer(3, rule="batch_average", batch_size=10, dtype="float64"),
        "temperature": temperature,
        "variable": nn.Variable([[1, 2]], group="free"),
        "runner": runner,
        "rollout": runner.collect().copy(),
        "adam": optim.Adam([policy, temperature], 0.01, weight_decay={"normal": 0.1}),
        "sgd": optim.SGD(critic, 0.001, 0.9),
        "lamb": optim.Lamb(critic, 0.01, bias_lr_factor=2),
        "squashed": nn.SquashedGaussianPolicy(nn.MLP(3, [5], 2, seed=seed)),
        "categorical": nn.CategoricalPolicy(nn.MLP(3, [5], 2, seed=seed)),
        "buffer": rlt.ReplayBuffer(3, 1, 50, privileged_dim=1, state_dim=1, num_envs=2, sampler=sampler, seed=seed),
        "finite": rlt.FiniteHorizonReplayBuffer(3, 1, 12, 2, seed=seed),
        "named": rlt.DictReplayBuffer(13, sampler=sampler, seed=seed),
        "trajectories": rlt.TrajectoryBuffer(3, 1, 3, keep_incomplete=True),
        "env": envs.Pendulum(2, seed=seed),
    }
    parts["env"].reset()
    return parts


def advance(parts):
    """Returns numbers that depend on all state."""
    p, seen = parts, [next(parts["rollout"].minibatches(4)).observations]
    r = p["runner"].collect()
    advantages, returns = r.gae()
    log_probs, _ = p["policy"].forward(r.observations, r.actions, state=r.policy_state, reset=r.reset)
    p["policy"].backward(rlt.ppo_loss(log_probs, r.log_probs, advantages).d_log_probs)
    p["critic"].backward(rlt.mse_loss(p["critic"].forward(r.observations), returns).d_predictions)
    p["temperature"].backward(log_probs)
    for name in ("adam", "sgd", "lamb"):
        p[name].step()
        p[name].lr *= 0.9
    p["averager"].update(r.observations)
    p["variable"].value += r.rewards[0]
    step = r.observations, r.actions, r.rewards, r.final_observations, r.terminated, r.truncated
    extras = dict.fromkeys(("privileged", "next_privileged", "state", "next_state"), returns)
    p["buffer"].extend(*step, **extras, mask=r.actions[..., 0] > -1)
    p["finite"].extend(*(array[:, 0] for array in step))
    p["named"].push({"a": {"b": r.observations.astype("complex128")}, "terminated": r.truncated > 0})
    p["trajectories"].add(*(array[0, 0] for array in step[:5]), value=returns[0, 0])
    batch, windows = p["buffer"].sample(6, n_step=3), p["named"].sample_sequences(3, 2)
    p["buffer"].update_priorities(batch.indices, np.abs(batch.rewards))
    p["named"].update_priorities(windows.indices, np.abs(batch.rewards[:3]))
    p["buffer"].sampler.beta *= 1.1
    seen += [p["trajectories"].get(flat=True)["advantages"]] if p["trajectories"].full else []
    seen += [advantages, r.episode_returns, batch.next_states, batch.privileged, batch.weights, windows.weights]
    seen += [windows["a"]["b"].real, p["finite"].sample(3).horizon_returns, p["buffer"].episode_starts]
    seen += [p[name].sample(r.observations)[1] for name in ("policy", "squashed", "categorical")]
    seen += [p["env"].step(r.actions[0])[0], p["averager"].std, p["temperature"](), p["variable"].value]
    return np.concatenate([np.ravel(array) for array in seen])


def after(rounds, seed=0):
    parts = make(seed)
    for _ in range(rounds):
        advance(parts)
    return parts


def future(parts, rounds=3):
    return np.concatenate([advance(parts) for _ in range(rounds)])
