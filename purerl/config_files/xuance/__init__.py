"""XuanCe's config files, as its PyTorch agents read them at commit 4f0b05b."""

import re

from purerl import fields
from purerl.config_files.dialect import Dialect, Values
from purerl.config_files.files import SomeConfig
from purerl.config_files.reading import read_mapping
from purerl.config_files.xuance.off_policy import continuous_control, q_learner, team_q_learner
from purerl.config_files.xuance.on_policy import several_actor_critics, single_actor_critic
from purerl.storage import files

_Q_LEARNERS = ("dqn", "ddqn", "dueldqn", "perdqn", "drqn", "qrdqn", "c51")
_CONTINUOUS = ("sac", "td3", "ddpg")
_TEAMS = ("iac", "ippo", "mappo", "vdn", "qmix")
_AGENTS = ("a2c", "ppo", *_Q_LEARNERS, *_CONTINUOUS, *_TEAMS)
_RETIRED_TASKS = {"LunarLander-v2": "LunarLander-v3"}
_INERT = (
    # XuanCe's plumbing.
    "vectorize runner policy log_dir model_dir result_dir seed env_seed device dl_toolbox logger "
    "render render_mode fps project_name wandb_user_name test_mode test_steps master_port "
    "benchmark use_tensor_memory "
    # Used by none of these agents.
    "clip_type gain initialize target_kl kl_coef "
    # Used by only some of them.
    "use_linear_lr_decay use_global_state use_obsnorm use_rewnorm use_value_norm use_value_clip "
    "use_huber_loss shared_representation identity_embedding_mode learning_rate clip_range "
    # Legal actions always apply here.
    "use_actions_mask "
    # Values whose switch is off.
    "rnn fc_hidden_sizes recurrent_hidden_size N_recurrent_layers dropout grad_clip_norm "
    "gae_lambda obsnorm_range rewnorm_range value_clip_range huber_delta activation_action "
    "representation_hidden_size end_factor_lr_decay alpha"
).split()


def from_xuance(path: files.StrPath) -> SomeConfig:
    """Convert a XuanCe config. One warning tells what will differ, and which keys have no effect.

    Args:
        path: A file for classic control, MuJoCo, Box2D or MPE. Its agent is A2C, PPO, IAC, IPPO,
            MAPPO, VDN, QMIX, SAC, TD3, DDPG, QR-DQN, C51, or DQN in its plain, double, dueling,
            prioritised or recurrent form.

    Example:
        >>> import pathlib
        >>> text = '''
        ... agent: A2C
        ... env_name: Classic Control
        ... env_id: CartPole-v1
        ... parallels: 4
        ... running_steps: 8000
        ... horizon_size: 8
        ... representation_hidden_size: [32]
        ... actor_hidden_size: [16]
        ... critic_hidden_size: [16]
        ... use_gae: False
        ... '''
        >>> _ = pathlib.Path("a2c.yaml").write_text(text)
        >>> purerl.from_xuance("a2c.yaml").hidden_sizes
        (32, 16)
    """
    file = files.as_path(path)
    source = Dialect("XuanCe", read_mapping(file))
    try:
        algorithm = _algorithm(source)
        values = {"algorithm": algorithm, **_environment(source), **_common(source)}
        if source.flag("use_rnn") and algorithm not in _TEAMS:
            raise source.refusal("use_rnn", "use False, as only its multi-agent learners read it")
        if algorithm in _Q_LEARNERS:
            values |= q_learner(source, algorithm)
        elif algorithm in _CONTINUOUS:
            values |= continuous_control(source, algorithm)
        elif algorithm in ("vdn", "qmix"):
            values |= team_q_learner(source, algorithm)
        elif algorithm in ("a2c", "ppo"):
            values |= single_actor_critic(source, algorithm)
        else:
            values |= several_actor_critics(source, algorithm)
        return source.finish(values, _INERT)
    except ValueError as error:
        raise ValueError(f"{file}: {error}") from None


def _algorithm(source: Dialect) -> str:
    agent = source.get("agent")
    algorithm = _bare_name(agent)
    if algorithm not in _AGENTS:
        raise ValueError(
            f"purerl imports no agent {fields.shown(agent)}; it imports {', '.join(_AGENTS)}"
        )
    learner = source.get("learner", agent)
    if "KL" in str(learner):
        raise source.refusal("learner", "use the one that clips, for it has no KL penalty")
    if _bare_name(learner) != algorithm:
        source.note(f"{algorithm}'s own update stands in for the learner {fields.shown(learner)}.")
    return algorithm


def _bare_name(name: object) -> str:
    """XuanCe's releases spell PPO as "PPO", "PPO_Clip", "PPO_Learner" and "PPOCLIP_Learner"."""
    return re.sub(r"[-_\s]|clip|learner|(?<=c51)_?dqn", "", str(name).lower())


def _environment(source: Dialect) -> Values:
    suite = source.choice("env_name", "Classic Control", "mpe", "MuJoCo", "Box2D", required=True)
    if suite == "Classic Control":
        return {"env": source.get("env_id")}
    if suite != "mpe":
        name = str(source.get("env_id"))
        if name in _RETIRED_TASKS:
            source.note(f"{_RETIRED_TASKS[name]} stands in for {name}, which Gymnasium dropped.")
        kwargs = {"continuous": True} if source.flag("continuous") else {}
        return {"env": f"gymnasium:{_RETIRED_TASKS.get(name, name)}", "env_kwargs": kwargs}
    kind = "Continuous" if source.flag("continuous_action") else "Discrete"
    return {"env": f"MPE_{source.get('env_id')}", "env_kwargs": {"action_type": kind}}


def _common(source: Dialect) -> Values:
    if source.flag("distributed_training"):
        raise source.refusal("distributed_training", "use False, and train with data_parallel")
    if source.number("weight_decay", 0) != 0:
        raise source.refusal("weight_decay", "use 0, and pass optimizer=optax.adamw(...) to fit")
    source.choice("initializer", "orthogonal")
    layer_norm = source.choice("normalize", None, "LayerNorm") is not None
    if layer_norm:
        source.note("LayerNorm comes before each activation here, and after it in XuanCe.")
    total = source.count("running_steps")
    values = {
        "total_timesteps": total,
        "num_envs": source.count("parallels"),
        "optimizer": "adam",
        "max_grad_norm": source.get("grad_clip_norm") if source.flag("use_grad_clip") else None,
        "layer_norm": layer_norm,
        # This default is that of XuanCe's basic.yaml, which lies under every file.
        "activation": source.get("activation", "leaky_relu"),
        "eval_episodes": source.get("test_episode", None),
        **source.renamed(gamma="gamma"),
    }
    if source.get("eval_interval", None) is not None:
        values["num_logs"] = max(total // source.count("eval_interval"), 1)
    return values
