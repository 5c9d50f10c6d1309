"""A policy as a program that runs without purerl: ONNX, or JAX's own format."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.export
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import unflatten_dict
from jax import Array
from jax.flatten_util import ravel_pytree

from purerl import fields
from purerl.envs.spec import NO_LIMIT, Agent, Field, path_name
from purerl.policies.base import Policy
from purerl.policies.mixed import Played, mixing, play
from purerl.policies.multi_agent import MultiAgentPolicy
from purerl.policies.onnx import to_onnx
from purerl.policies.pools import PolicyPool
from purerl.policies.random import RandomPolicy
from purerl.storage import files
from purerl.types import Carry, PyTree

_OTHER_FORMATS = ".tflite .pb .h5 .keras .pt .pth .safetensors .npz .pkl .mlmodel".split()
_PLATFORMS = ("cpu", "cuda", "tpu")
_ROWS_TO_CHECK = 11


class _Inputs(NamedTuple):
    """A program takes those that are not empty."""

    carry: PyTree
    obs: PyTree
    legal: PyTree
    noise: PyTree


class _Program(NamedTuple):
    """`step` is for one row, of these `shapes`. It must give `expected` for the batch `example`."""

    step: Callable[[_Inputs], Played]
    shapes: _Inputs
    example: _Inputs
    expected: Callable[[], Played]


def export_policy(policy: Policy, path: files.StrPath, agent: str | None) -> None:
    file = files.as_path(path)
    if file.suffix.lower() in _OTHER_FORMATS:
        raise ValueError(
            f"path ends in {file.suffix}, but export writes ONNX and JAX's own format; use a name "
            "such as policy.onnx or policy.jax"
        )
    _check_can_export(policy, agent)
    write = _as_onnx if file.suffix.lower() == ".onnx" else _as_jax
    files.write_whole({file: write(_whole(policy) if agent is None else _alone(policy, agent))})


def _check_can_export(policy: Policy, agent: str | None) -> None:
    names = policy.spec.agent_names
    if agent is not None and not names:
        raise ValueError("agent picks one of several, and this policy has one; drop it")
    if agent is not None and agent not in names:
        raise ValueError(fields.unknown("agent", agent, names))
    if not isinstance(policy, MultiAgentPolicy):
        return
    wanted = names if agent is None else [agent]
    members = [policy.members[name] for name, own in policy.agents.items() if {*own} & {*wanted}]
    is_drawn = any(isinstance(member, PolicyPool | RandomPolicy) for member in members)
    if is_drawn or policy.without_policy(wanted):
        raise ValueError(
            "this policy's frozen agents are a pool, play at random or were not stored; export "
            "an agent that learned, with agent=NAME (--agent)"
        )


def _whole(policy: Policy) -> _Program:
    shapes, step = _shapes(policy), partial(_step, policy)
    example = _example(shapes)
    return _Program(step, shapes, example, partial(jax.jit(jax.vmap(step)), example))


def _alone(policy: Policy, agent: str) -> _Program:
    """It holds only the member that acts for that agent, and has that member's hidden state."""
    acting, name, absent = policy, None, []
    if isinstance(policy, MultiAgentPolicy):
        name = next(name for name, own in policy.agents.items() if agent in own)
        absent = policy.without_policy()
        # Only the whole spec knows how wide the member's observations are padded.
        acting = policy.of(policy.spec, {name: policy.policies[name]}, {name: (agent,)})

    def own_carry(carry: PyTree) -> Carry:
        return carry if name is None else carry.get(name, {})

    def own(tree: PyTree) -> PyTree:
        carry, *by_agent = tree
        return type(tree)(own_carry(carry), *((each or {}).get(agent) for each in by_agent))

    def step(inputs: _Inputs) -> Played:
        carry = {name: inputs.carry} if name is not None and inputs.carry else inputs.carry
        by_agent = (None if each is None else {agent: each} for each in inputs[1:])
        return own(_step(acting, _Inputs(carry, *by_agent)))

    def expected(example: _Inputs) -> Played:
        """A critic's memory may read the other agents, but no action does."""
        obs = {each: rows for each, rows in example.obs.items() if each not in absent}
        whole = _step(policy, example._replace(obs=obs))
        return own(whole)._replace(carry=step(own(example)).carry)

    shapes = _shapes(policy)
    example = _example(shapes)
    return _Program(step, own(shapes), own(example), partial(jax.jit(jax.vmap(expected)), example))


def _step(policy: Policy, inputs: _Inputs) -> Played:
    carry, obs, legal, noise = jax.tree.map(_finite, inputs)
    if noise is None:
        return Played(*policy.step(carry, obs, None, legal), probs=None)
    played = policy._on_user_batch(play, carry, obs, legal, noise)
    return played if jax.tree.leaves(played.probs) else played._replace(probs=None)


def _finite(values: Array) -> Array:
    """A program cannot refuse NaN, which would beat any mask and stay in a hidden state."""
    if not jnp.issubdtype(values.dtype, jnp.floating):
        return values
    stand_in = NO_LIMIT * ((values > 0).astype(values.dtype) - (values < 0).astype(values.dtype))
    return jnp.where(abs(values) < jnp.inf, values, stand_in)


def _shapes(policy: Policy) -> _Inputs:
    spec, mixed = policy.spec, mixing(policy)

    def features(own: tuple[Field, ...]) -> PyTree:
        leaves = {
            each.path: jax.ShapeDtypeStruct(each.shape, jnp.int32 if each.raw else jnp.float32)
            for each in own
        }
        return leaves[""] if "" in leaves else unflatten_dict(leaves, sep="/")

    agents = spec.agents or (Agent("", spec.fields, spec.actions),)
    obs = {name: features(own) for name, own, _ in agents}
    legal = {
        name: jax.ShapeDtypeStruct((own.num_logits,), bool) if own.num_logits else None
        for name, _, own in agents
        if spec.needs_mask
    }
    noise = {
        name: jax.ShapeDtypeStruct((own.width,), jnp.float32)
        for name, _, own in agents
        if name in mixed
    }
    given = ((each or None) if spec.agents else each.get("") for each in (obs, legal, noise))
    return _Inputs(policy.initial_carry(), *given)


def _example(shapes: _Inputs) -> _Inputs:
    random = np.random.default_rng(0)

    def rows(low: float, high: float, row: PyTree) -> np.ndarray:
        values = random.uniform(low, high, (_ROWS_TO_CHECK, *row.shape))
        return values > 0 if row.dtype == bool else values.astype(row.dtype)

    ranges = _Inputs(carry=(0, 1), obs=(0, 2), legal=(-1, 2), noise=(-2, 2))
    pairs = zip(ranges, shapes, strict=True)
    return _Inputs(*(jax.tree.map(partial(rows, *ends), tree) for ends, tree in pairs))


def _check_agrees(outputs: PyTree, expected: PyTree) -> None:
    """Loosely, and in most rows, since random inputs may be extreme and choices may be ties."""
    for got, wanted in zip(jax.tree.leaves(outputs), jax.tree.leaves(expected), strict=True):
        is_close = got.shape == wanted.shape and np.isclose(got, wanted, 1e-3, 1e-3, equal_nan=True)
        if np.mean(is_close) < 0.8:
            raise ValueError(
                "the exported program gives other outputs than the whole policy; a module of your "
                "own must treat each row, and so each agent, on its own"
            )


def _as_jax(program: _Program) -> bytes:
    """It takes and gives only the entries that are not empty. A lone output is not in a tuple."""
    names = [name for name, own in program.shapes._asdict().items() if jax.tree.leaves(own)]

    def step(*given: PyTree) -> PyTree:
        played = program.step(program.shapes._replace(**dict(zip(names, given, strict=True))))
        outputs = tuple(each for each in played if jax.tree.leaves(each))
        return outputs if len(outputs) > 1 else outputs[0]

    (batch,) = jax.export.symbolic_shape("batch")
    rows, example = ([getattr(each, name) for name in names] for each in program[1:3])
    batches = jax.tree.map(lambda row: jax.ShapeDtypeStruct((batch, *row.shape), row.dtype), rows)
    batched = jax.jit(jax.vmap(step))
    exported = jax.export.export(batched, platforms=_PLATFORMS)(*batches)
    runs_here = jax.export.default_export_platform() in _PLATFORMS
    _check_agrees((exported.call if runs_here else batched)(*example), program.expected())
    return bytes(exported.serialize())


def _as_onnx(program: _Program) -> bytes:
    """The hidden state is one vector. ONNX lets no output have the name of an input."""
    unravel = ravel_pytree(program.shapes.carry)[1]

    def vector(carry: Carry) -> Array | None:
        return ravel_pytree(carry)[0] if carry else None

    def inputs_of(row: _Inputs) -> dict[str, Array]:
        return _named(obs=row.obs, legal=row.legal, noise=row.noise, carry=vector(row.carry))

    def outputs_of(row: Played) -> dict[str, Array]:
        return _named(action=row.action, probs=row.probs, next_carry=vector(row.carry))

    def in_order(of: Callable[[Any], dict[str, Array]], batch: PyTree) -> list[np.ndarray]:
        return jax.device_get(jax.vmap(lambda row: list(of(row).values()))(batch))

    shapes = inputs_of(program.shapes)
    structure = jax.tree.structure((*program.shapes[1:], shapes.get("carry")))

    def step(*leaves: Array) -> dict[str, Array]:
        *given, flat = jax.tree.unflatten(structure, leaves)
        return outputs_of(program.step(_Inputs({} if flat is None else unravel(flat), *given)))

    with jax.default_matmul_precision("highest"):
        expected = in_order(outputs_of, program.expected())
    example = dict(zip(shapes, in_order(inputs_of, program.example), strict=True))
    return to_onnx(step, example, partial(_check_agrees, expected=expected))


def _named(**trees: PyTree) -> dict[str, Any]:
    return {
        f"{name}/{path_name(path)}".rstrip("/"): leaf
        for name, tree in trees.items()
        for path, leaf in jax.tree.leaves_with_path(tree)
    }
