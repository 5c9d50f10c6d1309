"""The settings of every algorithm that learns from replay."""

import dataclasses
from typing import NamedTuple

from purerl.fields import field
from purerl.learning.config import MAX_COUNT, Config


class Sequences(NamedTuple):
    """`length` includes `burn_in`, the first steps, which only rebuild the memory."""

    length: int
    burn_in: int


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReplayConfig(Config):
    buffer_size: int = field(100_000, "Transitions that replay holds.", at_least=1)
    batch_size: int = field(64, "Transitions, or sequences, in each update.", at_least=1)
    learning_starts: int = field(
        1_000, "Random timesteps that fill replay first; part of the budget.", at_least=0
    )
    updates_per_iteration: int = field(
        1, "Updates after each num_steps steps of the environments.", at_least=1
    )
    n_step: int = field(5, "Rewards summed before the bootstrap.", at_least=1, at_most=100)
    priority_exponent: float | None = field(
        None, "Draw transitions in proportion to this power of their errors.", at_least=0, at_most=1
    )
    importance_exponent: float = field(
        0.4,
        "How fully weights undo those priorities at first. It rises to 1.",
        at_least=0,
        at_most=1,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.buffer_size > MAX_COUNT // 2:
            raise ValueError(
                f"buffer_size is {self.buffer_size}, which needs over "
                f"{self.buffer_size * 12 / 2**30:,.0f} GiB of memory a seed, and replay holds "
                f"at most {MAX_COUNT // 2} transitions; lower it"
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
