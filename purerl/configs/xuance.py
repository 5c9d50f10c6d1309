"""XuanCe's config files."""

import math
from typing import Any

from purerl import fields
from purerl.algorithms import as_config
from purerl.configs.dialect import Dialect
from purerl.configs.reading import read_mapping
from purerl.storage import files

_AGENTS = {"a2c": "a2c", "ppo": "ppo", "ppo_clip": "ppo", "dqn": "dqn", "qrdqn": "qrdqn"}
_AGENTS |= {"ippo": "ippo", "mappo": "mappo"}
_INERT = (
    # XuanCe's plumbing.
    "vectorize runner policy log_dir model_dir seed env_seed device dl_toolbox logger render "
    "render_mode fps project_name wandb_user_name test_mode "
    # Read by XuanCe and not used.
    "clip_type gain use_linear_lr_decay end_factor_lr_decay target_kl kl_coef use_global_state "
    # Legal actions always apply here.
    "use_actions_mask "
    # Values whose switch is off.
    "rnn fc_hidden_sizes recurrent_hidden_size N_recurrent_layers dropout grad_clip_norm "
    "gae_lambda obsnorm_range rewnorm_range value_clip_range huber_delta activation_action "
    "representation_hidden_size"
).split()
_QUANTILE_NOTE = "purerl uses the paper's quantile loss; set loss='mse' for XuanCe's squared error."


def from_xuance(path: files.StrPath) -> Any:
    """Convert an A2C, PPO, DQN, QR-DQN, IPPO or MAPPO file. Warns of keys that have no effect."""
    file = files.as_path(path)
    source = Dialect("XuanCe", read_mapping(file))
    try:
        agent = str(source.get("agent")).lower().replace("-", "")
        if agent not in _AGENTS:
            raise ValueError(
                f"purerl has no agent {fields.shown(agent)}; it has {', '.join(_AGENTS)}"
            )
        algorithm = _AGENTS[agent]
        values = {"algorithm": algorithm, **_shared(source)}
        values |= _q_learner(source) if "dqn" in algorithm else _actor_critic(source, algorithm)
        source.finish(_INERT, _QUANTILE_NOTE * (algorithm == "qrdqn"))
        return as_config(values)
    except ValueError as error:
        raise ValueError(f"{file}: {error}") from None


def _shared(source: Dialect) -> dict[str, Any]:
    source.only("env_name", "Classic Control", "mpe")
    source.only("use_rnn", False)
    source.only("weight_decay", 0)
    source.only("initialize", "orthogonal")
    source.only("normalize", None, "LayerNorm")
    source.only("representation", "Basic_MLP", "Basic_Identical")
    source.only("distributed_training", False)
    if "KL" in str(source.get("learner", "")):
        raise ValueError("purerl cannot honour a KL-penalty learner; use the clipped one")
    total = source.count("running_steps")
    values = {
        "env": source.get("env_id"),
        "total_timesteps": total,
        "num_envs": source.count("parallels"),
        "optimizer": "adam",
        "optimizer_eps": 1e-5,
        "learning_rate_end_factor": None,
        "max_grad_norm": source.get("grad_clip_norm") if source.flag("use_grad_clip") else None,
        "layer_norm": source.get("normalize", None) == "LayerNorm",
        "normalize_observations": source.flag("use_obsnorm"),
        **source.renamed(learning_rate="learning_rate", gamma="gamma", activation="activation"),
    }
    if source.get("env_name") == "mpe":
        kind = "Continuous" if source.flag("continuous_action") else "Discrete"
        values |= {"env": f"MPE_{values['env']}", "env_kwargs": {"action_type": kind}}
    if values["normalize_observations"]:
        values["observation_clip"] = source.get("obsnorm_range", 5)
    if source.get("eval_interval", None) is not None:
        values["num_logs"] = max(total // source.count("eval_interval"), 1)
    return values | source.renamed(eval_episodes="test_episode")


def _actor_critic(source: Dialect, algorithm: str) -> dict[str, Any]:
    torso = _torso(source)
    actor, critic = _sizes(source, "actor_hidden_size"), _sizes(source, "critic_hidden_size")
    values = {
        "gae_lambda": source.get("gae_lambda") if source.flag("use_gae", True) else 1.0,
        "normalize_advantages": source.flag("use_advnorm"),
        "normalize_rewards": source.flag("use_rewnorm"),
        "normalize_values": source.flag("use_value_norm"),
        "huber_delta": source.get("huber_delta") if source.flag("use_huber_loss") else None,
        **source.renamed(num_epochs="n_epochs", num_minibatches="n_minibatch"),
        **source.renamed(vf_coef="vf_coef", ent_coef="ent_coef"),
    }
    if values["normalize_rewards"]:
        values["reward_clip"] = source.get("rewnorm_range", 5)
    if algorithm != "a2c":
        values["clip_range"] = source.get("clip_range")
        if source.flag("use_value_clip"):
            values["value_clip_range"] = source.get("value_clip_range")
    if algorithm in ("a2c", "ppo"):
        values |= {"num_steps": source.get("horizon_size"), "torso_sizes": torso}
        continuous = "Gaussian" in str(source.get("policy", ""))
    else:
        steps, left_over = divmod(source.count("buffer_size"), source.count("parallels"))
        if left_over:
            raise ValueError("buffer_size must be a multiple of parallels, to make whole rollouts")
        values |= {
            "num_steps": steps,
            "share_parameters": source.flag("use_parameter_sharing", True),
        }
        actor, critic, continuous = torso + actor, torso + critic, source.flag("continuous_action")
    if continuous:
        # XuanCe's log-std starts at -1 where the squashed mean lies: [0, 1] in MPE, else [-1, 1].
        half_width = 0.5 if source.get("env_name") == "mpe" else 1.0
        values["log_std_init"] = -1 - math.log(half_width)
        values["mean_activation"] = source.get("activation_action", None)
    return values | {
        "hidden_sizes": actor,
        "critic_hidden_sizes": None if critic == actor else critic,
    }


def _q_learner(source: Dialect) -> dict[str, Any]:
    source.only("use_rewnorm", False)
    envs, frequency = source.count("parallels"), source.count("training_frequency", 1)
    return {
        "hidden_sizes": _torso(source) + _sizes(source, "q_hidden_size"),
        "num_steps": frequency // math.gcd(frequency, envs),
        "updates_per_iteration": 1,
        "epsilon_decay_timesteps": max(source.count("decay_step_greedy") // envs, 1),
        "n_step": 1,
        "double_q": False,
        **source.renamed(buffer_size="buffer_size", batch_size="batch_size"),
        **source.renamed(epsilon_start="start_greedy", epsilon_end="end_greedy"),
        **source.renamed(target_period_updates="sync_frequency", learning_starts="start_training"),
        **source.renamed(num_quantiles="quantile_num"),
    }


def _torso(source: Dialect) -> list[Any]:
    if source.get("representation", "Basic_MLP") == "Basic_Identical":
        return []
    return _sizes(source, "representation_hidden_size")


def _sizes(source: Dialect, key: str) -> list[Any]:
    sizes = source.get(key)
    if not isinstance(sizes, list):
        raise ValueError(f"{key} must be a list such as [64, 64], got {fields.shown(sizes)}")
    return sizes
