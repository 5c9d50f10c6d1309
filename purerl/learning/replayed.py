"""How any method learns from replay: keep each rollout, then update on samples of them all."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from purerl.aliases import Key, Metrics, Params, Tree
from purerl.envs.spec import Observation, world_shape
from purerl.experience.buffers import Buffer, UniformBuffer
from purerl.experience.frames import sharing_frames
from purerl.experience.priorities import PrioritizedBuffer
from purerl.experience.rollout import Rollout
from purerl.kernels.categorical import chosen
from purerl.kernels.keys import aside, split
from purerl.learning.config import flag_unused
from purerl.learning.interface import Setup
from purerl.learning.learner import PRIORITY
from purerl.learning.method import Method
from purerl.learning.replay_config import ReplayConfig
from purerl.learning.sequences import history_of, sequence_errors
from purerl.learning.update_metrics import scan_means
from purerl.learning.warm_start import with_moments_of
from purerl.maths.returns import n_step_return
from purerl.policies.inputs import Normalizer, network_input


class Batch(NamedTuple):
    """n-step transitions, `[rows, ...]`.

    `reward` is the discounted sum over up to `n_step` steps. `discount` is gamma to the power of
    their number, and 0 after termination. A recurrent learner's rows are the steps of sequences,
    time first, and their observations have the `history` that its network needs. With several
    agents, observations and actions have an agent axis, and `reward` is the mean over it.
    """

    obs: Observation
    action: Array
    reward: Array
    discount: Array
    next_obs: Observation


class Rule(NamedTuple):
    """What learns from the samples. Its `learner` is any pytree, with any number of optimisers.

    Attributes:
        init: `(key, inputs) -> learner`, where `inputs` is a blank batch of one observation.
        policy: `(learner, normalizer) -> policy`.
        update: `(learner, batch, key, weights) -> (learner, metrics)`. `weights` is None or each
            sample's importance weight, and then `metrics["priority"]` is each one's error.
        starting_from: `params -> learner`, from the weights of an earlier policy, for `init=`.
    """

    init: Callable[[Key, Observation], Tree]
    policy: Callable[[Tree, Normalizer | None], Tree]
    update: Callable[[Tree, Batch, Key, Array | None], tuple[Tree, Metrics]]
    starting_from: Callable[[Params], Tree] | None = None


class Agent(NamedTuple):
    learner: Tree
    normalizer: Normalizer | None
    replay: Tree
    priorities: Tree


def from_replay(
    rule: Rule, config: ReplayConfig, setup: Setup, buffer: Buffer | None = None
) -> Method:
    """The method that applies `rule` to samples of past experience.

    Args:
        rule: What learns from each sample.
        config: That of an algorithm with replay, which gives its sizes and `n_step`.
        setup: The argument of the config's `build`.
        buffer: How steps are kept and drawn. By default, as the config says.

    Example:
        >>> from flax import struct
        >>> class Left(struct.PyTreeNode):
        ...     def act(self, obs, key=None):
        ...         return jax.numpy.zeros(len(obs), int)
        >>> class WatchingConfig(purerl.DQNConfig):
        ...     def build(self, setup):
        ...         rule = purerl.extend.Rule(
        ...             init=lambda key, inputs: (),
        ...             policy=lambda learner, normalizer: Left(),
        ...             update=lambda learner, batch, *_: (learner, {"gain": batch.reward.mean()}),
        ...         )
        ...         method = purerl.extend.from_replay(rule, self, setup)
        ...         return purerl.extend.in_environment(method, self, setup)
        >>> train = purerl.make_train(WatchingConfig(env="CartPole-v1"))
        >>> jax.eval_shape(train, key).metrics["gain"].shape
        (100,)
    """
    spec, replicas = setup.env.spec, setup.replicas
    if buffer is not None:
        flag_unused(config, ("priority_exponent",), "when a buffer is passed")
    if buffer is not None or config.priority_exponent is None:
        flag_unused(config, ("importance_exponent",), "without purerl's prioritised replay")

    def store() -> Buffer:
        """How many devices share the run is known only while it is traced."""
        return _own_buffer(config, setup) if buffer is None else buffer

    def init(key: Key, blank: Rollout) -> Agent:
        inputs = network_input(spec, None, jax.tree.map(lambda leaf: leaf[0, :1], blank.obs))
        normalizer = None
        if config.normalize_observations:
            normalizer = Normalizer.empty(spec, world_shape(spec, inputs), config.observation_clip)
        learner = rule.init(key, inputs)
        if config._replayed_sequences is not None:
            carry = rule.policy(learner, normalizer).initial_carry(blank.reward.shape[:2])
            blank = blank._replace(carry=carry)
        return Agent(learner, normalizer, *store().init(blank))

    def absorb(agent: Agent, rollout: Rollout) -> Agent:
        normalizer = agent.normalizer and agent.normalizer.update(spec, rollout.obs, replicas)
        carry = rollout.carry if config._replayed_sequences else None
        kept = rollout._replace(log_prob=None, carry=carry, value=None)
        return Agent(agent.learner, normalizer, *store().add(agent.replay, agent.priorities, kept))

    def learn(agent: Agent, rollout: Rollout, key: Key) -> tuple[Agent, Metrics]:
        count = replicas.share("batch_size", config.batch_size)

        def read(slots: Array) -> Rollout:
            steps = store().read(agent.replay, slots)
            as_input = partial(network_input, spec, agent.normalizer)
            return steps._replace(obs=as_input(steps.obs), next_obs=as_input(steps.next_obs))

        def update(now: tuple[Tree, Tree], key: Key) -> tuple[tuple[Tree, Tree], Metrics]:
            learner, priorities = now
            sample = store().sample(agent.replay, priorities, key, count, config._replay_window)
            batch = _as_batch(read, sample.slots, config)
            if sample.weights is None:
                learner, metrics = rule.update(learner, batch, aside(key), None)
                return (learner, priorities), metrics
            weights = jnp.tile(sample.weights, len(batch.reward) // count)
            learner, metrics = rule.update(learner, batch, aside(key), weights)
            errors = _errors(metrics)
            if config._replayed_sequences is not None:
                errors = sequence_errors(errors.reshape(-1, count))
            return (learner, store().reprioritize(priorities, sample, errors)), metrics

        updates = config.updates_per_iteration
        keys = key[None] if updates == 1 else split(key, updates)
        (learner, priorities), metrics = scan_means(update, (agent.learner, agent.priorities), keys)
        return agent._replace(learner=learner, priorities=priorities), metrics

    def policy(agent: Agent) -> Tree:
        return rule.policy(agent.learner, agent.normalizer)

    def warm_start(agent: Agent, earlier: Tree) -> Agent:
        if rule.starting_from is None:
            raise ValueError("init needs a Rule with starting_from, and this algorithm's has none")
        normalizer = with_moments_of(earlier.normalizer, agent.normalizer)
        return agent._replace(learner=rule.starting_from(earlier.params), normalizer=normalizer)

    return Method(init, policy, absorb, learn, warm_start=warm_start)


def _own_buffer(config: ReplayConfig, setup: Setup) -> Buffer:
    capacity = setup.replicas.share("buffer_size", config.buffer_size)
    ring = UniformBuffer(capacity, setup.replicas.share("num_envs", config.num_envs))
    if config.priority_exponent is None:
        return sharing_frames(ring, capacity, setup.env)
    exponents = (config.priority_exponent, config.importance_exponent)
    prioritized = PrioritizedBuffer(ring, config._replay_window, *exponents, config.num_updates)
    return sharing_frames(prioritized, capacity, setup.env)


def _as_batch(read: Callable[[Array], Rollout], slots: Array, config: ReplayConfig) -> Batch:
    """A transition from each window, or if recurrent, from each of its steps after the burn-in."""
    if config._replayed_sequences is None:
        return _transitions(read, slots, config.gamma)[0]
    length, burn_in = config._replayed_sequences
    by_offset = [slots[burn_in + later : length + later] for later in range(config.n_step)]
    batch, last = _transitions(read, jnp.stack(by_offset).reshape(config.n_step, -1), config.gamma)
    after = jnp.arange(length - burn_in)[:, None] + last.reshape(length - burn_in, -1)
    return batch._replace(
        obs=batch.obs._replace(history=history_of(read(slots[:length]), burn_in)),
        next_obs=batch.next_obs._replace(history=history_of(read(slots), burn_in, after)),
    )


def _transitions(
    read: Callable[[Array], Rollout], slots: Array, gamma: float
) -> tuple[Batch, Array]:
    """Those of the windows `[n_step, rows]`, and the last step that each uses."""
    window = read(slots)
    reward, terminated, truncated = window.reward, window.terminated, window.truncated
    if reward.ndim > slots.ndim:
        reward, terminated, truncated = reward.mean(-1), terminated[..., 0], truncated[..., 0]
    reward, discount, last = n_step_return(reward, terminated, truncated, gamma)
    first, final = read(slots[0]), read(chosen(slots.T, last))
    next_obs = final.next_obs
    if final.obs.alive is not None and next_obs.alive is not None:
        # At a time limit JaxMARL does not tell the dead from the living.
        next_obs = next_obs._replace(alive=next_obs.alive & (final.obs.alive | ~final.truncated))
    return Batch(first.obs, first.action, reward, discount, next_obs), last


def _errors(metrics: Metrics) -> Array:
    if PRIORITY not in metrics:
        raise ValueError(
            f"this buffer keeps priorities, so update must return each sample's error as "
            f"metrics[{PRIORITY!r}], as descend does"
        )
    return metrics[PRIORITY]
