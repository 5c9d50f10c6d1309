"""What every policy offers."""

import functools
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from purerl.envs import agent_axis
from purerl.envs.interface import Observation
from purerl.envs.spec import Bounds, Spec
from purerl.kernels.keys import as_key
from purerl.policies.arguments import as_arrays, read_observation
from purerl.policies.inputs import Normalizer


class Decision(NamedTuple):
    """`action` is the policy's own sample, and `env_action` is that brought into the space."""

    carry: Any
    action: Array
    env_action: Array
    log_prob: Array | None = None


class Policy(struct.PyTreeNode):
    """Weights and normalisation statistics, as a pytree that acts on raw observations.

    Every method takes one observation or a batch. Multi-agent policies take and return dicts
    keyed by agent name.
    """

    network: Any = struct.field(pytree_node=False)
    params: Any
    updates: Array
    normalizer: Normalizer | None
    bounds: Bounds | None

    def act(self, obs: Any, key: Array | None = None, legal: Any = None) -> Any:
        """The greedy action, or with a key a sampled one. `legal` masks discrete actions."""
        if self.initial_carry():
            raise ValueError(
                "this policy is recurrent, so it needs its memory: start from "
                "carry = policy.initial_carry(), then carry, action = policy.step(carry, obs)"
            )
        return self.step({}, obs, key, legal)[1]

    def initial_carry(self, batch_shape: int | tuple[int, ...] = ()) -> Any:
        """The memory at the start of an episode. It is empty for a feed-forward policy."""
        return {}

    def step(
        self, carry: Any, obs: Any, key: Array | None = None, legal: Any = None
    ) -> tuple[Any, Any]:
        """Like `act`, but takes the memory, and returns `(carry, action)`."""
        carry, action = self._on_user_batch(
            _step, carry, obs, legal, None if key is None else as_key(key)
        )
        if not self.spec.agents:
            return carry, action
        return carry, {
            agent.name: action[agent.name] for agent in self.spec.agents if agent.name in obs
        }

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a folder that `purerl.load_policy` reads."""
        from purerl.storage.policies import save_policy

        save_policy(self, path)

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write the greedy policy as a `jax.export` program, which runs without purerl."""
        from purerl.storage.export import export_policy

        export_policy(self, path)

    @property
    def spec(self) -> Spec:
        return self.network.spec

    def draw_noise(self, key: Array, batch: tuple[int, ...]) -> Any:
        """The randomness for `decide`. `batch` leaves out the agent axis."""
        raise NotImplementedError

    def decide(self, carry: Any, obs: Observation, noise: Any) -> Decision:
        """Act on `[rows]` or `[rows, agents]` of observations; greedily if `noise` is None."""
        raise NotImplementedError

    def check_single(self) -> None:
        if jnp.ndim(self.updates):
            raise ValueError(
                f"this is a stack of policies of shape {self.updates.shape}; pick one with "
                "jax.tree.map(lambda x: x[0], policy), or use jax.vmap"
            )

    def _on_user_batch(
        self, function: Callable[..., Any], carry: Any, obs: Any, legal: Any = None, *extra: Any
    ) -> Any:
        self.check_single()
        return _on_rows(function, self, carry, as_arrays(obs), as_arrays(legal), *extra)


@functools.partial(jax.jit, static_argnums=0)
def _on_rows(
    function: Callable[..., Any], policy: Policy, carry: Any, obs: Any, legal: Any, *extra: Any
) -> Any:
    """Call `function` with the user's batch axes, however many, flattened to one."""
    obs, batch = read_observation(policy.spec, obs, legal)
    if not isinstance(carry or {}, dict) or set(carry or {}) != set(policy.initial_carry()):
        raise ValueError("carry must come from this policy's initial_carry() or step()")
    carry = jax.tree.map(
        lambda own, blank: jnp.broadcast_to(own, blank.shape),
        carry or {},
        policy.initial_carry(batch),
    )
    rows = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[len(batch) :]), (carry, obs))
    result = function(policy, *rows, *extra)
    return jax.tree.map(lambda leaf: leaf.reshape((*batch, *leaf.shape[1:])), result)


def _step(policy: Policy, carry: Any, obs: Observation, key: Array | None) -> tuple[Any, Any]:
    rows = len(jax.tree.leaves(obs)[0])
    decision = policy.decide(carry, obs, None if key is None else policy.draw_noise(key, (rows,)))
    if policy.spec.agents:
        return decision.carry, agent_axis.split_actions(policy.spec, decision.env_action)
    return decision.carry, decision.env_action
