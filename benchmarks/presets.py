"""The presets that are scored, with what others have published for their tasks."""

from typing import NamedTuple


class Preset(NamedTuple):
    """Tuning uses seeds from 0. A preset that is tuned again moves on to a later `first_seed`."""

    published: str
    first_seed: int = 1000


def result_name(*preset: str) -> str:
    """The stem of a preset's file of scores. Windows allows no colon there."""
    return "-".join(preset).replace(":", "-")


_SPREAD = "MPE_simple_spread_v3"
_LANDER = "gymnasium:LunarLander-v3"

PRESETS = {
    ("dqn", "Acrobot-v1"): Preset("", 2000),
    ("qrdqn", "Acrobot-v1"): Preset("-73 (sb3-contrib); -77 (XuanCe)", 2000),
    ("qrdqn", "MountainCar-v0"): Preset("-111 (sb3-contrib, 120k); -200 (XuanCe)"),
    ("ppo", "Breakout-MinAtar"): Preset("28 (gymnax); about 40 (PureJaxRL)"),
    ("qrdqn", "Breakout-MinAtar"): Preset("26, under harder rules"),
    ("ppo", "brax:inverted_pendulum"): Preset("1000 is the most possible"),
    ("mappo", _SPREAD): Preset(""),
    ("ippo", _SPREAD, "continuous"): Preset(""),
    ("mappo", _SPREAD, "continuous"): Preset("-11.5 (XuanCe, on PettingZoo)"),
    ("mappo", "SMAX_3m"): Preset("", 2000),
    ("ippo", "overcooked"): Preset("about 259 (self-play, second-hand)"),
    ("vdn", _SPREAD): Preset(""),
    ("qmix", _SPREAD): Preset(""),
    ("vdn", "SMAX_3m"): Preset(""),
    ("ppo", _LANDER): Preset("On v2: 242 (SB3 zoo)"),
    ("pqn", "atari:Pong"): Preset("18 (Tianshou's QR-DQN, 0.9M; CleanRL's PQN, 1.6M)", 2000),
    ("ippo", "pettingzoo:mpe2.simple_spread_v4"): Preset(""),
    ("ppo", "craftax:Craftax-Classic-Symbolic-v1"): Preset("4.2, on Crafter"),
    ("iqn", "CartPole-v1"): Preset(""),
    ("pqn", "CartPole-v1"): Preset("495 (CleanRL)"),
    ("c51", "Acrobot-v1"): Preset("-88 (CleanRL)"),
    ("iqn", "Acrobot-v1"): Preset("", 2000),
    ("pqn", "Acrobot-v1"): Preset("-96 (CleanRL)", 2000),
    ("c51", "CartPole-v1", "rainbow"): Preset(""),
    ("pqn", "Asterix-MinAtar"): Preset("about 60 (its authors)"),
    ("sac", "gymnasium:HalfCheetah-v5"): Preset("On v3: 6515 (Tianshou)", 2000),
    ("td3", "gymnasium:HalfCheetah-v5"): Preset("On v3: 5336 (Tianshou)"),
    ("sac", "playground:CartpoleBalance"): Preset("1000 is the most possible"),
    ("td3", "playground:CartpoleBalance"): Preset("1000 is the most possible", 2000),
}
