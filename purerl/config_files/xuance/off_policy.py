"""XuanCe's agents that learn from a replay buffer."""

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

_LONGEST_EPISODE = 1000  # Of the classic control and Box2D tasks with discrete actions.


def q_learner(source: Dialect, agent: str) -> Values:
    # These two take a step off epsilon once for all environments, where the others take one each.
    decay, counts_vector_steps = source.count("decay_step_greedy"), agent in ("perdqn", "drqn")
    envs = source.count("parallels")
    values = {
        **_replay(source, 1 if agent == "drqn" else source.count("n_epochs", 1)),
        **learning_rate(source),
        "epsilon_decay_timesteps": decay if counts_vector_steps else max(decay // envs, 1),
        "double_q": agent == "ddqn",
        **source.renamed(epsilon_start="start_greedy", epsilon_end="end_greedy"),
        **source.renamed(target_period_updates="sync_frequency"),
    }
    if agent == "drqn":
        return values | _recurrent(source)
    values["hidden_sizes"] = representation(source) + source.sizes("q_hidden_size")
    return values | _q_variant(source, agent)


def team_q_learner(source: Dialect, agent: str) -> Values:
    values = q_learner(source, "dqn") | {"algorithm": agent, "double_q": source.flag("double_q")}
    if recurrent := memory(source):
        source.note("Sequences start at any step here, from the stored memory.")
        steps = min(source.count("buffer_size") * MPE_STEPS, source.count("running_steps"))
        values |= recurrent | {"sequence_length": MPE_STEPS, "burn_in": 0, "buffer_size": steps}
    if agent == "qmix":
        values |= source.renamed(
            mixer_size="hidden_dim_mixing_net", hypernetwork_size="hidden_dim_hyper_net"
        )
    if source.flag("use_parameter_sharing", True):
        return values | sharing(source)
    source.note(
        "Agents share one network that is told their ids here, and have one each in XuanCe."
    )
    return values | {"agent_ids": True}


def continuous_control(source: Dialect, agent: str) -> Values:
    if "Categorical" in str(source.get("policy", "")):
        raise source.refusal("policy", "SAC takes a Box here, so use a Q-learner's file")
    source.choice("activation_action", "tanh")
    note_action_units(source)
    if first := representation(source):
        source.note("The action joins a critic's input here, and its representation in XuanCe.")
    values = {
        **_replay(source, source.count("n_epochs", 1)),
        "optimizer_eps": 1e-8,
        "learning_rate": source.number("learning_rate_actor"),
        "critic_learning_rate": source.number("learning_rate_critic"),
        "hidden_sizes": first + source.sizes("actor_hidden_size"),
        "critic_hidden_sizes": first + source.sizes("critic_hidden_size"),
        **source.renamed(tau="tau"),
    }
    if agent != "sac":
        return values | _deterministic(source, agent)
    if source.flag("use_automatic_entropy_tuning"):
        return values | {"ent_coef": 1.0, "ent_coef_learning_rate": values["learning_rate"]}
    return values | {"ent_coef": source.number("alpha"), "learn_ent_coef": False}


def _deterministic(source: Dialect, agent: str) -> Values:
    noise = source.number("end_noise")
    if source.number("start_noise") != noise:
        source.note(
            "The noise is end_noise throughout here. XuanCe's falls to it from start_noise over "
            "the first running_steps / parallels timesteps."
        )
    values = {"algorithm": "td3", "exploration_noise": noise}
    if agent == "ddpg":
        return values | {"num_critics": 1, "policy_delay": 1, "target_noise": 0}
    source.note("The actor climbs the first critic here, and the mean of both in XuanCe.")
    return values | {
        "policy_delay": source.count("actor_update_delay"),
        "target_noise": source.number("target_policy_noise", 0.2),
        "target_noise_clip": source.number("target_noise_clip", 0.5),
    }


def _replay(source: Dialect, updates: int) -> Values:
    if source.flag("use_rewnorm"):
        raise source.refusal("use_rewnorm", "use False")
    envs, frequency = source.count("parallels"), source.count("training_frequency", 1)
    end_factor = rate_end_factor(source)
    if end_factor is not None and (speed := math.gcd(frequency, envs)) > 1:
        source.note(f"The rate decays over the whole run here, and over 1/{speed} of it in XuanCe.")
    return {
        "learning_rate_end_factor": end_factor,
        # XuanCe updates whenever the frequency divides its count of timesteps.
        "num_steps": math.lcm(frequency, envs) // envs,
        "updates_per_iteration": updates,
        "n_step": 1,
        **observation_normalizer(source),
        **source.renamed(buffer_size="buffer_size", batch_size="batch_size"),
        **source.renamed(learning_starts="start_training"),
    }


def _q_variant(source: Dialect, agent: str) -> Values:
    if agent == "qrdqn":
        source.note(
            "purerl uses the paper's quantile loss; set loss='mse' for XuanCe's squared error."
        )
        return source.renamed(num_quantiles="quantile_num")
    if agent == "c51":
        return source.renamed(num_atoms="atom_num", v_min="v_min", v_max="v_max")
    if agent == "dueldqn":
        source.note(
            "The value and the advantages share q_hidden_size here, and have half each in XuanCe."
        )
        return {"algorithm": "dqn", "dueling": True}
    if agent == "perdqn":
        source.note(
            "The loss has the paper's importance weights here. XuanCe computes them from "
            "PER_beta0, but does not apply them."
        )
        exponents = {"priority_exponent": source.get("PER_alpha")}
        return {"algorithm": "dqn", **exponents, **source.renamed(importance_exponent="PER_beta0")}
    return {"algorithm": "dqn"}


def _recurrent(source: Dialect) -> Values:
    if source.count("recurrent_layer_N", 1) != 1:
        raise source.refusal("recurrent_layer_N", "use 1")
    if source.number("dropout", 0) != 0:
        raise source.refusal("dropout", "use 0")
    cell = source.choice("rnn", "GRU", "LSTM")
    source.note(
        f"A GRU comes before the representation's layers here, and XuanCe's {cell} after them. "
        "Sequences start from the stored memory and may cross episodes, where XuanCe's start from "
        f"zeros. Each episode that XuanCe's replay holds counts as {_LONGEST_EPISODE} steps."
    )
    values = {
        "algorithm": "dqn",
        "hidden_sizes": representation(source),
        "recurrent_size": source.count("recurrent_hidden_size"),
        "sequence_length": source.count("lookup_length"),
        "burn_in": 0,
    }
    if "buffer_size" in source:
        episodes = max(source.count("buffer_size") // source.count("parallels"), 1)
        values["buffer_size"] = min(episodes * _LONGEST_EPISODE, source.count("running_steps"))
    return values
