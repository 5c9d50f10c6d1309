"""The keys that several of XuanCe's agents read alike."""

from purerl.config_files.dialect import Dialect, Values

# With `use_rnn`, XuanCe's buffers count episodes, which in MPE have this many steps.
MPE_STEPS = 25


def observation_normalizer(source: Dialect) -> Values:
    if not source.flag("use_obsnorm"):
        return {"normalize_observations": False}
    return {"normalize_observations": True, "observation_clip": source.get("obsnorm_range", 5)}


def rate_end_factor(source: Dialect) -> float | None:
    factor = source.number("end_factor_lr_decay", 1)
    return None if factor == 1 else factor


def memory(source: Dialect) -> Values:
    """Of a multi-agent learner."""
    if not source.flag("use_rnn"):
        return {}
    source.choice("representation", "Basic_RNN", required=True)
    if source.count("N_recurrent_layers", 1) != 1:
        raise source.refusal("N_recurrent_layers", "use 1")
    if source.number("dropout", 0) != 0:
        raise source.refusal("dropout", "use 0")
    source.note(
        "A GRU comes before the layers of fc_hidden_sizes here, and XuanCe's "
        f"{source.choice('rnn', 'GRU', 'LSTM')} after them."
    )
    return {"recurrent_size": source.count("recurrent_hidden_size")}


def representation(source: Dialect) -> list[int]:
    if source.flag("use_rnn"):
        return source.sizes("fc_hidden_sizes")
    if source.choice("representation", "Basic_MLP", "Basic_Identical") == "Basic_Identical":
        return []
    return source.sizes("representation_hidden_size")


def learning_rate(source: Dialect) -> Values:
    """That of an agent with one optimiser. The default is that of XuanCe's basic.yaml."""
    return {"learning_rate": source.get("learning_rate", 4e-4), "optimizer_eps": 1e-5}


def note_action_units(source: Dialect) -> None:
    if source.get("env_id") == "Pendulum-v1":
        source.note("Actions are scaled to Pendulum's bounds here, so they are twice XuanCe's.")


def sharing(source: Dialect) -> Values:
    """Of agents that share a network."""
    by_team = "runner" in source and source.get("runner") == "RunnerCompetition"
    agent_ids = source.choice("identity_embedding_mode", "none", "one_hot") == "one_hot"
    if agent_ids:
        source.note("An agent's id joins its observation here, and its representation in XuanCe.")
    return {"share_parameters": "team" if by_team else True, "agent_ids": agent_ids}
