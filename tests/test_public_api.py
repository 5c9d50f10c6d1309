"""What a release promises. Add to these lists; never change or remove an entry."""

import importlib
import inspect

import pytest

import purerl

PIECES = "env=None, env_params=None, network=None, optimizer=None, hooks=None"
SIGNATURES = {
    "make_train": f"config, *, {PIECES}, axis_name=None",
    "make_algorithm": f"config, *, {PIECES}, axis_name=None",
    "fit": "config, *, seeds=1, sweep=None, out=None, callbacks=(), progress=True, "
    f"checkpoint_seconds=60.0, data_parallel=1, devices=None, {PIECES}",
    "evaluate": "policy, env, key, episodes=100, *, greedy=True, env_kwargs=None, "
    "env_params=None, max_steps=100000",
    "preset": "algorithm, env, variant=None",
    "load_config": "path",
    "load_policy": "path, *, network=None",
    "load_run": "path, *, network=None",
    "from_xuance": "path",
    "from_purejaxrl": "mapping",
    "plot": "runs, metric=None, *, smoothing=0.0, ax=None",
    "plot_quantiles": "policy, obs, *, action_names=None, ax=None",
    "render": "policy, env, path, key=None, *, max_steps=200, env_kwargs=None, env_params=None",
    "use_all_cores": "devices=None",
    "init_distributed": "coordinator, num_processes, process_id",
    "Algorithm": "init, step, policy, config, env",
    "Hooks": "on_update_start=None, on_update_end=None",
    "TrainResult": "state, policy, metrics",
    "TensorBoardLogger": "path",
    "WandbLogger": "**options",
    "Config.build": "self, setup",
    "Policy.act": "self, obs, key=None, legal=None",
    "Policy.step": "self, carry, obs, key=None, legal=None",
    "Policy.initial_carry": "self, batch_shape=()",
    "Policy.save": "self, path",
    "Policy.export": "self, path",
    "Run.policy": "self, seed=None, **swept",
    "Run.plot": "self, metric=None, *, smoothing=0.0, ax=None",
    "Run.summary": "self, metric=None, confidence=0.95",
    "Run.to_dataframe": "self",
}
ACTOR_CRITICS, Q_LEARNERS = ("a2c", "ppo", "ippo", "mappo"), ("dqn", "qrdqn")
IN_ALGORITHMS = {
    "on_policy.build": "config, setup, update, team=None",
    "off_policy.build": "config, setup, update, num_quantiles=None",
    "learner.descend": "loss, learner, batch, parts",
    **{f"{name}.loss": "params, batch, network, config" for name in ACTOR_CRITICS},
    **{f"{name}.loss": "params, batch, targets, network, config" for name in Q_LEARNERS},
    **{f"{name}.update": "learner, batch, parts" for name in ACTOR_CRITICS + Q_LEARNERS},
}
COMMON = """env env_kwargs total_timesteps num_envs num_steps gamma optimizer optimizer_eps
learning_rate learning_rate_end_factor max_grad_norm hidden_sizes conv_channels activation
layer_norm normalize_observations observation_clip num_logs eval_episodes"""
A2C = f"""{COMMON} num_epochs num_minibatches gae_lambda ent_coef vf_coef huber_delta
normalize_advantages recompute_advantages normalize_values normalize_rewards reward_clip
rescale_critic torso_sizes critic_hidden_sizes recurrent_size log_std_init mean_activation"""
PPO = f"{A2C} clip_range value_clip_range"
Q = f"""{COMMON} buffer_size batch_size learning_starts updates_per_iteration epsilon_start
epsilon_end epsilon_decay_timesteps target_period_updates tau n_step double_q dueling"""
FIELDS = {
    "Config": COMMON,
    "A2CConfig": A2C,
    "PPOConfig": PPO,
    "IPPOConfig": f"{PPO} share_parameters agent_ids",
    "MAPPOConfig": f"{PPO} share_parameters agent_ids",
    "DQNConfig": f"{Q} huber_delta",
    "QRDQNConfig": f"{Q} num_quantiles kappa loss",
}


def arguments(function):
    signature = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    return str(inspect.Signature(bare))[1:-1]


def test_the_names():
    assert set(purerl.__all__) == {name.split(".")[0] for name in SIGNATURES} | set(FIELDS) | {
        "__version__"
    }


@pytest.mark.parametrize("name", SIGNATURES)
def test_signatures(name):
    owner, _, method = name.partition(".")
    found = getattr(purerl, owner)
    assert arguments(getattr(found, method) if method else found) == SIGNATURES[name]


@pytest.mark.parametrize("name", IN_ALGORITHMS)
def test_the_parts_of_algorithms(name):
    module, function = name.split(".")
    found = getattr(importlib.import_module(f"purerl.algorithms.{module}"), function)
    assert arguments(found) == IN_ALGORITHMS[name] and found.__doc__


@pytest.mark.parametrize("name", FIELDS)
def test_config_fields(name):
    assert set(purerl.fields.field_types(getattr(purerl, name))) == set(FIELDS[name].split())
