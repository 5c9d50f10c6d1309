"""What the benchmarks run."""

import dataclasses
import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

import purerl
from purerl.formats.configs import with_version_1_defaults

REJAX, JAXNASIUM, PLAIN, CONVOLUTION = "Rejax", "jaxnasium", "the plain loop", "linen.Conv"
SB3, CONTRIB, SBX = "Stable-Baselines3", "sb3-contrib", "sbx"
POOLED = "Stable-Baselines3 with EnvPool"


class Workload(NamedTuple):
    """A row of the speed benchmark.

    Attributes:
        peers: Each one's timesteps. A very slow one runs part of the budget.
    """

    title: str
    config: Any
    seeds: int
    peers: dict[str, int]


def plain(cls: type[purerl.Config], **values: Any) -> Any:
    """A config that derives nothing and adds nothing to the paper, so that peers can match it."""
    return cls(**with_version_1_defaults(values, cls))


_PLAIN = {"normalize_observations": False, "normalize_values": False, "hidden_sizes": (64, 64)}
_A2C = plain(
    purerl.A2CConfig,
    env="CartPole-v1",
    total_timesteps=128_000,
    num_envs=16,
    num_steps=8,
    gae_lambda=0.95,
    optimizer="adam",
    optimizer_eps=1e-5,
    learning_rate=2e-3,
    activation="tanh",
    normalize_advantages=True,
    **_PLAIN,
)
_PPO = {"num_steps": 128, "num_epochs": 4, "num_minibatches": 4, **_PLAIN}
_REPLAY = {
    "env": "CartPole-v1",
    "num_envs": 10,
    "num_steps": 1,
    "updates_per_iteration": 1,
    "batch_size": 256,
    "buffer_size": 200_000,
    "learning_starts": 100,
    "activation": "relu",
    "n_step": 1,
    "double_q": False,
    "dueling": False,
    "layer_norm": False,
    "normalize_observations": False,
}
_QUANTILES = plain(
    purerl.QRDQNConfig, total_timesteps=50_000, hidden_sizes=(128, 128), num_quantiles=20, **_REPLAY
)
_PQN = plain(
    purerl.PQNConfig, env="CartPole-v1", total_timesteps=128_000, normalize_observations=False
)
_PENDULUM = {
    "env": "Pendulum-v1",
    "total_timesteps": 3_200,
    "num_envs": 4,
    "batch_size": 256,
    "hidden_sizes": (64, 64),
    "buffer_size": 20_000,
    "learning_starts": 8,
    "normalize_observations": False,
}
_SAC, _TD3 = plain(purerl.SACConfig, **_PENDULUM), plain(purerl.TD3Config, **_PENDULUM)
_SPREAD = {
    "env": "MPE_simple_spread_v3",
    "total_timesteps": 102_400,
    "num_envs": 16,
    "activation": "tanh",
    **_PPO,
}
_IQN = plain(
    purerl.IQNConfig,
    total_timesteps=4_000,
    hidden_sizes=(64, 64, 64),
    num_quantiles=32,
    **_REPLAY | {"activation": "swish", "batch_size": 64, "buffer_size": 10_000},
)
_HOPPER = {"env": "gymnasium:Hopper-v5", "normalize_observations": False}
_PONG = {
    "env": "atari:Pong",
    "image_encoder": "nature",
    "activation": "relu",
    "layer_norm": False,
    "normalize_observations": False,
}

WORKLOADS = {
    "a2c": Workload(
        "A2C, CartPole, 16 seeds",
        _A2C,
        16,
        {REJAX: 128_000, JAXNASIUM: 128_000},
    ),
    "a2c1": Workload(
        "A2C, CartPole, 1 seed",
        dataclasses.replace(_A2C, total_timesteps=640_000),
        1,
        {REJAX: 640_000, JAXNASIUM: 640_000, SB3: 25_600},
    ),
    "ppo": Workload(
        "PPO, CartPole, 16 seeds",
        plain(
            purerl.PPOConfig,
            env="CartPole-v1",
            total_timesteps=25_600,
            num_envs=4,
            activation="tanh",
            **_PPO,
        ),
        16,
        {REJAX: 25_600, JAXNASIUM: 25_600},
    ),
    "dqn": Workload(
        "DQN, CartPole, 4 seeds",
        plain(purerl.DQNConfig, total_timesteps=40_000, hidden_sizes=(64, 64), **_REPLAY),
        4,
        {PLAIN: 40_000, REJAX: 3_000, JAXNASIUM: 3_000},
    ),
    "qrdqn": Workload("QR-DQN, 20 quantiles, 1 seed", _QUANTILES, 1, {CONTRIB: 4_000}),
    "qrdqn4": Workload(
        "QR-DQN, 20 quantiles, 4 seeds",
        dataclasses.replace(_QUANTILES, total_timesteps=20_000),
        4,
        {},
    ),
    "qrdqn200": Workload(
        "QR-DQN, 200 quantiles, 1 seed",
        dataclasses.replace(_QUANTILES, total_timesteps=10_000, num_quantiles=200),
        1,
        {CONTRIB: 300},
    ),
    "pqn": Workload(
        "PQN, CartPole, 4 seeds",
        _PQN,
        4,
        {REJAX: 128_000, JAXNASIUM: 128_000},
    ),
    "iqn": Workload("IQN, CartPole, 4 seeds", _IQN, 4, {REJAX: 4_000}),
    "sac": Workload(
        "SAC, Pendulum, 4 seeds",
        _SAC,
        4,
        {PLAIN: 3_200, REJAX: 3_200, JAXNASIUM: 3_200, SBX: 1_600},
    ),
    "td3": Workload("TD3, Pendulum, 4 seeds", _TD3, 4, {REJAX: 3_200, SBX: 1_600}),
    "ippo": Workload(
        "IPPO, simple_spread, 4 seeds",
        plain(purerl.IPPOConfig, **_SPREAD | {"total_timesteps": 61_440}),
        4,
        {},
    ),
    "minatar": Workload(
        "PPO, Breakout-MinAtar, 1 seed",
        plain(
            purerl.PPOConfig,
            env="Breakout-MinAtar",
            total_timesteps=40_960,
            num_envs=16,
            activation="relu",
            conv_channels=(16,),
            torso_sizes=(128,),
            **_PPO | {"hidden_sizes": ()},
        ),
        1,
        {CONVOLUTION: 6_144},
    ),
    "ppo_hopper": Workload(
        "PPO, Hopper, 16 environments",
        plain(purerl.PPOConfig, total_timesteps=8_192, num_envs=16, **_PPO | _HOPPER),
        1,
        {SB3: 4_096, SBX: 4_096},
    ),
    "ppo_envpool": Workload(
        "PPO, Hopper in EnvPool, 16 environments",
        plain(
            purerl.PPOConfig,
            total_timesteps=8_192,
            num_envs=16,
            **_PPO | _HOPPER | {"env": "envpool:Hopper-v5"},
        ),
        1,
        {SB3: 4_096, POOLED: 8_192},
    ),
    "sac_hopper": Workload(
        "SAC, Hopper, layers of 256",
        plain(
            purerl.SACConfig,
            total_timesteps=800,
            num_envs=4,
            hidden_sizes=(256, 256),
            learning_starts=8,
            **_HOPPER,
        ),
        1,
        {SB3: 400, SBX: 800},
    ),
    "ppo_pong": Workload(
        "PPO, Pong, 8 environments",
        plain(
            purerl.PPOConfig,
            total_timesteps=1_024,
            num_envs=8,
            torso_sizes=(512,),
            **_PPO | _PONG | {"hidden_sizes": ()},
        ),
        1,
        {SB3: 1_024},
    ),
    "qrdqn_pong": Workload(
        "QR-DQN, Pong, 100,000 rows",
        plain(
            purerl.QRDQNConfig,
            total_timesteps=400,
            num_envs=4,
            hidden_sizes=(512,),
            num_quantiles=200,
            batch_size=32,
            n_step=1,
            learning_starts=8,
            **_PONG,
        ),
        1,
        {CONTRIB: 200},
    ),
}


_MILLION = dataclasses.replace(WORKLOADS["dqn"].config, buffer_size=1_000_000)
_BRIEF = dataclasses.replace(_QUANTILES, total_timesteps=5_000)


class Option(NamedTuple):
    """A costlier config beside a plain one."""

    title: str
    plain: Any
    costly: Any
    seeds: int
    arguments: Mapping[str, Any] = {}  # The costlier side's, for `make_train`.


OPTIONS = {
    "quantiles": Option(
        "QR-DQN, 200 quantiles against 20, 1 seed",
        _BRIEF,
        dataclasses.replace(_BRIEF, num_quantiles=200),
        1,
    ),
    "priorities": Option(
        "DQN, prioritised against uniform replay of 1M rows, 4 seeds",
        _MILLION,
        dataclasses.replace(_MILLION, priority_exponent=0.6),
        4,
    ),
    "on_log": Option(
        "A2C, `on_log` with 100 logs, 8 seeds",
        purerl.A2CConfig(env="CartPole-v1"),
        purerl.A2CConfig(env="CartPole-v1"),
        8,
        {"on_log": lambda metrics: None},
    ),
}


WAITED_FOR = {"a2c": "CartPole-v1", "qrdqn": "CartPole-v1", "ippo": "MPE_simple_spread_v3"}

GROWN_SEEDS = 4
GROWN = {
    "a2c": (
        purerl.A2CConfig(env="CartPole-v1", total_timesteps=256_000),
        ("total_timesteps", "num_logs"),
    ),
    "qrdqn": (
        purerl.QRDQNConfig(env="CartPole-v1", total_timesteps=40_000, buffer_size=100_000),
        ("total_timesteps", "buffer_size", "num_logs"),
    ),
}


class Counted(NamedTuple):
    """A row of the accelerator benchmark."""

    config: Any
    in_rejax: bool


COUNTED = {
    "a2c": Counted(WORKLOADS["a2c"].config, in_rejax=True),
    "ppo": Counted(WORKLOADS["ppo"].config, in_rejax=True),
    "dqn": Counted(WORKLOADS["dqn"].config, in_rejax=True),
    "qrdqn": Counted(WORKLOADS["qrdqn"].config, in_rejax=False),
    "c51": Counted(plain(purerl.C51Config, **_REPLAY), in_rejax=False),
    "iqn": Counted(plain(purerl.IQNConfig, **_REPLAY), in_rejax=True),
    "pqn": Counted(_PQN, in_rejax=True),
    "sac": Counted(_SAC, in_rejax=True),
    "td3": Counted(_TD3, in_rejax=False),  # Its loop there makes two iterations a pass.
    "ippo": Counted(WORKLOADS["ippo"].config, in_rejax=False),
    "mappo": Counted(plain(purerl.MAPPOConfig, **_SPREAD), in_rejax=False),
    "vdn": Counted(plain(purerl.VDNConfig, env=_SPREAD["env"]), in_rejax=False),
    "qmix": Counted(plain(purerl.QMIXConfig, env=_SPREAD["env"]), in_rejax=False),
}


def flops_per_timestep(config: Any) -> float | None:
    """Useful work of an actor-critic's or QR-DQN's MLP. A gradient counts as three passes."""
    has_quantiles = isinstance(config, purerl.QRDQNConfig)
    if not (has_quantiles or getattr(config, "torso_sizes", None) == ()) or ":" in config.env:
        return None
    spec = purerl.make_algorithm(config).env.spec
    if has_quantiles:
        samples = config.batch_size * config.updates_per_iteration / config.timesteps_per_iteration
        # A sample also takes a pass of the target network.
        heads, passes = [spec.actions.width * config.num_quantiles], 4 * samples + 1
    else:
        heads, passes = [spec.actions.width, 1], 3 * config.num_epochs + 1
    inputs = spec.fields[0].shape[0] + len(spec.agents)
    multiply_adds = sum(
        rows * columns
        for outputs in heads
        for rows, columns in itertools.pairwise((inputs, *config.hidden_sizes, outputs))
    )
    return 2 * multiply_adds * passes * max(len(spec.agents), 1)
