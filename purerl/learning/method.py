"""Learning apart from acting: a method learns from rollouts, and one function gathers them."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from purerl.aliases import Key, Metrics, Tree
from purerl.envs.task import Task
from purerl.envs.teams import whole_of
from purerl.experience import play
from purerl.experience.actors import RandomActor, as_actor
from purerl.experience.play import Playing
from purerl.experience.rollout import Rollout, blank_rollout, collect
from purerl.kernels.keys import as_key, split
from purerl.learning.company import Company
from purerl.learning.config import Config
from purerl.learning.interface import Algorithm, Setup
from purerl.learning.warm_start import check_fits, part_for
from purerl.policies.base import Policy
from purerl.policies.lineup import Lineup
from purerl.schedules import value_at


class Method(NamedTuple):
    """A way to learn, as pure functions over a state of its own. It never touches an environment.

    Attributes:
        init: `(key, blank) -> state`, where `blank` is a `Rollout` of zeros, for its shapes.
        policy: `state -> policy`, which gathers the next rollout and is the result of training.
        absorb: `(state, rollout) -> state` keeps experience. It gets every rollout before `learn`
            does, and also those of any random warm-up.
        learn: `(state, rollout, key) -> (state, metrics)`. Every scalar in the dict is logged.
        reads_world: Whether observations should hold the global state of several agents.
        warm_start: `(state, policy) -> state` takes over an earlier policy, for `init=`.
    """

    init: Callable[[Key, Rollout], Tree]
    policy: Callable[[Tree], Tree]
    absorb: Callable[[Tree, Rollout], Tree]
    learn: Callable[[Tree, Rollout, Key], tuple[Tree, Metrics]]
    reads_world: bool = False
    warm_start: Callable[[Tree, Tree], Tree] | None = None


def started_from(earlier: Policy, method: Method, state: Tree) -> Tree:
    if method.warm_start is None:
        raise ValueError("init needs a Method with a warm_start, and this algorithm's has none")
    wanted = method.policy(state)
    if not isinstance(wanted, Lineup):
        earlier = part_for(earlier, tuple(wanted.spec.agent_names))
        check_fits(earlier, wanted)
    return method.warm_start(state, earlier)


class State(NamedTuple):
    """`agent` is the method's state. `iterations` are counted only if a schedule needs them."""

    key: Key
    agent: Tree
    playing: Playing
    iterations: Array | None = None

    @property
    def learner(self) -> Tree:
        return self.agent.learner

    @property
    def replay(self) -> Tree:
        return self.agent.replay


def in_environment(method: Method, config: Config, setup: Setup) -> Algorithm:
    """The algorithm that, each iteration, gathers a rollout and hands it to `method`.

    Args:
        method: How to learn.
        config: Gives `num_envs`, `num_steps` and the length of any warm-up.
        setup: The argument of the config's `build`.

    Example:
        >>> from purerl.algorithms import a2c
        >>> from purerl.extend import in_environment, on_policy
        >>> class ClippedRewardsConfig(purerl.A2CConfig):
        ...     def build(self, setup):
        ...         inner = on_policy.method(self, setup, a2c.update)
        ...
        ...         def learn(state, rollout, key):
        ...             clipped = rollout._replace(reward=rollout.reward.clip(-1, 1))
        ...             return inner.learn(state, clipped, key)
        ...
        ...         return in_environment(inner._replace(learn=learn), self, setup)
        >>> train = purerl.make_train(ClippedRewardsConfig(env="Acrobot-v1"))
    """
    task = whole_of(setup.env).observing_world(method.reads_world).logging(config.log_info)
    own_side = setup.env.observing_world(method.reads_world)
    company, replicas = Company(task.spec, own_side.spec, setup.frozen), setup.replicas
    # The optimiser follows and logs its own rate.
    schedules = {name: each for name, each in config._schedules().items() if "_rate" not in name}

    def shaped(progress: ArrayLike) -> Task:
        return task.shaped_by(value_at(config._shaping_weight(), progress))

    def init(key: Key) -> State:
        key, method_key, env_key = split(as_key(key), 3)
        env_key = replicas.own_key(env_key)
        num_envs = replicas.share("num_envs", config.num_envs)
        agent = method.init(method_key, blank_rollout(own_side, config.num_steps, num_envs))
        if setup.init is not None:
            agent = started_from(setup.init, method, agent)
        actor = company.beside(as_actor(method.policy(agent)))
        iterations = jnp.zeros((), jnp.int32) if schedules else None
        if config.warmup_iterations == 0:
            return State(key, agent, play.begin(task, actor, env_key, num_envs), iterations)
        # Warming up here spares `step` a branch, which vmap would turn into a copy of replay.
        keys = split(env_key, 1 + config.warmup_iterations)
        state = State(key, agent, play.begin(task, actor, keys[0], num_envs), iterations)
        return jax.lax.scan(warm_up, state, keys[1:])[0]

    def warm_up(state: State, key: Key) -> tuple[State, None]:
        actor = company.beside(RandomActor(own_side.spec, own_side.bounds))
        playing, rollout, _ = collect(shaped(0), actor, state.playing, key, config.num_steps)
        agent = method.absorb(state.agent, company.learners_part(rollout))
        return state._replace(agent=agent, playing=playing), None

    def step(state: State) -> tuple[State, Metrics]:
        key, iteration_key = split(state.key)
        play_key, learn_key = split(replicas.own_key(iteration_key))
        progress = 0 if state.iterations is None else state.iterations / config.num_iterations
        actor = company.beside(as_actor(method.policy(state.agent)))
        playing, rollout, episodes = collect(
            shaped(progress), actor, state.playing, play_key, config.num_steps
        )
        rollout = company.learners_part(rollout)
        agent, metrics = method.learn(method.absorb(state.agent, rollout), rollout, learn_key)
        metrics = replicas.average(metrics, jnp.ones(())) | episodes.metrics(task.spec, replicas)
        scheduled = {name: schedule(progress) for name, schedule in schedules.items()}
        iterations = None if state.iterations is None else state.iterations + 1
        return State(key, agent, playing, iterations), scheduled | metrics

    def policy(state: State) -> Tree:
        return company.whole_policy(method.policy(state.agent))

    return Algorithm(init, step, policy, config, whole_of(setup.env))
