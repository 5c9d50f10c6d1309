"""The parts for algorithms and training loops of your own. The built-in ones use no others."""

# ruff: noqa: F401

from purerl.arguments import make_setup
from purerl.core import continuous, defaults, off_policy, on_policy
from purerl.core.algorithm import Algorithm, Setup
from purerl.core.buffers import Buffer, Sample, UniformBuffer
from purerl.core.config import (
    ActorCriticConfig,
    Config,
    ContinuousConfig,
    OnPolicyConfig,
    QConfig,
    ReplayConfig,
    warn_unused,
)
from purerl.core.method import AlgorithmState, Method, in_environment
from purerl.core.off_policy import Rule, from_replay
from purerl.core.on_policy import ValuedRollout, in_epochs
from purerl.core.rollout import Rollout, RolloutState, blank_rollout, reset_envs, rollout
from purerl.core.train_state import Parts, TrainState, descend, gradient_step, polyak_update
from purerl.envs.spec import Observation, Spec
from purerl.envs.task import Task
from purerl.envs.teams import teams
from purerl.fields import Auto, field, is_traced, override
from purerl.kernels.occasional import only_if
from purerl.kernels.quantile_loss import quantile_huber
from purerl.kernels.random import fast_random
from purerl.maths.distributions import best, chosen
from purerl.maths.losses import masked_mean, regression
from purerl.maths.returns import bootstrapped, discounted_cumsum, gae, next_values
from purerl.multi_agent.opponents import opponents
from purerl.multi_agent.sharing import ParameterSharing
from purerl.networks.actor_critic import ActorCritic
from purerl.networks.base import Units
from purerl.networks.continuous import ActorAndCritics
from purerl.networks.memory import Memory
from purerl.networks.q_heads import CategoricalHead, QHead, QuantileHead
from purerl.networks.q_network import QNetwork
from purerl.policies.base import Policy
from purerl.policies.normalization import Normalizer, RewardMoments, network_input
from purerl.schedules import Schedule, Scheduled
from purerl.types import Key, Metrics, Params

__all__ = sorted(name for name in dir() if not name.startswith("_"))
