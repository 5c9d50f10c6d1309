"""Credit in turn-based games.

A player that waits counts as not alive, so no loss sees its rows. GAE passes through them with a
value of 0 and a lambda of 1, which credits a move with all that follows until the player's next.
"""

from typing import Any

import jax.numpy as jnp

from purerl.learning.advantages import Target, ValuedRollout
from purerl.maths.returns import discounted_cumsum


def in_turns(target: Target) -> Target:
    """`target`, with no advantage for a move whose outcome a rollout or a time limit cuts off."""

    def of_whole_turns(steps: ValuedRollout, config: Any) -> Any:
        waits = ~steps.next_alive & ~steps.terminated
        is_cut = discounted_cumsum(
            jnp.float32(waits & ~steps.continues), jnp.float32(waits & steps.continues)
        )
        # With that reward and no next value, its TD error is 0.
        reward = jnp.where(is_cut > 0, steps.value, steps.reward)
        return target(steps._replace(reward=reward), config)

    return of_whole_turns
