"""Types that several tests use, so that each is compiled once."""

from pathlib import Path

from rltools_py import envs, nn, templates

CALLS = Path(__file__).with_name("calls.h")


def small_runner(log_std=0.0, seed=0):
    """12 steps of 3 pendulums, whose episodes last 5 steps."""
    policy = nn.GaussianPolicy(nn.MLP(3, [4], 1, "tanh", dtype="float64", seed=0), log_std)
    return templates.OnPolicyRunner(envs.Pendulum(3, step_limit=5), policy, 12, seed=seed)


def built_in_network(seed=0, name="features"):
    return nn.Sequential(3, nn.Group(name, nn.Dense(32, "relu")), nn.Dense(32, "relu"), nn.Dense(1), seed=seed)


def built_in_objects():
    model = templates.Model(built_in_network(), 256)
    return {
        "buffer": templates.ReplayBuffer(3, 1, 10_000),
        "normalizer": templates.RunningNormalizer(3, 256),
        "model": model,
        "runner": templates.OnPolicyRunner(envs.Pendulum(4), model, 1024),
    }
