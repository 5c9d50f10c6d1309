"""The interface that every environment is written to, or adapted to."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jax.typing import ArrayLike

from purerl.envs import attributes
from purerl.types import EnvParams, EnvState, Features, Key, PyTree, Space

WORLD_KEY = "world_state"
PRIVILEGED_KEY = "privileged_state"
SHAPED_KEY = "shaped_reward"


class HostObservation(NamedTuple):
    """An observation, with the masks that a host environment gives beside it."""

    features: Features
    legal: PyTree = None
    alive: PyTree = None


class Step(NamedTuple):
    """What `Env.step` returns. With several agents, `obs`, `reward` and `alive` are dicts by name.

    Attributes:
        obs: The observation after the step, even if the episode ended.
        state: The state after the step.
        reward: A scalar.
        terminated: Whether the episode reached a real end, after which nothing more is earned.
        truncated: Whether it was only cut short, by a time limit. Learning then bootstraps.
        info: Further arrays about the step, by name. A config's `log_info` logs its scalars, its
            `keep_info` carries entries to the loss, and its `shaping` weights
            `info["shaped_reward"]`, one number or one for each agent.
        alive: For each agent, whether it is still in play. By default all are.
        won: In a contest, whether an episode that ends here was won. It is logged as `win_rate`.
        final_obs: Only for an environment that resets itself. At an episode's end, its `obs` and
            `state` are the next episode's first, and this is the observation before the reset.
        learning_reward: What learning gets in place of `reward`, which logs and scores keep.
        life_lost: A real end for learning alone. For logs and scores, the episode goes on.
        abandoned: With `truncated`, that the episode was lost before this step and is not logged.
        unstable: With `terminated`, that the simulation blew up. It is logged as `unstable_rate`.
        truncated_agents: For each agent, whether a limit of its own ended its play in this step. It
            is then no longer `alive`, but learning bootstraps from its observation.
    """

    obs: Features
    state: EnvState
    reward: ArrayLike | Mapping[str, ArrayLike]
    terminated: ArrayLike
    truncated: ArrayLike = False
    info: Mapping[str, PyTree] | None = None
    alive: Mapping[str, ArrayLike] | None = None
    won: ArrayLike | None = None
    final_obs: Features | None = None
    learning_reward: ArrayLike | Mapping[str, ArrayLike] | None = None
    life_lost: ArrayLike | None = None
    abandoned: ArrayLike | None = None
    unstable: ArrayLike | None = None
    truncated_agents: Mapping[str, ArrayLike] | None = None


class Env:
    """An environment as pure functions of one copy. purerl batches it, and resets it at each end.

    Attributes:
        action_space: A Gymnasium, gymnax or JaxMARL space. With agents, a dict of them by name.
        observation_space: The same, and optional. Shapes come from `reset`; the space says which
            arrays are indices, to be one-hot encoded.
        agents: The agents' names, if there are several.
        hides_privileged_state: Whether `obs["privileged_state"]` is kept from the actor, for only
            a critic to read. Set it to False to train a teacher that reads it too.
        params: Optional. Any pytree of numbers that `reset` and `step` read, for `randomize` to
            vary. Without it, `randomize` is given a dict of the attributes that are numbers.

    Example:
        >>> import gymnasium
        >>> class Walk(purerl.Env):
        ...     action_space = gymnasium.spaces.Discrete(3, start=-1)
        ...
        ...     def reset(self, key):
        ...         place = jax.random.randint(key, (), -3, 4)
        ...         return place[None], (place, 0)
        ...
        ...     def step(self, key, state, action):
        ...         place, time = state[0] + action, state[1] + 1
        ...         return purerl.Step(place[None], (place, time), -1.0, place == 4, time >= 20)
        >>> train = purerl.make_train(purerl.PPOConfig(), env=Walk())
    """

    action_space: Space
    observation_space: Space = None
    agents: Sequence[str] = ()
    hides_privileged_state: bool = True

    def reset(self, key: Key) -> tuple[Features, EnvState]:
        """Start an episode, and return its first observation and state. Both are any pytrees.

        With agents, the observation is a dict by name, and may hold a "world_state" as well.
        """
        raise ValueError(f"env {type(self).__name__} has no reset; define reset(self, key)")

    def step(self, key: Key, state: EnvState, action: PyTree) -> Step:
        """Take one action, which with agents is a dict by name."""
        raise ValueError(
            f"env {type(self).__name__} has no step; define step(self, key, state, action)"
        )

    def legal_actions(self, state: EnvState) -> ArrayLike | Mapping[str, ArrayLike] | None:
        """One boolean for each discrete action, or None if all are legal. By name with agents."""
        return None

    def current_player(self, state: EnvState) -> ArrayLike | None:
        """In a turn-based game, the index in `agents` of the one whose move it is.

        `step` is still given an action for every agent, and should use only that one's.
        """
        return None

    def render(self, state: EnvState) -> np.ndarray:
        """A picture of one state, as `[height, width, 3]` bytes. It need not be traceable."""
        raise ValueError(
            f"env {type(self).__name__} has no renderer; define render(self, state) to draw it"
        )

    def _parameters(self) -> EnvParams:
        params = getattr(self, "params", None)
        return attributes.numbers_of(self) if params is None else params

    def _with_parameters(self, params: EnvParams) -> "Env":
        has_params = getattr(self, "params", None) is not None
        return attributes.replaced(self, {"params": params} if has_params else params)

    def _by_agent(self) -> "Env":
        return self
