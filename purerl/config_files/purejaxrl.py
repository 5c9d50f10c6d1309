"""The upper-case dicts of PureJaxRL's PPO and DQN, and of JaxMARL's baselines."""

import math
import re
from collections.abc import Mapping
from typing import Any

from purerl import fields
from purerl.algorithms.dqn import DQNConfig
from purerl.config_files import jaxmarl_q
from purerl.config_files.dialect import Dialect, Values
from purerl.config_files.files import SomeConfig
from purerl.config_files.purejaxrl_scripts import SCRIPTS, script_name
from purerl.envs.suites._jaxmarl_names import FAMILIES
from purerl.schedules import linear

_INERT = (
    # Logging, seeds and the machine.
    "DEBUG SEED NUM_SEEDS WANDB_MODE ENTITY PROJECT ALG_NAME SAVE_PATH DEVICE DISABLE_JIT TUNE "
    "TEST_DURING_TRAINING TEST_INTERVAL TEST_NUM_STEPS NUM_TEST_ENVS "
    "TEST_NUM_ENVS HYP_TUNE WANDB_LOG_ALL_SEEDS LOG_AGENTS_SEPARATELY "
    # The scripts write these into the dict.
    "NUM_UPDATES MINIBATCH_SIZE NUM_ACTORS NUM_TEST_ACTORS "
    # Read by only some scripts, or with a switch.
    "ACTIVATION FC_DIM_SIZE LR_WARMUP "
    "MIXER_EMBEDDING_DIM MIXER_HYPERNET_HIDDEN_DIM MIXER_INIT_SCALE"
).split()
_ONLY_THESE = "of JaxMARL's configs, purerl imports those of IPPO, MAPPO, VDN and QMIX only"
_MABRAX = re.compile(r"\w+_\d+x\d+|humanoid_9\|8")
_OF_OTHER_Q_LEARNERS = ("AGENT_TRANSF_NUM_LAYERS", "SAMPLE_SIZE")  # TransfQMix and SHAQ.
_GYMNAX_IMAGES = ("-MinAtar", "Pong-misc")


def from_purejaxrl(mapping: Mapping[str, Any], *, script: str | None = None) -> SomeConfig:
    """Convert such a dict. One warning tells what was assumed, and what will differ.

    Args:
        mapping: The dict, or the contents of JaxMARL's YAML file. It is not modified.
        script: The script that reads it, such as "ppo_rnn" or "mappo_rnn_smax". The script fixes
            the algorithm and the network, which the keys do not tell. By default it is guessed.

    Example:
        >>> theirs = {"ENV_NAME": "CartPole-v1", "NUM_ENVS": 4, "NUM_STEPS": 128}
        >>> purerl.from_purejaxrl(theirs, script="ppo_rnn").recurrent_size
        128
    """
    if not isinstance(mapping, Mapping):
        raise ValueError(
            f"mapping must be a dict, got {fields.shown(mapping)}; read a file with yaml.safe_load"
        )
    source = Dialect("PureJaxRL", mapping)
    values = _environment(source)
    env = str(values["env"])
    name = _guess_script(source, env) if script is None else script_name(script)
    if name not in SCRIPTS:
        raise ValueError(fields.unknown("script", script, SCRIPTS))
    algorithm, read_network, differences = SCRIPTS[name]
    network = read_network(source)
    if script is None and algorithm != "dqn":
        layers = ", ".join(f"{field}={value}" for field, value in network.items())
        source.note(
            f"The keys do not tell the script, so {name} was assumed: {algorithm} with {layers}. "
            "Name yours with script= or --script."
        )
    values |= {
        "algorithm": algorithm,
        "num_envs": source.count("NUM_ENVS"),
        **source.renamed(total_timesteps="TOTAL_TIMESTEPS", learning_rate="LR", gamma="GAMMA"),
        **network,
    }
    if env.endswith(_GYMNAX_IMAGES):
        values["conv_channels"] = ()  # PureJaxRL flattens every observation.
    if algorithm in ("vdn", "qmix"):
        values |= jaxmarl_q.learning(source, env) | _shaping(source)
    else:
        values |= _dqn(source) if algorithm == "dqn" else _ppo(source)
    if algorithm in ("ippo", "mappo"):
        values |= _several_agents(source) | _shaping(source)
    for difference in differences:
        source.note(difference)
    return source.finish(values, _INERT)


def _environment(source: Dialect) -> Values:
    kwargs = source.get("ENV_KWARGS", None) or {}
    if not isinstance(kwargs, Mapping):
        raise ValueError(f"ENV_KWARGS must map names to values, got {fields.shown(kwargs)}")
    env = source.get("ENV_NAME", None)
    if "MAP_NAME" in source:
        env = f"SMAX_{source.get('MAP_NAME')}"
    return {"env": env, "env_kwargs": dict(kwargs)}


def _guess_script(source: Dialect, env: str) -> str:
    named = str(source.get("ALG_NAME")).lower() if "ALG_NAME" in source else ""
    algorithm = "mappo" if "mappo" in named or "OBS_WITH_AGENT_ID" in source else "ippo"
    if any(key in source for key in _OF_OTHER_Q_LEARNERS):
        raise ValueError(_ONLY_THESE)
    if "EPS_DECAY" in source:
        return _guess_q_script(source, named, env)
    if env.startswith("JaxRobotarium"):
        return f"{algorithm}_rnn"
    if _MABRAX.fullmatch(env) and algorithm == "ippo":
        return "ippo_ff_mabrax"
    if not env.startswith(FAMILIES) and not named.startswith(("ippo", "mappo")):
        return "dqn" if "BUFFER_SIZE" in source else "ppo"
    if "BUFFER_SIZE" in source:
        raise ValueError(_ONLY_THESE)
    task = "smax" if "SMAX" in env else env
    memory = "rnn" if "GRU_HIDDEN_DIM" in source else "ff"
    # Of the two scripts for Hanabi without memory, only MAPPO's has a width to set.
    if memory == "ff" and (algorithm == "mappo" or (task == "hanabi" and "FC_DIM_SIZE" in source)):
        return "mappo_ff_hanabi"
    name = f"{algorithm}_{memory}_{task}"
    return name if name in SCRIPTS else f"{algorithm}_{memory}_mpe"


def _guess_q_script(source: Dialect, named: str, env: str) -> str:
    if named in SCRIPTS:
        return named
    if named or "BUFFER_SIZE" not in source:
        raise ValueError(_ONLY_THESE)
    if "NUM_LAYERS" in source:
        return "vdn_ff"
    if env.startswith("overcooked"):
        return "vdn_cnn_overcooked"
    return "qmix_rnn" if "MIXER_EMBEDDING_DIM" in source else "vdn_rnn"


def _shaping(source: Dialect) -> Values:
    horizon = source.number("REW_SHAPING_HORIZON", 0)
    if not horizon:
        return {}
    fraction = horizon / source.count("TOTAL_TIMESTEPS")
    return {"shaping": linear(1, max(1 - 1 / fraction, 0), min(fraction, 1))}


def _ppo(source: Dialect) -> Values:
    normalize, anneal = source.flag("NORMALIZE_ENV"), source.flag("ANNEAL_LR")
    if anneal and "LR_WARMUP" in source:
        source.note(
            f"The rate falls linearly here; the script raises it over LR_WARMUP = "
            f"{source.number('LR_WARMUP')} of the run, and then lowers it along a cosine."
        )
    values = {
        "learning_rate_end_factor": 0.0 if anneal else None,
        # Those scripts halve the squared error, and clip values as they clip ratios.
        "vf_coef": source.number("VF_COEF", 0.5) / 2,
        "normalize_observations": normalize,
        "normalize_rewards": normalize,
        "normalize_values": False,
        **source.renamed(clip_range="CLIP_EPS", value_clip_range="CLIP_EPS", ent_coef="ENT_COEF"),
        **source.renamed(num_steps="NUM_STEPS", num_epochs="UPDATE_EPOCHS"),
        **source.renamed(num_minibatches="NUM_MINIBATCHES", max_grad_norm="MAX_GRAD_NORM"),
        **source.renamed(gae_lambda="GAE_LAMBDA"),
    }
    if normalize:
        values |= {"observation_clip": None, "reward_clip": None}
    return values


def _several_agents(source: Dialect) -> Values:
    if source.flag("SCALE_CLIP_EPS"):
        raise source.refusal(
            "SCALE_CLIP_EPS", "use False, and divide CLIP_EPS by the number of agents"
        )
    agent_ids = source.flag("OBS_WITH_AGENT_ID")
    if agent_ids:
        source.note("The script gives the agent's id to the critic; here the actor gets it too.")
    return {"agent_ids": agent_ids}


def _dqn(source: Dialect) -> Values:
    # That script acts whenever an interval divides its count of timesteps.
    envs = source.count("NUM_ENVS")
    between_updates = math.lcm(envs, source.count("TRAINING_INTERVAL"))
    between_copies = math.lcm(envs, source.count("TARGET_UPDATE_INTERVAL"))
    period = max(round(between_copies / between_updates), 1)
    if period * between_updates != between_copies:
        source.note(
            f"The target network moves every {period * between_updates} timesteps here, and "
            f"every {between_copies} in the script."
        )
    end_factor = None
    if source.flag("LR_LINEAR_DECAY"):
        # Its schedule is sized in steps of the environments, but advances only with an update.
        starts = source.number("LEARNING_STARTS", 0)
        waiting = starts / source.count("TOTAL_TIMESTEPS", DQNConfig.total_timesteps)
        end_factor = 1 - (1 - waiting) * envs / between_updates
    return {
        "num_steps": between_updates // envs,
        "updates_per_iteration": 1,
        "target_period_updates": period,
        "learning_rate_end_factor": end_factor,
        "optimizer_eps": 1e-8,
        "max_grad_norm": None,
        "normalize_observations": False,
        "n_step": 1,
        "double_q": False,
        **source.renamed(buffer_size="BUFFER_SIZE", batch_size="BUFFER_BATCH_SIZE", tau="TAU"),
        **source.renamed(epsilon_start="EPSILON_START", epsilon_end="EPSILON_FINISH"),
        **source.renamed(epsilon_decay_timesteps="EPSILON_ANNEAL_TIME"),
        **source.renamed(learning_starts="LEARNING_STARTS"),
    }
