"""What the scripts of PureJaxRL and JaxMARL fix in code, where no key shows it.

Read from PureJaxRL at commit 31756b1 and JaxMARL at commit c793d09.
"""

from collections.abc import Callable
from pathlib import PureWindowsPath
from typing import NamedTuple

from purerl.config_files import jaxmarl_q
from purerl.config_files.dialect import Dialect, Values


class Script(NamedTuple):
    algorithm: str
    network: Callable[[Dialect], Values]
    differences: tuple[str, ...] = ()


def _activation(source: Dialect) -> str:
    activation = source.get("ACTIVATION", "tanh")
    if activation not in ("relu", "tanh"):
        source.note(f"The script takes any ACTIVATION but 'relu' as tanh; here it is {activation}.")
    return activation


def _two_layers(source: Dialect) -> Values:
    width = source.count("FC_DIM_SIZE", 64)
    return {"hidden_sizes": (width, width), "activation": _activation(source)}


def _two_wide_layers(source: Dialect) -> Values:
    return {"hidden_sizes": (256, 256), "activation": _activation(source)}


def _two_layers_on_a_flat_grid(source: Dialect) -> Values:
    return _two_layers(source) | {"conv_channels": ()}


def _q_network(_: Dialect) -> Values:
    return {"hidden_sizes": (120, 84), "activation": "relu", "layer_norm": False}


def _wide_torso(_: Dialect) -> Values:
    return {"torso_sizes": (512,), "hidden_sizes": (512,), "activation": "relu"}


def _widths(source: Dialect) -> tuple[int, int]:
    """Those of the dense layers and of the GRU."""
    both = source.count("HIDDEN_SIZE", 128)
    return source.count("FC_DIM_SIZE", both), source.count("GRU_HIDDEN_DIM", both)


def _shared_gru(source: Dialect) -> Values:
    dense, memory = _widths(source)
    return {
        "torso_sizes": (dense,),
        "recurrent_size": memory,
        "hidden_sizes": (memory,),
        "critic_hidden_sizes": None if dense == memory else (dense,),
        "activation": "relu",
    }


def _separate_grus(source: Dialect) -> Values:
    dense, memory = _widths(source)
    source.note(f"The script has a layer of {dense} units before each GRU; here there is none.")
    return {"recurrent_size": memory, "hidden_sizes": (memory,), "activation": "relu"}


def _convolutions(source: Dialect) -> Values:
    return {
        "conv_channels": (32,),
        "torso_sizes": (64,),
        # The script builds a hidden layer for the actor, and then goes around it.
        "hidden_sizes": (),
        "critic_hidden_sizes": (64,),
        "activation": _activation(source),
    }


def _convolutions_and_gru(source: Dialect) -> Values:
    dense, memory = _widths(source)
    activation = _activation(source)
    if activation != "relu":
        source.note(f"The script's layers after the GRU use relu; here they use {activation}.")
    return {
        "conv_channels": (32,),
        "torso_sizes": (memory,),
        "recurrent_size": memory,
        "hidden_sizes": (dense,),
        "activation": activation,
    }


def _lacks(suite: str) -> str:
    return f"The script's environments are {suite}'s, which purerl does not know by those names."


_BRAX = (
    "The script's environments are Brax's; for its hopper, set env='brax:hopper' and "
    "env_kwargs={'backend': 'positional'}."
)
_ONE_CONVOLUTION = "One unpadded 3x3 convolution stands in for the script's stack of padded ones."
_NO_LAYER_NORM = "The script has a LayerNorm before its GRU; here there is none."
_ONE_CLIP = "The script clips the actor's and critic's gradients apart; here they share one norm."
_SUMMED = "The team's shaped reward is its agents' mean here, and their sum in the script."
_OWN_VIEW = "The script's critic reads its own agent's observation; here it reads everyone's."

SCRIPTS = {
    "dqn": Script("dqn", _q_network),
    "ppo": Script("ppo", _two_layers),
    "ppo_continuous_action": Script("ppo", _two_wide_layers, (_BRAX,)),
    "ppo_minigrid": Script("ppo", _two_layers, (_lacks("Navix"),)),
    "ppo_rnn": Script("ppo", _shared_gru),
    "ippo_cnn_overcooked": Script("ippo", _convolutions, (_ONE_CONVOLUTION,)),
    "ippo_ff_hanabi": Script("ippo", _wide_torso),
    "ippo_ff_mabrax": Script("ippo", _two_layers),
    "ippo_ff_mpe": Script("ippo", _two_layers),
    "ippo_ff_mpe_facmac": Script("ippo", _two_layers),
    "ippo_ff_overcooked": Script("ippo", _two_layers_on_a_flat_grid),
    "ippo_ff_switch_riddle": Script("ippo", _two_layers),
    "ippo_rnn": Script("ippo", _shared_gru, (_lacks("JaxRobotarium"),)),
    "ippo_rnn_hanabi": Script("ippo", _shared_gru),
    "ippo_rnn_mpe": Script("ippo", _shared_gru),
    "ippo_rnn_overcooked_v2": Script(
        "ippo", _convolutions_and_gru, (_ONE_CONVOLUTION, _NO_LAYER_NORM)
    ),
    "ippo_rnn_smax": Script("ippo", _shared_gru),
    "mappo_ff_hanabi": Script("mappo", _two_layers, (_ONE_CLIP, _OWN_VIEW)),
    "mappo_rnn": Script("mappo", _separate_grus, (_ONE_CLIP, _lacks("JaxRobotarium"))),
    "mappo_rnn_hanabi": Script("mappo", _separate_grus, (_ONE_CLIP, _OWN_VIEW)),
    "mappo_rnn_mpe": Script("mappo", _separate_grus, (_ONE_CLIP,)),
    "mappo_rnn_smax": Script("mappo", _separate_grus, (_ONE_CLIP,)),
    "qmix_rnn": Script("qmix", jaxmarl_q.mixed),
    "vdn_cnn_overcooked": Script("vdn", jaxmarl_q.convolutional, (_ONE_CONVOLUTION, _SUMMED)),
    "vdn_ff": Script("vdn", jaxmarl_q.feed_forward),
    "vdn_rnn": Script("vdn", jaxmarl_q.recurrent),
}
# JaxMARL's Q-learning files, each of which serves several scripts.
_CONFIG_FILES = dict.fromkeys(("ql_rnn", "ql_rnn_mpe", "ql_rnn_smax"), "qmix_rnn") | {
    "ql_cnn_overcooked": "vdn_cnn_overcooked",
    "vdn_ff_mpe": "vdn_ff",
}


def script_name(typed: object) -> str:
    """The key of `SCRIPTS`, if there is one, for a script's name, its path or its config's path."""
    stem = PureWindowsPath(str(typed).strip().lower()).stem  # This splits at either kind of slash.
    name = stem.replace("_homogenous", "").removesuffix("_jaxrobotarium")
    return _CONFIG_FILES.get(name, name)
