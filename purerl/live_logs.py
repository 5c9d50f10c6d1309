"""Sending each log's metrics to the host from inside a compiled run, for `on_log`."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from purerl import fields
from purerl.types import Metrics

OnLog = Callable[[dict[str, np.ndarray]], object]


def checked(on_log: OnLog | Sequence[OnLog] | None) -> Sequence[OnLog]:
    loggers = on_log if isinstance(on_log, Sequence) else [] if on_log is None else [on_log]
    if not all(map(callable, loggers)):
        raise ValueError(
            "on_log must be a function that takes a dict of metrics, or a list of them; "
            f"got {fields.shown(on_log)}"
        )
    return loggers


def send(
    loggers: Sequence[OnLog],
    timesteps: np.ndarray,
    axis_name: str | None,
    index: Array,
    metrics: Metrics,
) -> None:
    """Call the loggers once with log number `index`, whatever axes are mapped."""

    def on_host(table: Array, index: Array, place: Array) -> None:
        if np.asarray(place):  # The first device speaks for all.
            return
        rows, number = np.moveaxis(np.asarray(table), -1, 0), np.asarray(index)
        named = {
            name: row.astype(kind) for (name, kind), row in zip(kinds.items(), rows, strict=True)
        }
        named["timesteps"] = np.full(rows.shape[1:], timesteps[number])
        named["progress"] = np.full(rows.shape[1:], (number + 1) / len(timesteps))
        for logger in loggers:
            logger(dict(named))

    def over(axes: Sequence[Hashable], table: Array, index: Array) -> Array:
        @jax.custom_batching.custom_vmap
        def call(table: Array, index: Array, places: list[Array]) -> Array:
            for axis in reversed(axes):
                # Data-parallel devices all have the same metrics.
                table = table if axis == axis_name else jax.lax.all_gather(table, axis)
            jax.debug.callback(on_host, table, index, sum(places, jnp.int32(0)))
            return index

        @call.def_vmap
        def for_a_batch(size: int, is_mapped: list[Any], *arguments: Any) -> tuple[Array, bool]:
            table, index, _ = arguments
            table = table if is_mapped[0] else jnp.broadcast_to(table, (size, *table.shape))
            others = [axis for axis, is_this in zip(axes, is_mapped[2], strict=True) if not is_this]
            return over(others, table, index), False

        return call(table, index, [jax.lax.axis_index(axis) for axis in axes])

    # Each array costs a transfer, so they travel as one.
    kinds = {name: value.dtype for name, value in metrics.items()}
    table = jax.lax.stop_gradient(jnp.array(list(metrics.values()), jnp.float32))
    sent = over(_device_axes(), table, index)
    if jax.__version_info__ < (0, 8, 2):  # It drops a custom_vmap whose result nothing uses.
        jax.debug.callback(lambda _: None, sent)


def _device_axes() -> Sequence[Hashable]:
    """Those of any `shard_map` or `pmap` around this call."""
    if jax.__version_info__ < (0, 8):  # Its pmap has no mesh. This has a vmap's names as well.
        return jax.core.unsafe_get_axis_names_DO_NOT_USE()  # type: ignore[attr-defined]
    return jax.sharding.get_abstract_mesh().manual_axes
