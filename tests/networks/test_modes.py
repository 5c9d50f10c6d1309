"""A user's modules with dropout, batch statistics and sown losses."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from numpy.testing import assert_allclose

import purerl
from purerl import extend
from purerl.algorithms import CONFIGS, dqn, ppo
from tests.toys import KEY, Bandit, assert_same, on, pieces, quickly, row, small, train


class Stateful(nn.Module):
    rate: float = 0.5

    @nn.compact
    def __call__(self, obs, train):
        hidden = nn.BatchNorm(use_running_average=not train, momentum=0.5)(nn.Dense(8)(obs))
        self.sow("losses", "activity", hidden**2)
        return nn.Dropout(self.rate, deterministic=not train)(hidden)


class StatefulNNX(nnx.Module):
    def __init__(self, rngs):
        self.linear, self.norm = nnx.Linear(4, 8, rngs=rngs), nnx.BatchNorm(8, rngs=rngs)
        self.dropout = nnx.Dropout(0.5, rngs=rngs)

    def __call__(self, obs):
        hidden = self.norm(self.linear(obs))
        self.sow("losses", "activity", hidden**2)
        return self.dropout(hidden)


def module(function):
    class Own(nn.Module):
        @nn.compact
        def __call__(self, obs, train=False):
            return function(self, obs, train)

    return Own()


def means(params):
    leaves = jax.tree.leaves_with_path(params)
    return [leaf for path, leaf in leaves if "batch_stats" in str(path) and "mean" in str(path)]


@pytest.mark.parametrize("algorithm", sorted(CONFIGS))
def test_every_algorithm_traces_with_dropout_statistics_and_a_sown_loss(algorithm):
    config = small(algorithm)
    network = {"torso": Stateful()}
    if algorithm == "mappo":
        network = {"actor": module(lambda self, obs, train: nn.Dense(2)(Stateful()(obs, train)))}
    run = purerl.make_train(config, network=network, **pieces(config))
    result = jax.eval_shape(jax.vmap(run), jax.random.split(KEY))
    assert result.metrics["activity"].shape == (2, 5)
    assert means(result.policy.params)


@pytest.mark.parametrize(
    ("algorithm", "torso"), [("ppo", Stateful()), ("sac", Stateful()), ("dqn", StatefulNNX)]
)
def test_statistics_are_learned_and_saved_and_acting_is_deterministic(algorithm, torso, tmp_path):
    result = train(small(algorithm), network={"torso": torso})
    assert all(abs(mean).max() > 0 for mean in means(result.policy.params))
    if algorithm != "ppo":
        assert all(abs(mean).max() > 0 for mean in means(result.state.agent.learner.target_params))
    assert (result.metrics["activity"] > 0).all()

    result.policy.save(tmp_path)
    loaded = purerl.load_policy(tmp_path, network={"torso": torso})
    obs = np.random.default_rng(0).normal(size=(6, *result.policy.spec.fields[0].shape))
    read = "q_values" if algorithm == "dqn" else "value"
    in_a_batch = getattr(result.policy, read)(obs)
    assert_allclose(getattr(loaded, read)(obs[0]), in_a_batch[0], rtol=1e-4, atol=1e-5)


CALLS = {
    "train": lambda self, obs, train: self.values(obs, train),
    "training": lambda self, obs, training=False: self.values(obs, training),
    "is_training": lambda self, obs, *, is_training: self.values(obs, is_training),
    "deterministic": lambda self, obs, deterministic=True: self.values(obs, not deterministic),
}


class Values(nn.Module):
    def setup(self):
        self.norm = nn.BatchNorm(momentum=0.75)

    def values(self, obs, train):
        self.norm(obs, use_running_average=not train)
        return jnp.full((len(obs), 2), 5.0 if train else 3.0)


class ValuesNNX(nnx.Module):
    def __init__(self, rngs):
        self.norm = nnx.BatchNorm(1, momentum=0.75, rngs=rngs)

    def values(self, obs, train):
        self.norm(obs, use_running_average=not train)
        return jnp.full((len(obs), 2), 5.0 if train else 3.0)


@pytest.mark.parametrize("base", [Values, ValuesNNX])
@pytest.mark.parametrize("argument", CALLS)
def test_the_loss_alone_is_in_training_mode_and_statistics_follow_its_batch(base, argument):
    own, config = type("Own", (base,), {"__call__": CALLS[argument]}), purerl.DQNConfig()
    setup = extend.make_setup(config, env=Bandit(), network=own() if base is Values else own)
    parts = extend.off_policy.make_parts(config, setup)
    obs, ones = extend.Observation(jnp.array([[2.0], [6.0]])), jnp.ones(2)
    batch = extend.off_policy.Batch(
        obs, jnp.zeros(2, int), ones, ones, obs._replace(features=-obs.features)
    )
    learner, metrics = quickly(lambda: dqn.update(parts.init(KEY), batch, parts))()
    assert (metrics["value"], metrics["loss"]) == (5, (5 - (1 + 3)) ** 2)
    assert means(learner.params)[0].tolist() == [0.25 * 4]
    assert parts.policy(learner).q_values(np.ones(1)).tolist() == [3, 3]


def test_a_sown_loss_is_minimised():
    def pulled(self, obs, train):
        self.sow("losses", "pull", (self.param("free", nn.initializers.zeros, ()) - 2) ** 2)
        return obs

    config = small(
        "a2c", learning_rate=0.3, learning_rate_end_factor=None, max_grad_norm=None, num_logs=10
    )
    result = on(Bandit(), config, network={"torso": module(pulled)})
    assert result.metrics["pull"][0] == 4
    assert result.metrics["pull"][-1] < 0.5


class Normalised(nn.Module):
    @nn.compact
    def __call__(self, obs, train):
        return nn.BatchNorm(use_running_average=not train, momentum=0.75, epsilon=0)(obs)


def normalised_nnx(rngs):
    return nnx.BatchNorm(1, momentum=0.75, epsilon=0, rngs=rngs)


@pytest.mark.parametrize("critic", [Normalised(), normalised_nnx])
@pytest.mark.parametrize(("updates", "rate"), [(0, 0.25), (399, 0.25 / 4)])
def test_an_on_policy_loss_normalises_as_acting_does_and_statistics_settle(critic, updates, rate):
    config = purerl.PPOConfig()
    setup = extend.make_setup(config, env=Bandit(), network={"critic": critic})
    parts, zeros = extend.on_policy.make_parts(config, setup), jnp.zeros(2)
    obs = extend.Observation(jnp.array([[2.0], [6.0]]))
    batch = extend.on_policy.Batch(obs, zeros.astype(int), *[zeros] * 4)
    learner, metrics = quickly(
        lambda: ppo.update(parts.init(KEY)._replace(updates=jnp.int32(updates)), batch, parts)
    )()
    assert metrics["value"] == 4  # By the batch's own statistics, it would be 0.
    assert_allclose(means(learner.params)[0], rate * 4, rtol=1e-6)


def test_the_ratio_is_to_the_policy_that_acted_and_the_modes_do_not_trip_target_kl():
    def logits(self, obs, train):
        return jnp.log(jnp.tile(jnp.array([9.0 if train else 1.0, 1.0]), (len(obs), 1)))

    config = small("ppo", target_kl=0.01)
    metrics = on(Bandit(), config, network={"actor": module(logits)}).metrics
    assert (metrics["clip_fraction"] == 1).all()  # Each ratio is 0.9 or 0.1, over 0.5.
    assert not metrics["skipped_fraction"].any()


@pytest.mark.learning
def test_default_ppo_balances_the_pole_in_every_seed_with_batch_norm_and_dropout():
    def torso(self, obs, train):
        hidden = nn.BatchNorm(use_running_average=not train)(nn.Dense(64)(obs))
        return nn.Dropout(0.05, deterministic=not train)(nn.relu(hidden))

    run = purerl.make_train(purerl.PPOConfig(env="CartPole-v1"), network={"torso": module(torso)})

    def score(key):
        return purerl.evaluate(run(key).policy, "CartPole-v1", key, 20).returns.mean()

    assert jax.jit(jax.vmap(score))(jax.vmap(jax.random.key)(jnp.arange(8))).min() >= 475


def test_each_update_draws_its_own_mask():
    def noisy(self, obs, train):
        kept = nn.Dropout(0.5, deterministic=not train)(jnp.ones(1000))
        self.sow("losses", "kept", kept)
        return obs

    kept = train(small("a2c", num_logs=10), network={"torso": module(noisy)}).metrics["kept"]
    assert_allclose(kept, 1, atol=0.15)
    assert len(set(kept.tolist())) > 5


def test_a_stopped_run_resumes_to_the_same_result_and_notices_another_rate(tmp_path):
    def fit(rate=0.5, **options):
        return purerl.fit(
            small("a2c"), network={"torso": Stateful(rate)}, progress=False, **options
        )

    fit(out=tmp_path, callbacks=[lambda run: run.timesteps >= 64])
    with pytest.raises(FileExistsError, match="another run"):
        fit(0.1, out=tmp_path)
    assert_same(fit(out=tmp_path).policy().params, fit().policy().params)


def test_seeds_under_vmap_keep_their_own_statistics():
    run = purerl.make_train(small("a2c"), network={"torso": Stateful()})
    (mean,) = means(quickly(jax.vmap(run))(jax.random.split(KEY)).policy.params)
    assert (row(mean, 0) != row(mean, 1)).all()


class AlwaysNoisy(nnx.Module):
    def __init__(self, rngs):
        self.rngs = rngs

    def __call__(self, obs):
        return obs + jax.random.normal(self.rngs(), obs.shape)


def keeping(collection, dtype):
    return module(
        lambda self, obs, _: obs + self.variable(collection, "n", jnp.zeros, (), dtype).value
    )


def sowing_entropy(self, obs, train):
    self.sow("losses", "entropy", obs)
    return obs


@pytest.mark.parametrize(
    ("torso", "message"),
    [
        (nn.Dropout(0.5, deterministic=False), "draws random numbers when it is not training"),
        (AlwaysNoisy, "draws random numbers when it is not training"),
        (nn.BatchNorm(use_running_average=False), "changes its state when it is not training"),
        (keeping("cache", float), "keeps variables in cache"),
        (keeping("batch_stats", int), "not a float"),
        (module(sowing_entropy), "sows a loss as 'entropy'"),
    ],
)
def test_a_module_that_cannot_be_used_is_refused_with_the_cause(torso, message):
    with pytest.raises(ValueError, match=message):
        purerl.make_train(small("a2c"), network={"torso": torso})
