"""What each `"auto"` in a config comes to.

A config's `rules` is one of these functions, `(given, facts) -> values`, and each is named after
its configs. `given` has the fields that are not "auto". The result has those as they were, and a
value for each of the others. No rule reads a float, which may be traced.

Example:
    >>> def few_envs(given, facts):
    ...     return purerl.extend.defaults.PPO({"num_envs": 4} | given, facts)
    >>> class SmallPPOConfig(purerl.PPOConfig):
    ...     rules = few_envs
    >>> SmallPPOConfig().timesteps_per_iteration
    512
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from purerl.config.facts import Facts
from purerl.envs.spaces import WIDEST_GRID
from purerl.schedules import linear

Values = dict[str, Any]
Rules = Callable[..., Values]

ENTROPY_WEIGHT = 0.01
_MOST_SIMULATORS = 64
_FEW_INPUTS = 8
_LONGEST_HOLD = 64
_SHORT_RUN = 200_000
_BUFFER_ENTRIES = 2**27  # Of observations, which in float32 and with the next ones take 1 GiB.
_NORMALISED_RELU = {"layer_norm": True, "activation": "relu"}


class _Rollouts(NamedTuple):
    """A rollout is as long as leaves that many iterations, within its limits."""

    least_steps: int
    most_steps: int
    iterations: int
    minibatch: int
    epochs: int


_SHORT_PPO = _Rollouts(8, 32, 96, 64, epochs=10)


def Defaults(given: Values, facts: Facts) -> Values:
    """For an algorithm of no family."""
    return {"num_envs": 16, "num_steps": 16, "learning_rate": 2e-3} | _common(given, facts)


def OnPolicy(given: Values, facts: Facts) -> Values:
    """PQN's."""
    values = _NORMALISED_RELU | given
    return _on_policy(values, facts, _Rollouts(8, 16, 500, 64, epochs=2), rate=4e-3)


def ActorCritic(given: Values, facts: Facts, boost: float = 1) -> Values:
    """A short run learns more from each rollout, as it would otherwise make too few updates."""
    short, long = _Rollouts(4, 16, 96, 64, epochs=8), _Rollouts(4, 32, 250, 128, epochs=1)
    return _actor_critic(given, facts, short if _is_short(given) else long, rate=2e-3 * boost)


def A2C(given: Values, facts: Facts) -> Values:
    is_discrete = facts.actions.kind != "continuous"
    # With less, Adam magnifies the noise of a solved task. A pixel's gradients are smaller.
    own: Values = {"optimizer_eps": 1e-5 if facts.images else 1e-3}
    if is_discrete and facts.images:
        own |= {"ent_coef": 0.2}
    elif is_discrete and facts.inputs >= _FEW_INPUTS:
        own |= {"hidden_sizes": (128, 128), "activation": "relu"}
    values = ActorCritic(own | given, facts)
    if values["num_minibatches"] > 4:
        # Where many environments leave few rollouts, each has to move the policy further.
        boost = min(max(1000 / max(values["total_timesteps"] / _rows(values), 1), 1) ** 0.7, 3)
        values = ActorCritic(own | given, facts, boost)
    # Samples grow stale over several steps on one rollout.
    return {"importance_weights": values["num_epochs"] * values["num_minibatches"] > 1} | values


def PPO(given: Values, facts: Facts) -> Values:
    return _ppo(given, facts, _Rollouts(8, 128, 250, 256, epochs=4), rate=2e-3)


def IPPO(given: Values, facts: Facts) -> Values:
    return _ppo(_of_teams(facts) | given, facts, _Rollouts(8, 64, 1000, 256, epochs=4), rate=3e-3)


def SelfPlay(given: Values, facts: Facts) -> Values:
    """Large batches, each learned from once, keep the noise below the regulariser's pull."""
    # The entropy bonus damps the players' cycles, and then fades. Adam's momentum feeds them.
    own: Values = {"optimizer": "rmsprop", "ent_coef": linear(0.25, 0.04)}
    if facts.images:  # A board hides little, so it has few cycles.
        own = {"optimizer": "adam", "ent_coef": linear(0.2, 0.01), "hidden_sizes": (128, 128)}
    if facts.actions.kind == "continuous":
        own |= {"ent_coef": 0.0}
    # A game's result counts the same whenever it comes.
    values = _of_teams(facts) | own | {"gamma": 0.999, "optimism": 0.0} | given
    return _ppo(values, facts, _Rollouts(32, 32, 1000, 512, epochs=1), rate=1.7e-3)


def Replay(given: Values, facts: Facts, batch: int = 64) -> Values:
    """The Q-learners'."""
    own: Values = {
        "max_noise_repeat": 1 if facts.images else _LONGEST_HOLD,
        # Long returns are worth their bias where values spread slowly, or have little time to.
        "cut_at_exploration": not facts.images and given["total_timesteps"] >= 40_000,
    }
    if facts.images and _encoder(given, facts) == "pooled":
        own |= {"hidden_sizes": (128, 64)}
    own |= {"num_envs": _num_envs(given, facts, least=8), "batch_size": _batch_size(given, batch)}
    return _replay(own | given, facts, max(8, given["total_timesteps"] / 40_000), rate=5e-3)


def TeamReplay(given: Values, facts: Facts) -> Values:
    """Longer returns average over teammates' exploration, which only long episodes repay."""
    n_step = 3 if 20 <= facts.time_limit < math.inf else 1
    return Replay({"n_step": n_step} | given, facts, batch=128)


def Continuous(given: Values, facts: Facts) -> Values:
    """SAC's and TD3's."""
    is_small = facts.inputs <= _FEW_INPUTS
    own: Values = {
        "num_envs": _num_envs(given, facts, least=4),
        # A recurrent learner's samples are sequences, of 16 steps each.
        "batch_size": max(_batch_size(given, 128) // (8 if _is_recurrent(given) else 1), 1),
        # Held noise in many joints at once throws a body over.
        "max_noise_repeat": _LONGEST_HOLD if facts.actions.width <= 2 else 1,
        "target_entropy": -facts.actions.width / 2,
    }
    if not is_small and not facts.images:
        own |= {"hidden_sizes": (128, 128)}
    steps_per_update = max(2 if is_small else 1, given["total_timesteps"] / 200_000)
    return _replay(own | given, facts, steps_per_update, rate=6e-3)


def _common(given: Values, facts: Facts) -> Values:
    budget, encoder = given["total_timesteps"], _encoder(given, facts)
    is_grid = facts.images and max(map(max, facts.images)) <= WIDEST_GRID
    return {
        "image_encoder": encoder,
        "hidden_sizes": (512,) if encoder == "nature" else (64, 64),
        # A small grid is read as a vector, which learns as well and is ten times as fast.
        "conv_channels": () if is_grid and not _has_own_encoder(facts) else (16,),
        "activation": "tanh",
        "layer_norm": False,
        "normalize_observations": encoder != "nature",
        "normalize_values": True,
        # Few images are ever seen twice, so a bonus for new ones would never wear off.
        "optimism": 0.0 if facts.images else 1.0,
        # A fifth of a long run, and up to half of a short one.
        "epsilon_decay_timesteps": max(budget // 5, min(budget // 2, 100_000), 1),
        # A horizon of 100 steps, or of the time limit if that is shorter.
        "gamma": round(1 - 1 / min(max(facts.time_limit, 20), 100), 3),
    } | given


def _on_policy(given: Values, facts: Facts, sizes: _Rollouts, rate: float) -> Values:
    """Minibatches keep their size as rollouts grow."""
    values = {"num_epochs": sizes.epochs} | _common(given, facts)
    budget, parts = given["total_timesteps"], given.get("num_minibatches", 1)
    # Minibatches share out whole sequences, or else single steps.
    is_recurrent = _is_recurrent(given)
    envs = _num_envs(given, facts, least=16)
    envs = values.setdefault("num_envs", math.lcm(envs, parts) if is_recurrent else envs)

    steps = _power_of_two(budget / envs / sizes.iterations, sizes.least_steps, sizes.most_steps)
    steps = min(steps, _power_of_two(budget / envs))
    if not is_recurrent:
        steps = math.lcm(steps, parts // math.gcd(parts, envs))
    rows = envs * values.setdefault("num_steps", steps)

    size = _power_of_two(budget / 2**21 * sizes.minibatch, sizes.minibatch, 2**15)
    divided, most = envs if is_recurrent else rows, max(min(rows, budget) // size, 1)
    parts = next(count for count in range(most, 0, -1) if divided % count == 0)
    batch = max(rows // values.setdefault("num_minibatches", parts), 1)
    return _with_rate(values, facts, rate, values["num_epochs"] * budget // batch, batch)


def _actor_critic(given: Values, facts: Facts, sizes: _Rollouts, rate: float) -> Values:
    # A rate that the user set, or made constant, is followed as it is.
    warms_up = "learning_rate" not in given and given["learning_rate_end_factor"] is not None
    entropy = 0.05 if facts.images else ENTROPY_WEIGHT
    own = {
        "learning_rate_warmup": 0.2 if warms_up else None,
        "ent_coef": 0.0 if facts.actions.kind == "continuous" else entropy,
        "activation": "relu" if facts.images else "tanh",
        "torso_sizes": (),
        # The noise of a whole action has a length near 1, however many entries it has.
        "log_std_init": round(math.log(1 / min(max(facts.actions.num_amounts, 1), 8)) / 2, 2),
        "mean_activation": "tanh",
    }
    if _can_share_convolutions(given, facts):
        first, *others = _common(given, facts)["hidden_sizes"]
        own |= {"torso_sizes": (first,), "hidden_sizes": tuple(others)}
    return _on_policy(own | given, facts, sizes, rate)


def _ppo(given: Values, facts: Facts, long: _Rollouts, rate: float) -> Values:
    own = {"mean_activation": "tanh" if facts.actions.num_amounts else None}
    return _actor_critic(own | given, facts, _SHORT_PPO if _is_short(given) else long, rate)


def _of_teams(facts: Facts) -> Values:
    horizon = min(max(facts.time_limit, 25), 100)
    return {"activation": "relu", "gae_lambda": round(1 - 5 / horizon, 3)}


def _replay(given: Values, facts: Facts, steps_per_update: float, rate: float) -> Values:
    """Updates keep their ratio to timesteps, however many environments there are."""
    values = _common({"num_steps": 1} | _NORMALISED_RELU | given, facts)
    budget, envs, rows = values["total_timesteps"], values["num_envs"], _rows(values)
    updates = values.setdefault("updates_per_iteration", max(round(rows / steps_per_update), 1))

    # The buffer holds the whole run, up to a million transitions or a gibibyte. A screen's entries
    # are bytes, and a stack of them keeps each frame once.
    saving = 32 if facts.stacks_frames else 4 if facts.is_screen else 1
    fitting = _BUFFER_ENTRIES // (facts.inputs * max(facts.agents, 1)) * saving
    values.setdefault(
        "learning_starts", min(budget // 25, given.get("buffer_size") or fitting, 50_000)
    )
    window = values.get("n_step", 1) + values["sequence_length"] + values["num_steps"]
    needed = max(values["batch_size"], values["learning_starts"], envs * window)
    values.setdefault("buffer_size", -(-max(min(budget, 10**6, fitting), needed) // envs) * envs)
    return _with_rate(values, facts, rate, budget // rows * updates, values["batch_size"])


def _with_rate(values: Values, facts: Facts, base: float, updates: int, batch: int) -> Values:
    """`base` suits 10,000 updates on batches of 256, in layers of 64 units."""
    width = (
        64
        if "whole" in facts.own_modules
        else max(values["hidden_sizes"] or values.get("torso_sizes") or [64])
    )
    factor = (64 / width) ** 0.5 * (batch / 256) ** 0.25 * (10_000 / max(updates, 1)) ** 0.3
    return {"learning_rate": float(f"{base * min(factor, 2):.2g}")} | values


def _num_envs(given: Values, facts: Facts, least: int) -> int:
    """As many as each get 2**15 steps, so that a large budget fills an accelerator."""
    budget, most = given["total_timesteps"], _MOST_SIMULATORS if facts.is_host else 4096
    count = _power_of_two(budget / 2**15, least, most)
    return min(count, _power_of_two(budget / given.get("num_steps", 1)))


def _batch_size(given: Values, least: int) -> int:
    budget = given["total_timesteps"]
    size = _power_of_two(budget / 2**21 * least, least, 2**13)
    return _power_of_two(min(size, budget, given.get("buffer_size", size)))


def _encoder(given: Values, facts: Facts) -> str:
    """The Nature DQN's is for screens, unless something was asked for that it cannot do."""
    asked = given.get("normalize_observations") or "conv_channels" in given
    is_nature = facts.is_screen and not asked and not _has_own_encoder(facts)
    return given.get("image_encoder", "nature" if is_nature else "pooled")


def _can_share_convolutions(given: Values, facts: Facts) -> bool:
    """Whether actor and critic convolve the same images, in layers that are left to the rules.

    A team's critic may read the global state instead.
    """
    values = _common(given, facts)
    convolves = facts.images and (values["conv_channels"] or values["image_encoder"] == "nature")
    is_open = (
        not given.keys() & {"hidden_sizes", "torso_sizes"} and not given["critic_hidden_sizes"]
    )
    return bool(convolves) and is_open and not facts.own_modules and not facts.agents


def _has_own_encoder(facts: Facts) -> bool:
    return bool(facts.own_modules & {"torso", "whole"})


def _is_short(given: Values) -> bool:
    return given["total_timesteps"] < _SHORT_RUN


def _is_recurrent(given: Values) -> bool:
    return bool(given.get("recurrent_size") or given.get("memory"))


def _rows(values: Values) -> int:
    return values["num_envs"] * values["num_steps"]


def _power_of_two(number: float, least: int = 1, most: int = 2**30) -> int:
    """The greatest that is not above `number`, within the limits."""
    return max(least, min(2 ** int(math.log2(max(number, 1))), most))
