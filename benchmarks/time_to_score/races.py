"""The tasks, and each peer's own settings for them. Importing this loads no library.

Stable-Baselines3's, sb3-contrib's and sbx's settings are those of RL Baselines3 Zoo at commit
22e3ff2, Rejax's those of its configs at d751095, and JaxMARL's those of its ippo_ff_mpe.yaml.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

K, M = 1000, 1_000_000
REJAX, SB3, CONTRIB, SBX = "Rejax", "Stable-Baselines3", "sb3-contrib", "sbx"
JAXMARL = "purerl at JaxMARL's settings for"


class Entrant(NamedTuple):
    """A library's algorithm. Without `settings`, it has its defaults."""

    library: str
    algorithm: str
    budget: int
    settings: Mapping[str, Any] = {}

    @property
    def name(self) -> str:
        return f"{self.library} {self.algorithm}"

    @property
    def runs_in_purerl(self) -> bool:
        return self.library in ("purerl", JAXMARL)


class Race(NamedTuple):
    """Every `interval` timesteps, each side plays `episodes` greedy episodes."""

    task: str
    env: str
    score: float
    interval: int
    episodes: int
    ours: Entrant
    peers: tuple[Entrant, ...]
    seeds: int = 5

    @property
    def entrants(self) -> dict[str, Entrant]:
        return {each.name: each for each in (self.ours, *self.peers)}


def _ours(algorithm: str, budget: int) -> Entrant:
    return Entrant("purerl", algorithm, budget)


def _peer(library: str, algorithm: str, budget: int, **settings: Any) -> Entrant:
    return Entrant(library, algorithm, budget, settings)


_REJAX_PPO = _peer(
    REJAX, "PPO", 100 * K, agent_kwargs={"activation": "tanh"}, num_envs=5, num_steps=100,
    num_epochs=5, num_minibatches=5, learning_rate=7.5e-4, max_grad_norm=0.5,
)  # fmt: skip
_REJAX_REPLAY = {
    "agent_kwargs": {"activation": "swish"}, "num_envs": 10, "fill_buffer": 1000, "batch_size": 100,
    "max_grad_norm": 10, "num_epochs": 5, "exploration_fraction": 0.5,
}  # fmt: skip
_ZOO_CARTPOLE = _peer(
    SB3, "PPO", 100 * K, n_envs=8, n_steps=32, batch_size=256, gae_lambda=0.8, gamma=0.98,
    n_epochs=20, learning_rate="lin_0.001", clip_range="lin_0.2",
)  # fmt: skip
_ACROBOT = (
    _peer(
        REJAX, "DQN", 100 * K, agent="DuelingQNetwork", buffer_size=10 * K, learning_rate=1e-3,
        target_update_freq=200, eps_end=0.05, ddqn=True, **_REJAX_REPLAY,
    ),
    _peer(
        REJAX, "IQN", 100 * K, buffer_size=100 * K, learning_rate=3e-4, target_update_freq=500,
        eps_end=0.01, **_REJAX_REPLAY,
    ),
    _peer(
        CONTRIB, "QR-DQN", 100 * K, learning_rate=6.3e-4, batch_size=128, buffer_size=50 * K,
        learning_starts=0, target_update_interval=250, train_freq=4, gradient_steps=-1,
        exploration_fraction=0.12, exploration_final_eps=0.1,
        policy_kwargs={"net_arch": [256, 256], "n_quantiles": 25},
    ),
)  # fmt: skip
_ZOO_LANDER = _peer(
    CONTRIB, "QR-DQN", 100 * K, learning_rate="lin_1.5e-3", batch_size=128, buffer_size=100 * K,
    learning_starts=10 * K, gamma=0.995, target_update_interval=1, train_freq=256,
    gradient_steps=-1, exploration_fraction=0.24, exploration_final_eps=0.18,
    policy_kwargs={"net_arch": [256, 256], "n_quantiles": 170},
)  # fmt: skip
_PENDULUM = (
    _peer(
        REJAX, "SAC", 10 * K, agent_kwargs={"activation": "swish"}, buffer_size=10 * K,
        fill_buffer=256, learning_rate=0.01, polyak=0.98, normalize_observations=True,
    ),
    _peer(SBX, "SAC", 20 * K, learning_rate=1e-3),
)  # fmt: skip
_JAXMARL_IPPO = _peer(
    JAXMARL, "IPPO", 10 * M, LR=2.5e-4, NUM_ENVS=16, NUM_STEPS=128, UPDATE_EPOCHS=4,
    NUM_MINIBATCHES=4, GAMMA=0.99, GAE_LAMBDA=0.95, CLIP_EPS=0.2, ENT_COEF=0.01, VF_COEF=0.5,
    MAX_GRAD_NORM=0.5, ACTIVATION="tanh", ANNEAL_LR=True,
)  # fmt: skip
_ZOO_HOPPER = {
    "normalize": True, "batch_size": 32, "n_steps": 512, "gamma": 0.999, "n_epochs": 5,
    "learning_rate": 9.80828e-05, "ent_coef": 0.00229519, "gae_lambda": 0.99, "max_grad_norm": 0.7,
    "vf_coef": 0.835671,
    "policy_kwargs": {
        "log_std_init": -2, "ortho_init": False, "activation_fn": "relu",
        "net_arch": {"pi": [256, 256], "vf": [256, 256]},
    },
}  # fmt: skip

_CARTPOLE = ("CartPole", "CartPole-v1", 475, 5 * K, 10)
_BREAKOUT = ("Breakout-MinAtar", "Breakout-MinAtar", 30, 100 * K, 32)
_HOPPER = ("Hopper", "gymnasium:Hopper-v5", 2000)

# purerl's budgets are the scorecard's, but for SAC on Hopper, which needs more for this score.
RACES = {
    "a2c-cartpole": Race(
        *_CARTPOLE, _ours("A2C", 500 * K), (_REJAX_PPO, _peer(SB3, "A2C", 500 * K, n_envs=8))
    ),
    "ppo-cartpole": Race(*_CARTPOLE, _ours("PPO", 500 * K), (_REJAX_PPO, _ZOO_CARTPOLE)),
    "qrdqn-acrobot": Race(
        "Acrobot", "Acrobot-v1", -90, 2500, 10, _ours("QR-DQN", 100 * K), _ACROBOT
    ),
    "qrdqn-lander": Race(
        *("LunarLander", "gymnasium:LunarLander-v3", 200, 10 * K, 10),
        _ours("QR-DQN", 300 * K),
        (_ZOO_LANDER,),
        seeds=3,
    ),
    "sac-pendulum": Race("Pendulum", "Pendulum-v1", -200, 500, 10, _ours("SAC", 20 * K), _PENDULUM),
    "ppo-breakout": Race(*_BREAKOUT, _ours("PPO", 5 * M), (_peer(REJAX, "PPO", 5 * M),), seeds=3),
    "pqn-breakout": Race(*_BREAKOUT, _ours("PQN", 5 * M), (_peer(REJAX, "PQN", 5 * M),), seeds=3),
    "ippo-spread": Race(
        *("simple_spread", "MPE_simple_spread_v3", -14, 50 * K, 100),
        _ours("IPPO", 2 * M),
        (_JAXMARL_IPPO,),
        seeds=3,
    ),
    "ppo-hopper": Race(
        *_HOPPER,
        *(20 * K, 10),
        _ours("PPO", M),
        (_peer(SBX, "PPO", M, **_ZOO_HOPPER), _peer(SB3, "PPO", M, **_ZOO_HOPPER)),
        seeds=3,
    ),
    "sac-hopper": Race(
        *_HOPPER,
        *(5 * K, 10),
        _ours("SAC", 300 * K),
        tuple(_peer(library, "SAC", M, learning_starts=10 * K) for library in (SBX, SB3)),
        seeds=3,
    ),
}
