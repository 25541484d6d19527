"""The examples' trainings in Stable-Baselines3 and sb3-contrib, with the same settings, on Gymnasium's environments."""

import math
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
import sb3_contrib
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecNormalize

from rltools_py.examples import dqn, ppo, ppo_recurrent, sac, td3, tqc


def gymnasium_env(name: str) -> gymnasium.Env:
    """Gymnasium's own form of one of our environments. It has no Memory, so that is ours."""
    if name == "pendulum":  # with the native one's actions, from -1 to 1
        return gymnasium.wrappers.RescaleAction(gymnasium.make("Pendulum-v1"), np.float32(-1), np.float32(1))
    return gymnasium.make(
        {"cartpole": "CartPole-v1", "memory": "rltools_py/Memory-v0"}.get(name, name.removeprefix("mujoco/"))
    )


def _on_policy(config: Any) -> dict[str, Any]:
    return {
        "n_steps": config.steps,
        "n_epochs": config.epochs,
        "gae_lambda": config.lam,
        "clip_range": config.clip,
        "ent_coef": config.entropy_bonus,
        "max_grad_norm": config.max_grad_norm,
    }


def _off_policy(config: Any, **network: Any) -> dict[str, Any]:
    sizes = {"buffer_size": min(config.capacity, config.total_steps), "batch_size": config.batch_size}
    options = {"learning_starts": config.warmup_steps, "policy_kwargs": {"net_arch": list(config.hidden), **network}}
    return {"policy": "MlpPolicy", "env": gymnasium_env(config.env), **sizes, **options}


def _ppo(config: ppo.Config, **shared: Any) -> Any:
    def make() -> gymnasium.Env:
        env, scale = gymnasium_env(config.env), config.reward_scale
        return env if scale == 1 else gymnasium.wrappers.TransformReward(env, lambda reward: reward * scale)

    env = VecNormalize(make_vec_env(make, config.num_envs, seed=config.seed), norm_reward=False)
    network = {
        "net_arch": list(config.hidden),
        "activation_fn": {"relu": torch.nn.ReLU, "tanh": torch.nn.Tanh}[config.activation],
        "log_std_init": math.log(config.initial_std),
    }
    options = {"batch_size": config.batch_size, "vf_coef": config.value_weight, "policy_kwargs": network}
    return sb3.PPO("MlpPolicy", env, **options, **_on_policy(config), **shared)


def _ppo_recurrent(config: ppo_recurrent.Config, **shared: Any) -> Any:
    """It has an LSTM, and no GRU."""
    env = make_vec_env(lambda: gymnasium_env(config.env), config.num_envs, seed=config.seed)
    network = {
        "net_arch": list(config.hidden),
        "lstm_hidden_size": config.memory,
        "log_std_init": math.log(config.initial_std),
    }
    options = {"batch_size": config.batch_envs * config.steps, "policy_kwargs": network}
    return sb3_contrib.RecurrentPPO("MlpLstmPolicy", env, **options, **_on_policy(config), **shared)


def _sac(config: sac.Config, **shared: Any) -> Any:
    return sb3.SAC(tau=config.tau, **_off_policy(config), **shared)


def _td3(config: td3.Config, **shared: Any) -> Any:
    options = _off_policy(config)
    zeros = np.zeros(options["env"].action_space.shape)
    options |= {"target_policy_noise": config.target_noise, "target_noise_clip": config.target_noise_clip}
    noise = NormalActionNoise(zeros, zeros + config.exploration_noise)
    return sb3.TD3(tau=config.tau, action_noise=noise, policy_delay=config.policy_delay, **options, **shared)


def _tqc(config: tqc.Config, **shared: Any) -> Any:
    options = _off_policy(config, n_critics=config.critics, n_quantiles=config.quantiles)
    return sb3_contrib.TQC(tau=config.tau, top_quantiles_to_drop_per_net=config.dropped, **options, **shared)


class MinAtarFeatures(BaseFeaturesExtractor):
    def __init__(self, space: gymnasium.spaces.Box) -> None:
        height, width, channels = space.shape
        super().__init__(space, 16 * (height - 2) * (width - 2))
        self.convolution = torch.nn.Conv2d(channels, 16, 3)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.convolution(images.permute(0, 3, 1, 2)).relu().flatten(1)


def _dqn(config: dqn.Config, **shared: Any) -> Any:
    """It is not double."""
    features = {"features_extractor_class": MinAtarFeatures} if config.env.startswith("MinAtar") else {}
    return sb3.DQN(
        train_freq=config.train_every,
        gradient_steps=config.updates,
        target_update_interval=config.target_every,
        exploration_fraction=config.exploration_steps / config.total_steps,
        exploration_final_eps=config.final_epsilon,
        max_grad_norm=config.max_grad_norm,
        **_off_policy(config, **features),
        **shared,
    )


MAKERS: dict[type, Callable[..., Any]] = {
    ppo.Config: _ppo,
    ppo_recurrent.Config: _ppo_recurrent,
    sac.Config: _sac,
    td3.Config: _td3,
    tqc.Config: _tqc,
    dqn.Config: _dqn,
}


def train(config: Any, callback: Callable[..., bool] | None = None) -> Any:
    """SB3 calls `callback` at each step."""
    model = MAKERS[type(config)](config, learning_rate=config.lr, gamma=config.gamma, seed=config.seed, device="cpu")
    return model.learn(config.total_steps, callback)


def warm_up() -> None:
    """torch loads much at its first use."""
    train(sac.Config(total_steps=110))


def actor(model: Any) -> Callable[[Any, bool], Any]:
    """Its noiseless action for an observation, given whether that starts an episode."""
    state, normalizer = None, model.get_vec_normalize_env()

    def act(observation: Any, starts: bool) -> Any:
        nonlocal state
        seen = normalizer.normalize_obs(observation) if normalizer else observation
        action, state = model.predict(seen, None if starts else state, deterministic=True)
        return action

    return act
