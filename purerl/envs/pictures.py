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


def as_rgb(frame: Any) -> np.ndarray:
    """`[height, width, 3]` bytes, from a grey or coloured frame of bytes, booleans or floats."""
    pixels = np.asarray(frame)
    if pixels.ndim not in (2, 3) or np.atleast_3d(pixels).shape[2] not in (1, 3, 4):
        raise ValueError(
            f"env's render gave an array of shape {pixels.shape}; return [height, width, 3], or "
            "[height, width] for grey"
        )
    if pixels.dtype.kind in "bf" and pixels.max() <= 1:
        pixels = pixels * 255.0
    pixels = np.atleast_3d(np.clip(np.round(pixels), 0, 255).astype(np.uint8))[..., :3]
    return np.broadcast_to(pixels, (*pixels.shape[:2], 3))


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
