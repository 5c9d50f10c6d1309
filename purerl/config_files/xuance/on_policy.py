"""XuanCe's A2C, PPO, IAC, IPPO and MAPPO."""

import math

from purerl.config_files.dialect import Dialect, Values
from purerl.config_files.xuance.shared import (
    MPE_STEPS,
    learning_rate,
    memory,
    note_action_units,
    observation_normalizer,
    rate_end_factor,
    representation,
    sharing,
)

_CONTINUOUS_TASKS = ("Pendulum-v1", "MountainCarContinuous-v0")


def single_actor_critic(source: Dialect, algorithm: str) -> Values:
    shared = algorithm == "ppo" and source.flag("shared_representation", True)
    values = {
        "num_steps": source.count("horizon_size"),
        "normalize_values": False,
        "normalize_rewards": source.flag("use_rewnorm"),
        **_actor_critic(source, shared),
        **observation_normalizer(source),
    }
    if values["normalize_rewards"]:
        values["reward_clip"] = source.get("rewnorm_range", 5)
    if algorithm == "ppo":
        values["clip_range"] = source.get("clip_range")
        values["learning_rate_end_factor"] = rate_end_factor(source)
    else:
        values["learning_rate_end_factor"] = None
        if rate_end_factor(source) is not None:
            source.note(
                "The rate is constant here. XuanCe's A2C sizes its decay in timesteps but "
                "advances it once an update, so that it barely acts."
            )
    if source.get("env_id") in _CONTINUOUS_TASKS or "Gaussian" in str(source.get("policy", "")):
        values |= _gaussian(source, half_width=1.0)
    note_action_units(source)
    return values


def several_actor_critics(source: Dialect, algorithm: str) -> Values:
    steps, left_over = divmod(source.count("buffer_size"), source.count("parallels"))
    if left_over:
        raise ValueError("buffer_size must be a multiple of parallels, to make whole rollouts")
    decays = algorithm != "mappo" or source.flag("use_linear_lr_decay")
    values = {
        "algorithm": "ippo" if algorithm == "iac" else algorithm,
        "num_steps": steps * (MPE_STEPS if source.flag("use_rnn") else 1),
        "learning_rate_end_factor": rate_end_factor(source) if decays else None,
        "clip_range": None if algorithm == "iac" else source.get("clip_range"),
        "normalize_observations": False,
        "normalize_values": source.flag("use_value_norm"),
        **_actor_critic(source, shared=False),
        **_sharing(source),
        **memory(source),
    }
    if source.flag("use_value_clip"):
        values["value_clip_range"] = source.get("value_clip_range")
    if source.flag("use_huber_loss"):
        values["huber_delta"] = source.get("huber_delta")
    if source.flag("continuous_action"):
        values |= _gaussian(source, half_width=0.5)
    if algorithm == "mappo":
        if source.flag("use_global_state"):
            theirs = "XuanCe's reads the state beside its own agent's encoded observation"
        else:
            theirs = "without use_global_state, XuanCe's reads only its own agent's, as IPPO's does"
        source.note(f"MAPPO's critic reads all agents' observations here; {theirs}.")
    elif source.flag("use_global_state"):
        source.note(
            f"XuanCe's {algorithm.upper()} stores the global state, but its critic does not read "
            "it, and nor does this one. For a critic that does, use agent: MAPPO."
        )
    return values


def _sharing(source: Dialect) -> Values:
    return (
        sharing(source)
        if source.flag("use_parameter_sharing", True)
        else {"share_parameters": False}
    )


def _actor_critic(source: Dialect, shared: bool) -> Values:
    """`shared` is whether actor and critic have one representation, or a copy each."""
    torso, own = (representation(source), []) if shared else ([], representation(source))
    actor = own + source.sizes("actor_hidden_size")
    critic = own + source.sizes("critic_hidden_size")
    return {
        **learning_rate(source),
        "torso_sizes": torso,
        "hidden_sizes": actor,
        "critic_hidden_sizes": None if critic == actor else critic,
        "gae_lambda": source.get("gae_lambda") if source.flag("use_gae", True) else 1.0,
        "normalize_advantages": source.flag("use_advnorm"),
        **source.renamed(num_epochs="n_epochs", num_minibatches="n_minibatch"),
        **source.renamed(vf_coef="vf_coef", ent_coef="ent_coef"),
    }


def _gaussian(source: Dialect, half_width: float) -> Values:
    """XuanCe's log-std starts at -1, and ours is in units of the bounds' `half_width`."""
    return {
        "log_std_init": -1 - math.log(half_width),
        "mean_activation": source.get("activation_action", "tanh"),
    }
