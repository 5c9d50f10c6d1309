"""What the suites need to turn their libraries' drawings into arrays."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

_DOTS_PER_INCH = 72


def captured(figure: Any) -> np.ndarray:
    """The pixels of a pyplot figure, which is then closed."""
    import matplotlib.pyplot as plt
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    plt.close(figure)
    figure.set_dpi(_DOTS_PER_INCH)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3]


@contextlib.contextmanager
def without_a_screen() -> Iterator[None]:
    """pygame would look for a screen and a sound card at every frame, and complain of each."""
    unset = [name for name in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER") if name not in os.environ]
    os.environ.update(dict.fromkeys(unset, "dummy"))
    try:
        yield
    finally:
        for name in unset:
            del os.environ[name]
