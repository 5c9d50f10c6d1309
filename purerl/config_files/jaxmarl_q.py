"""The keys of JaxMARL's VDN and QMIX scripts."""

from purerl import fields
from purerl.config_files.dialect import Dialect, Values


def feed_forward(source: Dialect) -> Values:
    # The script's loop builds two layers fewer than the key says.
    layers = max(source.count("NUM_LAYERS", at_most=fields.MOST_LAYERS) - 2, 0)
    if layers == 0:
        source.note("With NUM_LAYERS below 3 the script has no hidden layer, and nor has this.")
    return {"hidden_sizes": (source.count("HIDDEN_SIZE"),) * layers, **_transitions(source)}


def convolutional(source: Dialect) -> Values:
    source.choice("LOSS_TYPE", "vdn")
    return {
        "conv_channels": (32,),
        "hidden_sizes": (64, source.count("HIDDEN_SIZE")),
        "agent_ids": False,
        **_transitions(source),
    }


def recurrent(source: Dialect) -> Values:
    steps, envs, width = (source.count(key) for key in ("NUM_STEPS", "NUM_ENVS", "HIDDEN_SIZE"))
    source.note(
        f"The script has a layer of {width} units before its GRU; here there is none. Sequences "
        "start from the stored memory at any step, where the script's start with an episode."
    )
    return {
        "recurrent_size": width,
        "hidden_sizes": (),
        "sequence_length": steps,
        "burn_in": 0,
        "double_q": True,
        # The script's buffer counts sequences.
        "buffer_size": max(source.count("BUFFER_SIZE"), envs) * steps,
    }


def mixed(source: Dialect) -> Values:
    mixer = source.renamed(
        mixer_size="MIXER_EMBEDDING_DIM", hypernetwork_size="MIXER_HYPERNET_HIDDEN_DIM"
    )
    return recurrent(source) | mixer


def learning(source: Dialect, env: str) -> Values:
    source.note("Adam stands in for the script's RAdam.")
    if env.startswith("MPE_"):
        source.note("The team's reward is its agents' mean here, and their sum in the script.")
    if (scale := source.number("REW_SCALE", 1)) != 1:
        source.note(f"The script multiplies rewards by {scale:g}; here they stay as they are.")
    updates, total = source.count("NUM_EPOCHS"), source.count("TOTAL_TIMESTEPS")
    return {
        "updates_per_iteration": updates,
        "target_period_updates": updates * source.count("TARGET_UPDATE_INTERVAL"),
        "epsilon_decay_timesteps": max(round(source.number("EPS_DECAY") * total), 1),
        "learning_rate_end_factor": 0.0 if source.flag("LR_LINEAR_DECAY") else None,
        "optimizer_eps": 1e-8,
        "normalize_observations": False,
        "n_step": 1,
        **source.renamed(num_steps="NUM_STEPS", batch_size="BUFFER_BATCH_SIZE", tau="TAU"),
        **source.renamed(epsilon_start="EPS_START", epsilon_end="EPS_FINISH"),
        **source.renamed(learning_starts="LEARNING_STARTS", max_grad_norm="MAX_GRAD_NORM"),
    }


def _transitions(source: Dialect) -> Values:
    return {"double_q": False, **source.renamed(buffer_size="BUFFER_SIZE")}
