"""The actions that a policy chooses from, where EnvPool declares others than it means."""

import math
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from purerl.envs import spaces
from purerl.envs.actions import MASK_KEY
from purerl.types import PyTree, Shape, Space

Translator = Callable[[PyTree], np.ndarray]
"""From a batch of the policy's actions to EnvPool's."""


def read(spec: Any) -> tuple[Space, Translator]:
    from gymnasium.spaces import Discrete

    declared = spec.gymnasium_action_space
    if hasattr(spec.config, "vzd_path") and not spec.config.use_combined_action:
        return _buttons(Path(spec.config.cfg_path).read_text())
    mask = (spaces.subspaces(spec.gymnasium_observation_space) or {}).get(MASK_KEY)
    if mask is not None and declared.shape and mask.shape == tuple(declared.high.ravel() + 1):
        return Discrete(math.prod(mask.shape)), partial(_unraveled, mask.shape)
    return declared, np.asarray


def _unraveled(choices: Shape, action: np.ndarray) -> np.ndarray:
    """A joint mask has a place for each combination of the entries, so they are one choice."""
    return np.stack(np.unravel_index(action, choices), -1)


def _buttons(config: str) -> tuple[Space, Translator]:
    """ViZDoom declares floats, but presses a button at anything but 0, unless it is a delta."""
    from gymnasium.spaces import Box, Dict, MultiBinary

    names: list[str] = []
    lists = re.findall(r"AVAILABLE_?BUTTONS\s*(\+?)=\s*\{(.*?)\}", _plain(config), re.DOTALL)
    for adds, listed in lists:
        names = list(dict.fromkeys([*(names if adds else ()), *listed.split()]))
    is_delta = np.array([name.endswith("_DELTA") for name in names])
    if not is_delta.any():
        return MultiBinary(len(names)), np.asarray
    deltas = Box(-np.inf, np.inf, (int(is_delta.sum()),))
    if is_delta.all():
        return deltas, np.asarray

    def joined(action: PyTree) -> np.ndarray:
        each = np.zeros((len(action["deltas"]), len(names)))
        each[:, ~is_delta], each[:, is_delta] = action["buttons"], action["deltas"]
        return each

    return Dict(buttons=MultiBinary(int((~is_delta).sum())), deltas=deltas), joined


def _plain(config: str) -> str:
    return re.sub(r"#.*", "", config).upper()
