"""The settings that the Q-learners with replay share."""

import dataclasses

from purerl.fields import field, override
from purerl.learning.config import MAX_COUNT, Activation, Config
from purerl.learning.replay_config import ReplayConfig, Sequences


@dataclasses.dataclass(frozen=True, kw_only=True)
class QConfig(ReplayConfig):
    total_timesteps: int = override(Config, "total_timesteps", 200_000)
    num_envs: int = override(Config, "num_envs", 8)
    num_steps: int = override(Config, "num_steps", 1)
    max_grad_norm: float | None = override(Config, "max_grad_norm", 10.0)
    activation: Activation = override(Config, "activation", "relu")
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
    double_q: bool = field(False, "Let the online network choose the next action.")
    dueling: bool = field(False, "Split the head into a state value and advantages.")
    recurrent_size: int | None = field(None, "Width of a GRU before the hidden layers.", at_least=1)
    sequence_length: int = field(
        20, "Steps in a sequence that a GRU replays, with the burn-in.", at_least=1
    )
    burn_in: int = field(4, "A sequence's first steps, which only rebuild the memory.", at_least=0)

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
