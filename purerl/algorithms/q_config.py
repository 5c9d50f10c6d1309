"""The settings that DQN and QR-DQN share, and the network that they describe."""

import dataclasses

from purerl.algorithms.config import MAX_COUNT, Activation, Config, flag_unused
from purerl.algorithms.interface import Setup
from purerl.fields import field, override
from purerl.networks.base import by_role
from purerl.networks.q_network import QNetwork


@dataclasses.dataclass(frozen=True, kw_only=True)
class QConfig(Config):
    total_timesteps: int = override(Config, "total_timesteps", 200_000)
    num_envs: int = override(Config, "num_envs", 8)
    num_steps: int = override(Config, "num_steps", 1)
    max_grad_norm: float | None = override(Config, "max_grad_norm", 10.0)
    activation: Activation = override(Config, "activation", "relu")
    buffer_size: int = field(100_000, "Transitions that replay holds.", at_least=1)
    batch_size: int = field(64, "Transitions in each update.", at_least=1)
    learning_starts: int = field(
        1_000, "Random timesteps that fill replay first; part of the budget.", at_least=0
    )
    updates_per_iteration: int = field(
        1, "Updates after each num_steps steps of the environments.", at_least=1
    )
    epsilon_start: float = field(1.0, "Chance of a random action at first.", at_least=0, at_most=1)
    epsilon_end: float = field(
        0.05, "Chance of a random action after the decay.", at_least=0, at_most=1
    )
    epsilon_decay_timesteps: int = field(20_000, "Length of epsilon's linear decay.", at_least=1)
    target_period_updates: int = field(
        50, "Updates between moves of the target network.", at_least=1, at_most=MAX_COUNT
    )
    tau: float = field(
        1.0, "How far each move takes the target; 1 is a hard copy.", above=0, at_most=1
    )
    n_step: int = field(5, "Rewards summed before the bootstrap.", at_least=1, at_most=100)
    double_q: bool = field(False, "Let the online network choose the next action.")
    dueling: bool = field(False, "Split the head into a state value and advantages.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.buffer_size > MAX_COUNT // 2:
            raise ValueError(
                f"buffer_size is {self.buffer_size}, which needs over "
                f"{self.buffer_size * 12 / 2**30:,.0f} GiB of memory a seed, and replay holds "
                f"at most {MAX_COUNT // 2} transitions; lower it"
            )
        needs = {
            "batch_size": self.batch_size,
            "learning_starts": self.learning_starts,
            "num_envs * num_steps": self.timesteps_per_iteration,
            "num_envs * n_step": self.num_envs * self.n_step,
        }
        for name, need in needs.items():
            if need > self.buffer_size:
                raise ValueError(
                    f"{name} is {need}, more than buffer_size = {self.buffer_size} holds; "
                    "lower it, or raise buffer_size"
                )
        if self.num_iterations < 1:
            warmup = self.warmup_iterations * self.timesteps_per_iteration
            raise ValueError(
                f"learning_starts (with n_step) takes {warmup} "
                f"of total_timesteps = {self.total_timesteps}, leaving no iteration to learn in; "
                "lower it, or raise total_timesteps"
            )
        if self.batch_size > self.total_timesteps:
            raise ValueError(
                f"batch_size is {self.batch_size}, more than total_timesteps = "
                f"{self.total_timesteps} ever gathers; lower it, or raise total_timesteps"
            )

    @property
    def warmup_iterations(self) -> int:
        timesteps = max(self.learning_starts, (self.n_step - 1) * self.num_envs)
        return -(-timesteps // self.timesteps_per_iteration)

    @property
    def num_updates(self) -> int:
        return self.num_iterations * self.updates_per_iteration


def make_network(config: QConfig, setup: Setup, num_quantiles: int | None) -> QNetwork:
    env = setup.env
    if env.spec.agents:
        raise ValueError(
            f"env {env.name} has several agents, and {config.algorithm} trains one; "
            "use ippo or mappo"
        )
    if env.spec.actions.kind != "discrete":
        raise ValueError(
            f"env {env.name} has {env.spec.actions.kind} actions, and {config.algorithm} needs "
            "discrete ones; use a2c or ppo"
        )
    network = QNetwork(
        spec=env.spec,
        hidden_sizes=config.hidden_sizes,
        conv_channels=config.conv_channels,
        activation=config.activation,
        layer_norm=config.layer_norm,
        dueling=config.dueling,
        num_quantiles=num_quantiles,
        **by_role(setup.network, QNetwork.roles),
    )
    if network.whole is not None:
        replaced = ("hidden_sizes", "activation", "layer_norm", "dueling")
        flag_unused(config, replaced, "on the network that was passed")
    return network
