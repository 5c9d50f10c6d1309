"""A policy as a serialised StableHLO program, for `jax.export.deserialize(...).call`."""

from typing import Any

import jax
import jax.numpy as jnp
from flax.traverse_util import unflatten_dict

from purerl.envs.spec import Field
from purerl.policies.base import Policy
from purerl.storage import files


def export_policy(policy: Policy, path: files.StrPath) -> None:
    """The program takes a float32 batch of any size: `obs`, or `carry, obs` if it is recurrent."""
    policy.check_single()
    (batch,) = jax.export.symbolic_shape("batch")

    def shapes(fields: tuple[Field, ...]) -> Any:
        leaves = {
            each.path: jax.ShapeDtypeStruct((batch, *each.shape), jnp.float32) for each in fields
        }
        return leaves[""] if "" in leaves else unflatten_dict(leaves, sep="/")

    spec = policy.spec
    obs = {agent.name: shapes(agent.fields) for agent in spec.agents} or shapes(spec.fields)
    carry = jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct((batch, *leaf.shape), leaf.dtype), policy.initial_carry()
    )
    function, arguments = (policy.step, (carry, obs)) if carry else (policy.act, (obs,))
    program = jax.jit(jax.vmap(lambda *inputs: function(*inputs)))
    exported = jax.export.export(program, platforms=("cpu", "cuda", "tpu"))(*arguments)
    files.write_whole({files.as_path(path): bytes(exported.serialize())})
