"""Running statistics, which take the user's units out of observations and values.

No absolute constant meets the data unless a `variance_floor` is given, so data that is multiplied
by a power of two standardises to the very same numbers.
"""

import math
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from purerl.envs import privileged
from purerl.envs.interface import WORLD_KEY
from purerl.envs.spec import Field, Observation, Spec, encoded
from purerl.envs.task import Task
from purerl.kernels.random import hashed
from purerl.maths.axes import ONE_DEVICE, Replicas, along_first, along_last
from purerl.networks.base import Units
from purerl.types import PyTree, Shape

# A standard deviation under this share of the mean is only float32's rounding.
_ROUNDING = 1e-5
# With gamma at 1 and no termination, the mean value would be infinite.
_LONGEST_HORIZON = 1000
# No TD error of a constant value is larger than this many times the scale.
_LARGEST_ERROR = 5
# Of the mean. Values vary even under constant rewards, by entropy or by a teammate's death.
_LEAST_SCALE = 0.01
# From this share of a run on, the units stand still, so that a falling rate can catch up with them.
_SETTLED = 0.7
# After more batches than this, one batch's pull on a mean may be lost to rounding.
_FEW_BATCHES = 2**16


class Moments(NamedTuple):
    samples: Array
    mean: Array
    variance: Array

    @classmethod
    def empty(cls, shape: Shape = (), variance: float = 0) -> Self:
        zeros = jnp.zeros(shape, jnp.float32)
        return cls(jnp.zeros((), jnp.float32), zeros, zeros + variance)

    def std(self, variance_floor: ArrayLike | None = None) -> Array:
        if variance_floor is not None:
            return jnp.sqrt(jnp.maximum(self.variance, variance_floor))
        return jnp.maximum(_root(self.variance), _ROUNDING * abs(self.mean))

    def standardize(self, values: Array, variance_floor: ArrayLike | None = None) -> Array:
        mean, std = (along_last(each, values) for each in (self.mean, self.std(variance_floor)))
        return in_units_of(std, values - mean)

    def update(
        self, batch: Array, counts: Array | None, replicas: Replicas, batches: float = math.inf
    ) -> "Moments":
        """Add a batch, which may have any leading axes (Chan et al. 1979).

        `counts` says how many times each sample counts, which may be none. `batches` is how many
        there will be in all.
        """
        samples = batch.reshape(-1, *self.mean.shape)
        weights = jnp.ones(len(samples)) if counts is None else counts.reshape(-1)
        weights = along_first(weights.astype(jnp.float32), samples)
        count = replicas.sum(weights.sum())

        def average(values: Array) -> Array:
            values = weights * jnp.where(weights > 0, values, 0)
            return replicas.sum(values.sum(0)) / jnp.maximum(count, 1)

        mean = average(samples)
        variance = average((samples - mean[None]) ** 2)
        new = count / jnp.maximum(self.samples + count, 1)
        shift = mean - self.mean
        pooled = (1 - new) * self.variance + new * variance + new * (1 - new) * shift**2
        if batches > _FEW_BATCHES:
            change = new * (variance + (1 - new) * shift**2 - self.variance)
            pooled = jnp.where(new == 1, variance, _added(self.variance, change, self.samples))
        mean = _added(self.mean, new * shift, self.samples, batches)
        return Moments(self.samples + count, mean, pooled)


class Range(NamedTuple):
    """The least and the greatest value so far of each channel of an image.

    They have an axis of 1 for each that follows the channels'.
    """

    samples: Array
    low: Array
    high: Array

    @classmethod
    def empty(cls, shape: int | Shape) -> Self:
        zeros = jnp.zeros(shape, jnp.float32)
        return cls(jnp.zeros((), jnp.float32), zeros, zeros)

    def standardize(self, values: Array, variance_floor: ArrayLike | None = None) -> Array:
        """From 0 to 1."""
        low, high = (along_last(each, values) for each in (self.low, self.high))
        return in_units_of(high - low, values - low)

    def update(
        self, batch: Array, counts: Array | None, replicas: Replicas, batches: float = 0
    ) -> "Range":
        counted = jnp.ones(batch.shape[:-3], bool) if counts is None else counts > 0
        mask, shape = along_first(counted, batch), self.low.shape
        axes = [axis for axis in range(batch.ndim) if axis != batch.ndim - len(shape)]
        low = -replicas.max(jnp.where(mask, -batch, -jnp.inf).max(axes)).reshape(shape)
        high = replicas.max(jnp.where(mask, batch, -jnp.inf).max(axes)).reshape(shape)
        count = replicas.sum(counted.sum())
        first = (self.samples == 0) & (count > 0)
        return Range(
            self.samples + count,
            jnp.where(first, low, jnp.minimum(self.low, low)),
            jnp.where(first, high, jnp.maximum(self.high, high)),
        )


class RewardMoments(NamedTuple):
    """The size of values, estimated from rewards and terminations alone.

    No prediction enters it, so it is right from the first rollout, and cannot feed on the errors of
    the network that it scales. This is reward centring (Naik et al. 2024, arXiv 2405.09999), with
    a scale.

    Attributes:
        horizons: The sum of `1 - discount` over all steps, where a termination's discount is 0.
        mean: The sum of rewards over `horizons`: the constant value whose mean TD error is 0.
        variance: The sum of that value's squared TD errors, over `horizons`.
        largest: The largest of those errors.
    """

    horizons: Array
    mean: Array
    variance: Array
    largest: Array

    @classmethod
    def empty(cls) -> Self:
        return cls(*[jnp.zeros((), jnp.float32)] * 4)

    @classmethod
    def of(cls, units: Units, steps: ArrayLike, gamma: ArrayLike, optimism: ArrayLike = 0) -> Self:
        """Moments that give `units`, with the weight of that many steps."""
        horizons = jnp.full_like(units.scale, steps * _decay(gamma))
        return cls(
            horizons, units.shift - optimism * units.scale, units.scale**2, jnp.zeros_like(horizons)
        )

    @property
    def deviation(self) -> Array:
        return _root(self.variance)

    def units(self, optimism: ArrayLike = 0) -> Units:
        """An output of 0 stands for a value `optimism` scales above the mean."""
        least = jnp.maximum(self.largest / _LARGEST_ERROR, _LEAST_SCALE * abs(self.mean))
        scale = jnp.maximum(self.deviation, least)
        # While every reward is 0, runs in all units are the same run, so any scale will do.
        scale = jnp.where(scale == 0, 1, scale)
        return Units(self.mean + optimism * scale, scale)

    def following(
        self, reward: Array, terminated: Array, config: Any, replicas: Replicas, updates: Array
    ) -> "RewardMoments":
        """`update` in a run of that config, which has made that many updates."""
        progress, batches = updates / config.num_updates, config.num_iterations
        return self.update(reward, terminated, None, config.gamma, replicas, progress, batches)

    def update(
        self,
        reward: Array,
        terminated: Array,
        counts: Array | None,
        gamma: ArrayLike,
        replicas: Replicas = ONE_DEVICE,
        progress: ArrayLike = 0,
        batches: float = math.inf,
    ) -> "RewardMoments":
        """Add steps, of which `counts` may mask some. `progress` is the share of the run done."""
        decay = jnp.where(terminated, 1, _decay(gamma))
        if counts is not None:
            reward, decay = jnp.where(counts, reward, 0), jnp.where(counts, decay, 0)
        added, earned = replicas.sum((decay.sum(), reward.sum()))
        horizons = self.horizons + added
        weight = jnp.less(progress, _SETTLED) / jnp.where(horizons == 0, 1, horizons)
        mean = _added(self.mean, weight * (earned - added * self.mean), horizons, batches)
        # Computed twice, it may round differently, and then its maximum's derivative is NaN.
        error = jax.lax.optimization_barrier(reward - decay * mean)
        change = weight * (replicas.sum((error**2).sum()) - added * self.variance)
        variance = _added(self.variance, change, horizons, batches)
        largest = jnp.maximum(self.largest, replicas.max(abs(error).max()))
        return RewardMoments(horizons, mean, variance, largest)


def standardize(
    values: Array, mask: Array | None, replicas: Replicas, variance_floor: ArrayLike | None = None
) -> Array:
    """Mean 0 and variance 1. A lone value stays as it is, since centring would erase it."""
    moments = Moments.empty().update(values, mask, replicas, batches=1)
    return jnp.where(moments.samples > 1, moments.standardize(values, variance_floor), values)


def in_units_of(scale: Array, values: Array) -> Array:
    """`values / scale`. Where the scale is 0, any value but 0 counts as one unit."""
    return jnp.where(scale == 0, jnp.sign(values), values / jnp.where(scale == 0, 1, scale))


def _added(total: Array, change: Array, count: Array, batches: float = math.inf) -> Array:
    """`total + change`. In a long run it is rounded at random, so that small changes still add up.

    The randomness is a hash of `count`, and of the digits of `change`, which no power of two moves.
    """
    if batches <= _FEW_BATCHES:
        return total + change
    fixed = jax.lax.stop_gradient((count, change, abs(total)))
    salt, digits = (jax.lax.bitcast_convert_type(each, jnp.uint32) for each in fixed[:2])
    noise = hashed(salt ^ hashed(digits << 9)) / 2.0**31 - 0.5
    return total + (change + jnp.where(change == 0, 0, noise * jnp.spacing(fixed[2])))


def _decay(gamma: ArrayLike) -> Array:
    return jnp.maximum(1 - gamma, 1 / _LONGEST_HORIZON)


def _root(variance: Array) -> Array:
    """A square root whose derivative at 0 is finite."""
    return jnp.where(variance <= 0, 0, jnp.sqrt(jnp.where(variance <= 0, 1, variance)))


class Normalizer(NamedTuple):
    """Running moments for each array of the observation, and for the global state if it is used.

    `Normalizer.empty(spec)` has seen nothing, and `update(spec, obs)` adds raw observations. An
    array that is not normalised has None.
    """

    features: tuple[Moments | Range | None, ...]
    global_state: Moments | None
    clip: Array | None
    variance_floor: Array | None = None

    @classmethod
    def empty(
        cls,
        spec: Spec,
        global_state_shape: Shape | None = None,
        clip: float | None = None,
        variance_floor: float | None = None,
        image_scaling: str = "range",
        keys: tuple[str, ...] | None = None,
    ) -> Self:
        """The last four arguments are a config's. `of_config` passes them."""

        def moments(shape: Shape) -> Moments:
            return Moments.empty(shape, variance=0 if variance_floor is None else 1)

        def of_field(field: Field) -> Moments | Range | None:
            if field.raw or (keys is not None and not field.is_under(keys)):
                return None
            if field.image_shape is None or image_scaling != "range":
                return moments(field.encoded_shape)
            is_first = field.layout == "stack" and len(field.shape) == 3
            return Range.empty((field.shape[0], 1, 1) if is_first else field.encoded_shape[-1])

        return cls(
            tuple(map(of_field, spec.fields)),
            None if global_state_shape is None else moments(global_state_shape),
            *jax.tree.map(jnp.float32, (clip, variance_floor)),
        )

    @classmethod
    def of_config(
        cls, config: Any, spec: Spec, global_state_shape: Shape | None = None
    ) -> Self | None:
        """The empty one that a config asks for, or None without `normalize_observations`."""
        if not config.normalize_observations:
            return None
        settings = (config.observation_clip, config.variance_floor, config.image_scaling)
        return cls.empty(spec, global_state_shape, *settings, config.normalize_keys)

    def update(
        self,
        spec: Spec,
        raw: Observation,
        replicas: Replicas = ONE_DEVICE,
        batches: float = math.inf,
    ) -> Self:
        obs = network_input(spec, None, raw)
        pairs = zip(self.features, jax.tree.leaves(obs.features), strict=True)
        features = tuple(
            own and own.update(leaf, obs.alive, replicas, batches) for own, leaf in pairs
        )
        if self.global_state is None or obs.global_state is None:
            return self._replace(features=features)
        # A global state counts once for each living agent that reads it.
        states = obs.global_state.size // self.global_state.mean.size
        readers = None if obs.alive is None else obs.alive.reshape(states, -1).sum(1)
        return self._replace(
            features=features,
            global_state=self.global_state.update(obs.global_state, readers, replicas, batches),
        )

    def with_moments_of(self, earlier: PyTree) -> Self:
        """Another normaliser's moments, under this one's clip."""
        return earlier._replace(clip=self.clip)

    def standardize(self, moments: Moments | Range | None, values: Array) -> Array:
        if moments is None:
            return values
        values = moments.standardize(values, self.variance_floor)
        return values if self.clip is None else jnp.clip(values, -self.clip, self.clip)


def network_input(spec: Spec, normalizer: Normalizer | None, raw: Observation) -> Observation:
    """Observations as a network reads them: floats, with indices one-hot, and standardised.

    Args:
        spec: The environment's, `setup.env.spec`.
        normalizer: The moments to standardise by, if any.
        raw: As a `Rollout` holds them, with any batch axes.

    Example:
        >>> env = purerl.extend.make_setup(purerl.DQNConfig(env="FrozenLake-misc")).env
        >>> network_input(env.spec, None, env.blank_observation()).features.shape
        (1, 16)
    """
    leaves, structure = jax.tree.flatten(raw.features)
    leaves = [encoded(leaf, field) for leaf, field in zip(leaves, spec.fields, strict=True)]
    global_state = None if raw.global_state is None else raw.global_state.astype(jnp.float32)
    if normalizer is not None:
        leaves = list(map(normalizer.standardize, normalizer.features, leaves))
        if global_state is not None and normalizer.global_state is not None:
            global_state = normalizer.standardize(normalizer.global_state, global_state)
    return raw._replace(features=jax.tree.unflatten(structure, leaves), global_state=global_state)


def missing_global_state(spec: Spec) -> ValueError:
    entry = privileged.names_beside([field.path.partition("/")[0] for field in spec.fields])[0]
    kind, name = ("global", WORLD_KEY) if spec.agents else ("privileged", entry)
    return ValueError(f"this critic reads the {kind} state; pass it as obs[{name!r}]")


def blank_input(network: Any, env: Task) -> Observation:
    """A batch of one input of zeros. A network that no agents share reads the first one's."""
    blank = network_input(env.spec, None, env.blank_observation())
    if env.spec.agents and not network.agent_axis:
        return jax.tree.map(lambda leaf: leaf[:, 0], blank)
    return blank
