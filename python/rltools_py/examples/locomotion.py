"""PPO teaches a quadruped to follow a velocity command, under domain randomization.

The robot is any MJCF with a free trunk, a position actuator for each other joint in their order, and a keyframe in
which it stands. The policy sees what such a robot can measure, with noise, over a few steps, and acts with a delay.
"""

import atexit
import functools
import importlib.resources
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import rltools_py as rlt
from rltools_py import envs, experiment, nn, optim
from rltools_py.experiment import option

States = dict[str, Any]
SECONDS, EPISODE_STEPS, HISTORY = 0.02, 500, 3  # of a step; in an episode; of readings that the policy sees
ACTION_SCALE = 0.3  # radians from the standing pose, for an action of 1
FASTEST = np.array([1.0, 0.5, 1.0])  # of a command: forward and sideways in m/s, and turning in rad/s
WEIGHTS = {"velocity": 1.0, "turning": 0.5, "bouncing": -0.5, "tilt": -3.0, "jerk": -0.01, "pose": -0.05}


@dataclass(frozen=True, kw_only=True)
class Config(experiment.Settings):
    """The settings of a training. Each is also a flag: `total_steps` is `--total-steps`."""

    model: str | None = option(None, "an MJCF file; unset, a small quadruped")
    keyframe: str = option("home", "in which it stands")
    seed: int = option(0, "sets the weights, the episodes and the noise")
    total_steps: int = option(3_000_000, "steps, rounded up to whole rollouts")
    num_envs: int = option(128, "environments that step together")
    steps: int = option(32, "steps of each environment in a rollout")
    batch_size: int = option(512, "rows in a minibatch")
    epochs: int = option(4, "passes over each rollout")
    hidden: tuple[int, ...] = option((128, 128), "hidden widths of the actor and of the critic")
    lr: float = option(1e-3, "Adam's learning rate, which falls to 0")
    gamma: float = option(0.97, "the discount")
    lam: float = option(0.95, "GAE's lambda")
    clip: float = option(0.2, "how far a probability ratio may move from 1")
    entropy_bonus: float = option(0.003, "the entropy's weight in the loss")
    checkpoint_every: int = experiment.setting("checkpoint_every", default=500_000)
    export: str | None = option(None, "an ONNX file for the trained policy")

    def __post_init__(self) -> None:
        experiment.require_positive(self, "total_steps", "epochs", "eval_episodes")


def to_body(quaternions: Any, vectors: Any) -> Any:
    """From the world's frame to the trunk's."""
    turned = 2 * np.cross(vectors, quaternions[:, 1:])
    return vectors + quaternions[:, :1] * turned + np.cross(turned, quaternions[:, 1:])


def down(qpos: Any) -> Any:
    """Gravity's direction, as the trunk feels it."""
    return to_body(qpos[:, 3:7], np.tile([0.0, 0.0, -1.0], (len(qpos), 1)))


@functools.lru_cache(maxsize=1)
def renderer_of(model: Any) -> Any:
    """It is slow to make, and does not pickle, so it is kept apart from the task."""
    import mujoco

    renderer = mujoco.Renderer(model, 240, 320)
    atexit.register(renderer.close)  # while its library is still loaded
    return renderer


class Task:
    """The environment's functions. `difficulty` is the curriculum: it scales the commands and the pushes."""

    def __init__(self, config: Config, difficulty: float = 0.5) -> None:
        path = config.model or str(importlib.resources.files("rltools_py.examples") / "quadruped.xml")
        self.physics, self.keyframe = envs.Physics(path, vary=["body_mass", "geom_friction"]), config.keyframe
        model, self.difficulty = self.physics.model, rlt.State(np.float32(difficulty))
        if model.jnt_type[0] != 0 or model.nq != 7 + model.nu:
            raise ValueError(f"Config: model is {path!r}, expected a free trunk and an actuator for each other joint.")
        standing = self.physics.start(1, self.keyframe).qpos[0]
        self.pose, self.height, self.trunk = standing[7:], standing[2], model.jnt_bodyid[0]
        self.substeps = max(round(SECONDS / model.opt.timestep), 1)
        self.noise = np.repeat([0.05, 0.03, 0.01, 0.03, 0, 0], [3, 3, model.nu, model.nu, model.nu, 3])

    def readings(self, qpos: Any, qvel: Any, actions: Any, commands: Any) -> Any:
        """What the robot knows at one step: its gyroscope, gravity, its joints, its last action and the command."""
        return np.concatenate(
            [0.25 * qvel[:, 3:6], down(qpos), qpos[:, 7:] - self.pose, 0.05 * qvel[:, 6:], actions, commands], -1
        )

    def measure(self, states: States, random: Any) -> Any:
        exact = self.readings(states["data"].qpos, states["data"].qvel, states["actions"], states["commands"])
        return (exact + self.noise * random.uniform(-1, 1, exact.shape)).astype(np.float32)

    def draw_commands(self, random: Any, count: int) -> Any:
        return self.difficulty.value * FASTEST * random.uniform(-1, 1, (count, 3))

    def reset(self, random: Any, count: int) -> States:
        data = self.physics.start(count, self.keyframe)
        data.model.body_mass[:, self.trunk] *= random.uniform(0.8, 1.3, count)
        data.model.geom_friction[:, :, 0] = random.uniform(0.5, 1.2, (count, 1))
        data.qpos[:, 7:] += random.uniform(-0.1, 0.1, (count, len(self.pose)))
        states = {
            "data": self.physics.forward(data),
            "commands": self.draw_commands(random, count),
            "actions": np.zeros((count, len(self.pose))),
            "is_late": random.random(count) < 0.5,  # its actions arrive a step later
            "steps": np.zeros(count, int),
            "sums": {name: np.zeros(count) for name in (*WEIGHTS, "error")},
        }
        return states | {"history": self.measure(states, random)[:, None].repeat(HISTORY, 1)}

    def step(self, states: States, actions: Any, random: Any) -> tuple[States, Any, Any]:
        data, commands, count = states["data"], states["commands"], len(actions)
        data.ctrl[...] = self.pose + ACTION_SCALE * np.where(states["is_late"][:, None], states["actions"], actions)
        is_pushed = random.random((count, 1)) < SECONDS / 4
        data.qvel[:, :2] += is_pushed * self.difficulty.value * random.uniform(-0.5, 0.5, (count, 2))
        states["data"] = data = self.physics.step(data, self.substeps)

        velocity, gravity = to_body(data.qpos[:, 3:7], data.qvel[:, :3]), down(data.qpos)
        error = np.linalg.norm(velocity[:, :2] - commands[:, :2], axis=-1)
        terms = {
            "velocity": np.exp(-(error**2) / 0.15),
            "turning": np.exp(-((data.qvel[:, 5] - commands[:, 2]) ** 2) / 0.25),
            "bouncing": velocity[:, 2] ** 2,
            "tilt": (gravity[:, :2] ** 2).sum(-1),
            "jerk": ((actions - states["actions"]) ** 2).sum(-1),
            "pose": ((data.qpos[:, 7:] - self.pose) ** 2).sum(-1),
        }
        terms = {name: WEIGHTS[name] * term for name, term in terms.items()}
        states["sums"] = {name: states["sums"][name] + term for name, term in (terms | {"error": error}).items()}

        is_new = random.random((count, 1)) < SECONDS / 5
        states |= {"commands": np.where(is_new, self.draw_commands(random, count), commands), "actions": actions}
        states["history"] = np.concatenate([self.measure(states, random)[:, None], states["history"][:, :-1]], 1)
        states["steps"] += 1
        return states, 0.1 * np.maximum(sum(terms.values()), 0), self.has_fallen(data)

    def has_fallen(self, data: Any) -> Any:
        return (down(data.qpos)[:, 2] > -0.5) | (data.qpos[:, 2] < 0.5 * self.height) | data.unstable

    def observe(self, states: States) -> Any:
        """The newest readings come first."""
        return states["history"].reshape(len(states["steps"]), -1)

    def privileged(self, states: States) -> Any:
        data = states["data"]
        exact = self.readings(data.qpos, data.qvel, states["actions"], states["commands"])
        hidden = (
            data.qpos[:, 2],
            data.model.body_mass[:, self.trunk],
            data.model.geom_friction[:, 0, 0],
            states["is_late"],
        )
        return np.concatenate([exact, to_body(data.qpos[:, 3:7], data.qvel[:, :3]), np.stack(hidden, -1)], -1)

    def infos(self, states: States) -> dict[str, Any]:
        """An episode's mean of each reward term and of the velocity's error, and whether it fell."""
        means = {name: total / np.maximum(states["steps"], 1) for name, total in states["sums"].items()}
        return means | {"fell": self.has_fallen(states["data"])}

    def render(self, state: States) -> Any:
        """A picture of one robot, from a camera that follows it."""
        import mujoco

        model, camera = self.physics.model, mujoco.MjvCamera()
        data = mujoco.MjData(model)
        data.qpos, camera.lookat = state["data"].qpos, state["data"].qpos[:3]
        mujoco.mj_forward(model, data)
        camera.distance, camera.azimuth, camera.elevation = 4 * self.height, 120, -20
        renderer_of(model).update_scene(data, camera)
        return renderer_of(model).render()

    def make(self, count: int) -> envs.Functional:
        """That many environments."""
        bounds = np.full(len(self.pose), -4.0), np.full(len(self.pose), 4.0)
        seeing: dict[str, Any] = {"observe": self.observe, "privileged": self.privileged, "infos": self.infos}
        return envs.Functional(
            self.reset, self.step, bounds, count, render=self.render, step_limit=EPISODE_STEPS, **seeing
        )


LOGGED = *WEIGHTS, "error", "fell"


@dataclass
class Agent(experiment.Agent):
    """What `train` gives: the `policy`, its `normalizer`, and the learning `curve`."""

    normalizer: Any = None

    def act(self, observations: Any) -> Any:
        """Noiseless actions for raw observations."""
        return super().act(self.normalizer.normalize(observations))

    def evaluate(self) -> Any:
        """The returns of new episodes at the full difficulty, without the policy's noise."""
        return experiment.evaluate(
            self.config, self.policy, Task(self.config, 1.0).make(20), normalizer=self.normalizer
        )


def build(config: Config, env: envs.Functional, task: Task) -> dict[str, Any]:
    """All that a training consists of, and so all that a checkpoint holds."""
    spec = envs.describe(env)
    actor = nn.MLP(spec.observation_dim, config.hidden, spec.action_dim, "elu", seed=2 * config.seed)
    policy, critic = (
        nn.GaussianPolicy(actor, -0.5),
        nn.MLP(spec.critic_dim, config.hidden, 1, "elu", seed=2 * config.seed + 1),
    )
    own: dict[str, Any] = {"critic": critic, "normalizer": rlt.RunningNormalizer(spec.observation_dim)}
    own["critic_normalizer"] = rlt.RunningNormalizer(spec.critic_dim)
    runner = rlt.OnPolicyRunner(env, policy, config.steps, infos=LOGGED, seed=config.seed, **own)
    optimizer = optim.Adam([policy, critic], config.lr)
    return own | {
        "policy": policy,
        "optimizer": optimizer,
        "runner": runner,
        "difficulty": task.difficulty,
        "curve": [],
    }


def train(config: Config, *, callback: experiment.Callback | None = None) -> Agent:
    """Train an agent. `callback(agent, steps)` follows each round, and stops it by True."""
    task, size = Task(config), config.steps * config.num_envs
    env = task.make(config.num_envs)
    parts = experiment.resume(config, env=env) or build(config, env, task)
    task.difficulty.assign(parts["difficulty"].value)
    parts["difficulty"] = task.difficulty
    policy, critic, optimizer, runner = (parts[name] for name in ("policy", "critic", "optimizer", "runner"))

    @rlt.jit
    def learn(batch: rlt.Minibatch) -> None:
        distribution = policy.distribution(batch.observations)
        advantages = (batch.advantages - batch.advantages.mean()) / (batch.advantages.std() + 1e-8)
        ratios = np.exp(distribution.log_prob(batch.actions) - batch.log_probs)
        gains = np.minimum(ratios * advantages, ratios.clip(1 - config.clip, 1 + config.clip) * advantages)
        errors = (critic(batch.privileged)[:, 0] - batch.returns) ** 2
        loss = 0.5 * errors.mean() - gains.mean() - config.entropy_bonus * distribution.entropy().mean()
        optimizer.minimize(loss, max_grad_norm=1.0)

    @rlt.jit
    def iteration(steps: float) -> None:
        optimizer.lr = config.lr * (1 - steps / config.total_steps)
        rollout = runner.collect()
        advantages, returns = rollout.gae(config.gamma, config.lam)
        for _ in range(config.epochs):
            learn.map(rollout.minibatches(config.batch_size, advantages=advantages, returns=returns))

    agent = Agent(config, envs.describe(env), policy, parts["curve"], parts["normalizer"])
    with experiment.Run(config, parts, *LOGGED, "difficulty", agent=agent, callback=callback) as run:
        for steps in run.rounds(size):
            iteration(float(steps - size))
            episodes = runner.episodes()
            if len(episodes.returns):
                means = {name: np.mean([info[name] for info in episodes.infos]) for name in LOGGED}
                if means["velocity"] > 0.6:  # it follows these commands well enough for harder ones
                    task.difficulty.assign(min(task.difficulty.value + len(episodes.returns) / 2000, 1.0))
                run.record(episodes.returns, *means.values(), task.difficulty.value)
    if config.export:
        policy.export_onnx(config.export, agent.normalizer, bounds=(agent.spec.action_low, agent.spec.action_high))
    return agent


def main(arguments: Sequence[str] | None = None) -> None:
    """The command line."""
    experiment.cli(Config, train, __doc__, arguments)


if __name__ == "__main__":
    main()
