"""The settings that every algorithm has."""

import copy
import dataclasses
import warnings
from collections.abc import Mapping
from typing import ClassVar, Literal, Self

import numpy as np
from jax.typing import ArrayLike

from purerl import fields
from purerl.fields import FieldValue, field
from purerl.learning.interface import Algorithm, Setup
from purerl.other_names import unknown_setting
from purerl.schedules import Schedule, Scheduled

MAX_COUNT = 2**31 - 1  # Iterations, updates and rows are counted in int32.

Optimizer = Literal["adam", "rmsprop"]
ImageEncoder = Literal["pooled", "nature"]
Activation = Literal["tanh", "relu", "leaky_relu", "elu", "gelu", "swish", "sigmoid"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """The base of every config. Subclass it and write `build` to add an algorithm."""

    algorithm: ClassVar[str] = "custom"

    env: str | None = field(None, "Name of an environment.")
    env_kwargs: dict[str, object] = field(
        {}, "Constructor arguments or parameters of that environment."
    )
    total_timesteps: int = field(
        500_000, "Steps over all environments, rounded down to whole iterations.", at_least=1
    )
    num_envs: int = field(16, "Environments stepped side by side.", at_least=1, at_most=MAX_COUNT)
    num_steps: int = field(
        16, "Steps of each environment in an iteration.", at_least=1, at_most=MAX_COUNT
    )
    gamma: float = field(0.99, "Discount factor.", at_least=0, at_most=1)
    optimizer: Optimizer = field("adam", "Gradient descent rule.")
    optimizer_eps: float = field(1e-5, "Epsilon in the optimiser's denominator.", above=0)
    learning_rate: Scheduled = field(
        2e-3, "Step size at the first update, or a schedule.", at_least=0
    )
    learning_rate_end_factor: float | None = field(
        0.0, "The rate falls linearly to this multiple of itself.", at_least=0
    )
    max_grad_norm: float | None = field(0.5, "Limit on the gradient's global norm.", above=0)
    hidden_sizes: tuple[int, ...] = field((64, 64), "Widths of the hidden layers.", at_least=1)
    conv_channels: tuple[int, ...] = field(
        (16,), "Channels of the 3x3 convolutions that read images.", at_least=1
    )
    activation: Activation = field("tanh", "Nonlinearity of the hidden layers.")
    layer_norm: bool = field(False, "Apply LayerNorm before each hidden activation.")
    normalize_observations: bool = field(True, "Standardise observations by their running moments.")
    observation_clip: float | None = field(10.0, "Limit on a standardised observation.", above=0)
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

    def _doubts(self, last_log: Mapping[str, np.ndarray]) -> list[str]:
        """What the runs' latest metrics say is wrong with these settings. `fit` warns of it."""
        return []

    def _is_built_in(self) -> bool:
        """Whether the algorithm is one of purerl's, and not a user's own."""
        return type(self).__module__.startswith("purerl.")

    def _shaping_weight(self) -> Scheduled:
        """A subclass that declares a `shaping` of its own keeps the name for its own purpose."""
        is_ours = self.__dataclass_fields__["shaping"] is Config.__dataclass_fields__["shaping"]
        return self.shaping if is_ours else 0.0

    def _schedules(self) -> dict[str, Schedule]:
        values = {each.name: getattr(self, each.name) for each in dataclasses.fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, Schedule)}

    def _at(self, progress: ArrayLike) -> FieldValue:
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


def flag_unused(config: Config, names: tuple[str, ...], reason: str) -> None:
    """Speak up if any of these fields was changed, since it will have no effect."""
    for name in names:
        value = getattr(config, name)
        if fields.is_traced(value) or value != config.__dataclass_fields__[name].default:
            warnings.warn(f"{name} has no effect {reason}", stacklevel=2)
