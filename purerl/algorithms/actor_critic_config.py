"""The settings that A2C, PPO, IPPO and MAPPO share, and the network that they describe."""

import dataclasses
from typing import Literal

import jax
import numpy as np

from purerl.algorithms.config import Config, flag_unused
from purerl.algorithms.interface import Setup
from purerl.envs.spec import Bounds
from purerl.fields import field, is_traced
from purerl.maths.distributions import Foreign
from purerl.networks.actor_critic import ActorCritic
from purerl.networks.base import by_role
from purerl.policies.inputs import network_input

Squash = Literal["tanh", "sigmoid"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class ActorCriticConfig(Config):
    num_epochs: int = field(1, "Passes over each rollout.", at_least=1)
    num_minibatches: int = field(1, "Updates in each pass.", at_least=1)
    gae_lambda: float = field(0.95, "GAE's lambda; 1 gives n-step returns.", at_least=0, at_most=1)
    ent_coef: float = field(0.01, "Weight of the entropy bonus.", at_least=0)
    vf_coef: float = field(0.5, "Weight of the value loss.", at_least=0)
    huber_delta: float | None = field(
        None, "Use Huber's value loss, with this delta, for the squared error.", above=0
    )
    normalize_advantages: bool = field(False, "Standardise advantages over each rollout.")
    recompute_advantages: bool = field(False, "Estimate advantages afresh before each epoch.")
    normalize_values: bool = field(True, "Have the critic predict standardised returns.")
    rescale_critic: bool = field(
        False, "Offset changes in the returns' spread in the critic's last layer."
    )
    normalize_rewards: bool = field(False, "Divide rewards by the spread of discounted returns.")
    reward_clip: float | None = field(10.0, "Limit on a normalised reward.", above=0)
    torso_sizes: tuple[int, ...] = field(
        (), "Widths of the layers that actor and critic share.", at_least=1
    )
    critic_hidden_sizes: tuple[int, ...] | None = field(
        None, "The critic's own hidden_sizes, if they differ.", at_least=1
    )
    recurrent_size: int | None = field(None, "Width of a GRU before the hidden layers.", at_least=1)
    log_std_init: float = field(
        0.0, "First log-std of continuous actions, whose bounds count as -1 and 1."
    )
    mean_activation: Squash | None = field(
        None, "Squashes a Gaussian's mean into the bounds, if there are any."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        name, rows = self.shuffled_rows
        if rows % self.num_minibatches:
            raise ValueError(
                f"num_minibatches is {self.num_minibatches}, which does not divide {name} = {rows}"
                + (
                    "; choose a divisor"
                    if self.recurrent_size is None
                    else "; choose a divisor, as a recurrent policy keeps sequences whole"
                )
            )

    @property
    def shuffled_rows(self) -> tuple[str, int]:
        """What minibatches are dealt from, and how many of them there are."""
        if self.recurrent_size is None:
            return "num_envs * num_steps", self.timesteps_per_iteration
        return "num_envs", self.num_envs

    @property
    def num_updates(self) -> int:
        return self.num_iterations * self.num_epochs * self.num_minibatches


@dataclasses.dataclass(frozen=True)
class Team:
    """How a multi-agent algorithm arranges its agents."""

    share_parameters: bool
    agent_ids: bool
    global_critic: bool


def make_network(config: ActorCriticConfig, setup: Setup, team: Team | None) -> ActorCritic:
    env = setup.env
    if team is None and env.spec.agents:
        raise ValueError(
            f"env {env.name} has several agents, and {config.algorithm} trains one; use ippo or "
            "mappo (IPPOConfig with clip_range=None is independent A2C)"
        )
    if team is not None and not env.spec.agents:
        raise ValueError(
            f"env {env.name} is for one agent, and {config.algorithm} needs a JaxMARL environment; "
            "use a2c or ppo" + (", dqn or qrdqn" if env.spec.actions.kind == "discrete" else "")
        )
    blank = network_input(env.spec, None, env.blank_observation())
    shared = team is not None and team.share_parameters
    network = ActorCritic(
        spec=env.spec,
        hidden_sizes=config.hidden_sizes,
        critic_hidden_sizes=config.critic_hidden_sizes,
        torso_sizes=config.torso_sizes,
        conv_channels=config.conv_channels,
        activation=config.activation,
        layer_norm=config.layer_norm,
        recurrent_size=config.recurrent_size,
        mean_activation=config.mean_activation if _is_bounded(env.bounds) else None,
        agent_axis=shared,
        agent_ids=team is not None and shared and team.agent_ids,
        world_shape=blank.world.shape[2:] if team and team.global_critic else None,
        **by_role(setup.network, ActorCritic.roles),
    )
    if network.world_shape is not None and (network.has_torso() or network.whole is not None):
        raise ValueError(
            "mappo's actor and critic read different inputs, so they cannot share layers; "
            "use hidden_sizes for torso_sizes, and pass network as {'actor': ..., 'critic': ...}"
        )
    if network.whole is not None and (config.recurrent_size or config.torso_sizes):
        raise ValueError(
            "recurrent_size and torso_sizes go inside the network, which is one module here; "
            "pass it in parts, as {'torso': ..., 'actor': ..., 'critic': ...}"
        )
    if network.user_modules():
        kinds = []
        jax.eval_shape(
            lambda key: kinds.append(type(network.init_with_output(key, blank)[0].distribution)),
            jax.random.key(0),
        )
        network = network.clone(foreign_distribution=kinds == [Foreign])
    if setup.optimizer is not None:
        flag_unused(config, ("rescale_critic",), "when an optimizer is passed")
    _flag_unused(config, network)
    return network


def _is_bounded(bounds: Bounds | None) -> bool:
    """Bounds that come from traced `env_params` are taken to be finite."""
    return bounds is not None and all(
        is_traced(limit) or np.isfinite(limit).all() for limit in bounds
    )


def _flag_unused(config: ActorCriticConfig, network: ActorCritic) -> None:
    own = network.user_modules().keys()
    if network.spec.actions.choices is not None or network.foreign_distribution:
        flag_unused(config, ("log_std_init", "mean_activation"), "without purerl's Gaussian policy")
    elif network.mean_activation is None and config.mean_activation is not None:
        flag_unused(config, ("mean_activation",), "on unbounded actions")
    if own & {"whole", "critic"}:
        flag_unused(
            config, ("critic_hidden_sizes", "rescale_critic"), "on the network that was passed"
        )
    if not config.normalize_values:
        flag_unused(config, ("rescale_critic",), "without normalize_values")
    if "whole" in own or own >= {"actor", "critic"}:
        layers = () if config.torso_sizes else ("activation", "layer_norm")
        flag_unused(config, ("hidden_sizes", *layers), "on the network that was passed")
    elif "actor" in own and config.critic_hidden_sizes is not None:
        flag_unused(config, ("hidden_sizes",), "on the actor that was passed")
    if not config.normalize_rewards:
        flag_unused(config, ("reward_clip",), "without normalize_rewards")
    if config.num_epochs == 1:
        flag_unused(config, ("recompute_advantages",), "with one epoch")
