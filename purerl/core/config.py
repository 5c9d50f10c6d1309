"""The hyperparameters of every algorithm, and those that each family of algorithms shares."""

import copy
import dataclasses
import warnings
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, ClassVar, Literal, NamedTuple, Self

import jax
import numpy as np
from jax.typing import ArrayLike

from purerl import fields
from purerl.core.algorithm import Algorithm, Setup
from purerl.fields import field, override
from purerl.other_names import unknown_setting
from purerl.schedules import Schedule, Scheduled
from purerl.types import PyTree

MAX_COUNT = 2**31 - 1  # Iterations, updates and rows are counted in int32.

Optimizer = Literal["adam", "rmsprop"]
ImageEncoder = Literal["pooled", "nature"]
Squash = Literal["tanh", "sigmoid"]
Activation = Literal["tanh", "relu", "leaky_relu", "elu", "gelu", "swish", "sigmoid"]


def _flatten(config: Any) -> tuple[list[Any], PyTree]:
    kinds = fields.field_types(type(config))
    static = {name: getattr(config, name) for name in kinds} | vars(config)
    names = tuple(
        name
        for name, (kind, _) in kinds.items()
        if kind is float and not isinstance(static[name], Schedule)
    )
    return [static.pop(name) for name in names], (names, static)


def _unflatten(cls: type, static: PyTree, leaves: Iterable[Any]) -> Any:
    """It skips the checks, since JAX also builds trees of placeholders."""
    names, values = static
    config: Any = object.__new__(cls)
    for name, value in (*values.items(), *zip(names, leaves, strict=True)):
        object.__setattr__(config, name, value)
    return config


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """The base of every config. Subclass it and write `build` to add an algorithm.

    A config is a pytree whose leaves are its float fields, so `jit` and `vmap` take it as it is.
    """

    algorithm: ClassVar[str] = "custom"

    env: str | None = field(None, "Name of the environment.")
    env_kwargs: dict[str, object] = field(
        {}, "Constructor arguments or parameters of that environment."
    )
    total_timesteps: int = field(
        500_000, "Steps over all environments, rounded down to whole iterations.", at_least=1
    )
    num_envs: int = field(16, "Parallel environments.", at_least=1, at_most=MAX_COUNT)
    num_steps: int = field(
        16,
        "Rollout length: steps of each environment in an iteration.",
        at_least=1,
        at_most=MAX_COUNT,
    )
    gamma: float = field(0.99, "Discount factor.", at_least=0, at_most=1)
    optimizer: Optimizer = field("adam", "The optimiser.")
    optimizer_eps: float = field(1e-5, "Epsilon in the optimiser's denominator.", above=0)
    learning_rate: Scheduled = field(2e-3, "Initial learning rate, or a schedule.", at_least=0)
    learning_rate_end_factor: float | None = field(
        0.0, "The learning rate decays linearly to this multiple of itself.", at_least=0
    )
    max_grad_norm: float | None = field(0.5, "Clip gradients to this global norm.", above=0)
    hidden_sizes: tuple[int, ...] = field((64, 64), "Widths of the hidden layers.", at_least=1)
    conv_channels: tuple[int, ...] = field(
        (16,), "Channels of the 3x3 convolutions that read images.", at_least=1
    )
    activation: Activation = field("tanh", "Activation function of the hidden layers.")
    layer_norm: bool = field(False, "Apply LayerNorm before each hidden activation.")
    normalize_observations: bool = field(
        True, "Standardise observations by running mean and variance."
    )
    observation_clip: float | None = field(
        10.0, "Clip standardised observations to this size.", above=0
    )
    num_logs: int = field(
        100,
        "Points on each metric's curve; at most one an iteration.",
        at_least=1,
        at_most=1_000_000,
    )
    eval_episodes: int | None = field(
        None, "Greedy episodes to play at each log, for eval_return.", at_least=1, at_most=1_000_000
    )
    log_info: tuple[str, ...] = field((), "Scalars of the environment's info to log, by name.")
    image_encoder: ImageEncoder = field(
        "pooled", "Read images by conv_channels, or by the Nature DQN's convolutions."
    )
    shaping: Scheduled = field(
        0.0, "Weight of the environment's shaped reward, for learning alone.", at_least=0
    )

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        jax.tree_util.register_pytree_node(cls, _flatten, partial(_unflatten, cls))

    def __new__(cls, /, *args: object, **values: object) -> Self:
        for name in values:
            if name not in cls.__dataclass_fields__ or name == "algorithm":
                if name != "algorithm" and name in cls.__annotations__:
                    raise ValueError(
                        f"{cls.__name__}'s {name} is not a field; put "
                        "@dataclasses.dataclass(frozen=True, kw_only=True) above the class"
                    )
                known = [declared.name for declared in dataclasses.fields(cls)]
                raise ValueError(unknown_setting(f"{cls.__name__} field", name, known))
        return super().__new__(cls)

    def __post_init__(self) -> None:
        for declared in dataclasses.fields(self):
            value = fields.checked(type(self), declared.name, getattr(self, declared.name))
            object.__setattr__(self, declared.name, value)
        if self.total_timesteps < self.timesteps_per_iteration:
            raise ValueError(
                f"total_timesteps is {self.total_timesteps}, less than one iteration of num_envs * "
                f"num_steps = {self.timesteps_per_iteration}; raise it, or lower those"
            )
        if max(self.num_updates, self.num_iterations + self.warmup_iterations) > MAX_COUNT:
            raise ValueError(
                f"total_timesteps is {self.total_timesteps}, which needs more than {MAX_COUNT} "
                "iterations or updates; lower it, or raise num_envs or num_steps"
            )

    def build(self, setup: Setup) -> Algorithm:
        raise NotImplementedError(f"{type(self).__name__} has no algorithm; define build(setup)")

    def _warnings(self, last_log: Mapping[str, np.ndarray]) -> list[str]:
        """What the latest metrics say is wrong with these hyperparameters, for `fit` to warn of."""
        return []

    def _is_built_in(self) -> bool:
        """Whether the algorithm is one of purerl's, and not a user's own."""
        return type(self).__module__.startswith("purerl.")

    def _schedules(self) -> dict[str, Schedule]:
        values = {each.name: getattr(self, each.name) for each in dataclasses.fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, Schedule)}

    def _at(self, progress: ArrayLike) -> Self:
        """This config with each schedule's value in its place, so that a loss reads numbers."""
        now = copy.copy(self)
        for name, schedule in self._schedules().items():
            object.__setattr__(now, name, schedule(progress))
        return now

    @property
    def timesteps_per_iteration(self) -> int:
        return self.num_envs * self.num_steps

    @property
    def warmup_iterations(self) -> int:
        """The iterations of the budget that `init` spends."""
        return 0

    @property
    def num_iterations(self) -> int:
        """How many times the driver calls `step`."""
        return self.total_timesteps // self.timesteps_per_iteration - self.warmup_iterations

    @property
    def num_updates(self) -> int:
        """Gradient steps in the whole run."""
        return self.num_iterations


jax.tree_util.register_pytree_node(Config, _flatten, partial(_unflatten, Config))


@dataclasses.dataclass(frozen=True, kw_only=True)
class OnPolicyConfig(Config):
    """The base of the algorithms that learn from each rollout in epochs, and then discard it."""

    num_epochs: int = field(1, "Passes over each rollout.", at_least=1)
    num_minibatches: int = field(1, "Minibatches, and so updates, in each epoch.", at_least=1)
    recurrent_size: int | None = field(None, "Width of a GRU before the hidden layers.", at_least=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        name, rows, advice = "num_envs * num_steps", self.timesteps_per_iteration, ""
        if self.recurrent_size is not None:
            name, rows = "num_envs", self.num_envs
            advice = ", as a recurrent policy keeps sequences whole"
        if rows % self.num_minibatches:
            raise ValueError(
                f"num_minibatches is {self.num_minibatches}, which does not divide {name} = "
                f"{rows}; choose a divisor{advice}"
            )

    @property
    def updates_per_iteration(self) -> int:
        return self.num_epochs * self.num_minibatches

    @property
    def num_updates(self) -> int:
        return self.num_iterations * self.updates_per_iteration


@dataclasses.dataclass(frozen=True, kw_only=True)
class ActorCriticConfig(OnPolicyConfig):
    """The base of A2C, PPO, IPPO and MAPPO."""

    gae_lambda: float = field(0.95, "GAE's lambda; 1 gives n-step returns.", at_least=0, at_most=1)
    ent_coef: Scheduled = field(0.01, "Weight of the entropy bonus.", at_least=0)
    vf_coef: float = field(0.5, "Weight of the value loss.", at_least=0)
    huber_delta: float | None = field(
        None, "Use Huber's value loss, with this delta, for the squared error.", above=0
    )
    normalize_advantages: bool = field(False, "Standardise advantages over each rollout.")
    recompute_advantages: bool = field(False, "Recompute advantages before each epoch.")
    normalize_values: bool = field(True, "Have the critic predict standardised returns.")
    rescale_critic: bool = field(
        False, "Rescale the critic's last layer with the returns, as PopArt does."
    )
    normalize_rewards: bool = field(
        False, "Divide rewards by the standard deviation of discounted returns."
    )
    reward_clip: float | None = field(10.0, "Clip normalised rewards to this size.", above=0)
    torso_sizes: tuple[int, ...] = field(
        (), "Widths of the layers that actor and critic share.", at_least=1
    )
    critic_hidden_sizes: tuple[int, ...] | None = field(
        None, "The critic's own hidden_sizes, if they differ.", at_least=1
    )
    log_std_init: float = field(
        0.0, "Initial log standard deviation of actions, whose bounds count as -1 and 1."
    )
    mean_activation: Squash | None = field(
        None, "Squashes a Gaussian's mean into the bounds, if there are any."
    )
    privileged_critic: bool = field(
        True, "Have the critic read the environment's privileged observation, if it has one."
    )


class Sequences(NamedTuple):
    """`length` includes `burn_in`, the first steps, which only rebuild the hidden state."""

    length: int
    burn_in: int


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReplayConfig(Config):
    """The base of the algorithms that learn from a replay buffer."""

    buffer_size: int = field(100_000, "Capacity of the replay buffer, in transitions.", at_least=1)
    batch_size: int = field(64, "Transitions, or sequences, in each update.", at_least=1)
    learning_starts: int = field(
        1_000, "Timesteps of random actions before learning; part of the budget.", at_least=0
    )
    updates_per_iteration: int = field(
        1, "Gradient steps after each rollout of num_steps steps.", at_least=1
    )
    n_step: int = field(5, "Steps in an n-step return.", at_least=1, at_most=100)
    priority_exponent: float | None = field(
        None, "Prioritised replay's alpha; None samples uniformly.", at_least=0, at_most=1
    )
    importance_exponent: float = field(
        0.4,
        "Prioritised replay's beta, annealed to 1.",
        at_least=0,
        at_most=1,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.buffer_size > MAX_COUNT // 2:
            raise ValueError(
                f"buffer_size is {self.buffer_size}, which needs over "
                f"{self.buffer_size * 12 / 2**30:,.0f} GiB of memory a seed, and a replay "
                f"buffer holds at most {MAX_COUNT // 2} transitions; lower it"
            )
        window = "n_step" if self._replayed_sequences is None else "(sequence_length + n_step - 1)"
        needs = {
            "batch_size": self.batch_size,
            "learning_starts": self.learning_starts,
            "num_envs * num_steps": self.timesteps_per_iteration,
            f"num_envs * {window}": self.num_envs * self._replay_window,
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
                f"learning_starts (with {window}) takes {warmup} "
                f"of total_timesteps = {self.total_timesteps}, leaving no iteration to learn in; "
                "lower it, or raise total_timesteps"
            )
        if self.batch_size > self.total_timesteps:
            raise ValueError(
                f"batch_size is {self.batch_size}, more than total_timesteps = "
                f"{self.total_timesteps} ever gathers; lower it, or raise total_timesteps"
            )

    @property
    def _replayed_sequences(self) -> Sequences | None:
        """How a recurrent learner's samples are laid out."""
        return None

    @property
    def _replay_window(self) -> int:
        """The consecutive steps that one sample reads."""
        return self.n_step + (
            0 if self._replayed_sequences is None else self._replayed_sequences.length - 1
        )

    @property
    def warmup_iterations(self) -> int:
        timesteps = max(self.learning_starts, (self._replay_window - 1) * self.num_envs)
        return -(-timesteps // self.timesteps_per_iteration)

    @property
    def num_updates(self) -> int:
        return self.num_iterations * self.updates_per_iteration


@dataclasses.dataclass(frozen=True, kw_only=True)
class QConfig(ReplayConfig):
    """The base of the Q-learners with a replay buffer: DQN, QR-DQN, C51, IQN, VDN and QMIX."""

    total_timesteps: int = override(Config, "total_timesteps", 200_000)
    num_envs: int = override(Config, "num_envs", 8)
    num_steps: int = override(Config, "num_steps", 1)
    max_grad_norm: float | None = override(Config, "max_grad_norm", 10.0)
    activation: Activation = override(Config, "activation", "relu")
    epsilon_start: float = field(
        1.0, "Initial epsilon of epsilon-greedy exploration.", at_least=0, at_most=1
    )
    epsilon_end: float = field(0.05, "Epsilon after its decay.", at_least=0, at_most=1)
    epsilon_decay_timesteps: int = field(20_000, "Timesteps of epsilon's linear decay.", at_least=1)
    target_period_updates: int = field(
        50, "Gradient steps between updates of the target network.", at_least=1, at_most=MAX_COUNT
    )
    tau: float = field(
        1.0,
        "Polyak coefficient of the target network's update; 1 is a hard copy.",
        above=0,
        at_most=1,
    )
    double_q: bool = field(False, "Double Q-learning: the online network picks the next action.")
    dueling: bool = field(False, "Dueling head: a state value plus advantages.")
    recurrent_size: int | None = override(OnPolicyConfig, "recurrent_size", None)
    sequence_length: int = field(
        20, "Steps in a sequence that a GRU replays, with the burn-in.", at_least=1
    )
    burn_in: int = field(
        4, "A sequence's first steps, which only rebuild the hidden state.", at_least=0
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self._replayed_sequences is not None and self.burn_in >= self.sequence_length:
            raise ValueError(
                f"burn_in is {self.burn_in}, which leaves none of sequence_length = "
                f"{self.sequence_length} steps to learn from; lower it, or raise sequence_length"
            )

    @property
    def _replayed_sequences(self) -> Sequences | None:
        if self.recurrent_size is None:
            return None
        return Sequences(self.sequence_length, self.burn_in)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ContinuousConfig(ReplayConfig):
    """The base of SAC and TD3."""

    total_timesteps: int = override(Config, "total_timesteps", 50_000)
    num_envs: int = override(Config, "num_envs", 4)
    num_steps: int = override(Config, "num_steps", 1)
    learning_rate: Scheduled = override(Config, "learning_rate", 3e-3)
    max_grad_norm: float | None = override(Config, "max_grad_norm", None)
    activation: Activation = override(Config, "activation", "relu")
    batch_size: int = override(ReplayConfig, "batch_size", 256)
    n_step: int = override(ReplayConfig, "n_step", 1)
    tau: float = field(
        0.02,
        "Polyak coefficient of the target networks' update; 1 is a hard copy.",
        above=0,
        at_most=1,
    )
    num_critics: int = field(2, "Critics in the ensemble, whose minimum is the target.", at_least=1)
    critic_hidden_sizes: tuple[int, ...] | None = override(
        ActorCriticConfig, "critic_hidden_sizes", None
    )
    critic_learning_rate: Scheduled | None = field(
        None, "The critics' own learning_rate, if it differs.", at_least=0
    )
    privileged_critic: bool = override(ActorCriticConfig, "privileged_critic", True)


def warn_unused(config: Config, names: tuple[str, ...], reason: str) -> None:
    """Warn if a field that will have no effect was changed from its default.

    Args:
        config, names: A config, and some of its fields.
        reason: Completes the sentence "<name> has no effect".

    Example:
        >>> warn_unused(config, ("kappa",), "with loss='mse'")
    """
    for name in names:
        value = getattr(config, name)
        if fields.is_traced(value) or value != config.__dataclass_fields__[name].default:
            warnings.warn(f"{name} has no effect {reason}", stacklevel=2)
