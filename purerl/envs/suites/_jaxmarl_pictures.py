"""Pictures of JaxMARL's environments."""

import contextlib
import functools
import io
from typing import Any

import numpy as np

from purerl.envs import extras, pictures
from purerl.envs.suites._jaxmarl_names import library
from purerl.types import EnvState

_TILE_PIXELS = 48
_SIDES = ("#0072B2", "#D55E00")


def draw(env: Any, state: EnvState) -> np.ndarray:
    envs = library().environments
    if isinstance(env, envs.SimpleMPE):
        return _particles(env, state)
    if isinstance(env, envs.smax.SMAX | envs.smax.heuristic_enemy_smax_env.EnemySMAX):
        return _battle(env, getattr(state, "state", state))
    if isinstance(env, envs.Overcooked):
        return _kitchen(env, state)
    if isinstance(env, envs.OvercookedV2):
        return np.asarray(_second_kitchen()._render_state(state, env.agent_view_size))
    raise ValueError(
        f"env {type(env).__name__} has no renderer; of JaxMARL, purerl draws MPE, SMAX and "
        "Overcooked"
    )


def _particles(env: Any, state: EnvState) -> np.ndarray:
    from jaxmarl.environments.mpe import MPEVisualizer

    with contextlib.redirect_stdout(io.StringIO()):
        return pictures.captured(MPEVisualizer(env, [state]).fig)


def _battle(env: Any, state: EnvState) -> np.ndarray:
    """Living units, filled as far as their health. JaxMARL's own drawing needs the actions."""
    import matplotlib.pyplot as plt
    from matplotlib.patches import Circle, Wedge

    figure, ax = plt.subplots(figsize=(6, 6), layout="constrained")
    ax.set(xlim=(0, env.map_width), ylim=(0, env.map_height), aspect=1, xticks=[], yticks=[])
    kinds = np.asarray(state.unit_types)
    health = np.asarray(state.unit_health) / np.asarray(env.unit_type_health)[kinds]
    radii, places = np.asarray(env.unit_type_radiuses)[kinds], np.asarray(state.unit_positions)
    for unit in np.flatnonzero(state.unit_alive):
        colour, place = _SIDES[int(unit >= env.num_allies)], tuple(places[unit])
        ax.add_patch(Circle(place, radii[unit], edgecolor=colour, fill=False))
        ax.add_patch(Wedge(place, radii[unit], 90, 90 + 360 * health[unit], facecolor=colour))
    return pictures.captured(figure)


def _kitchen(env: Any, state: EnvState) -> np.ndarray:
    from jaxmarl.viz.overcooked_visualizer import OvercookedVisualizer

    margin = env.agent_view_size - 1
    return OvercookedVisualizer._render_grid(
        np.asarray(state.maze_map)[margin:-margin, margin:-margin],
        tile_size=_TILE_PIXELS,
        agent_dir_idx=np.asarray(state.agent_dir_idx),
        agent_inv=np.asarray(state.agent_inv),
    )


@functools.cache
def _second_kitchen() -> Any:
    """Its drawing is compiled once for each instance."""
    extras.require("imageio", "render")
    from jaxmarl.viz.overcooked_v2_visualizer import OvercookedV2Visualizer

    return OvercookedV2Visualizer(_TILE_PIXELS)
