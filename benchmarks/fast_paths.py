"""For each fast path that runs on a CPU: a workload that takes it, and how to do without it."""

import contextlib
import dataclasses
import math
from typing import NamedTuple
from unittest import mock

import jax
import jax.numpy as jnp

from benchmarks.workloads import COUNTED, WORKLOADS, Workload
from purerl.kernels.product import product
from purerl.maths import losses


class FastPath(NamedTuple):
    """Putting `plain` in the place of `name`, within purerl, switches the path off."""

    workload: Workload
    name: str
    plain: object

    def switched_off(self) -> contextlib.AbstractContextManager[object]:
        return mock.patch(f"purerl.{self.name}", self.plain)


def _brief(name: str, timesteps: int) -> Workload:
    config = dataclasses.replace(WORKLOADS[name].config, total_timesteps=timesteps)
    return WORKLOADS[name]._replace(config=config)


_A2C, _PPO, _QRDQN = _brief("a2c", 128_000), _brief("ppo", 38_400), _brief("qrdqn", 30_000)
_MAPPO = Workload("MAPPO, simple_spread, 1 seed", COUNTED["mappo"].config, 1, {}, {})

FAST_PATHS = {
    "permutation": FastPath(_PPO, "kernels.permutation._SMALLEST_SIDE", math.inf),
    "categorical": FastPath(_A2C, "kernels.categorical._FEW", 0),
    "recording": FastPath(_A2C, "kernels.recording._WIDEST_JOINED", 0),
    "shared_rows": FastPath(
        _MAPPO,
        "kernels.shared_rows.SharedRows.times",
        lambda rows, kernel: product(rows.expanded(), kernel),
    ),
    "quantile_loss": FastPath(_QRDQN, "kernels.quantile_loss._loss", losses.quantile_huber),
    "sorted_quantile_loss": FastPath(
        _brief("qrdqn200", 3_000), "kernels.quantile_loss._WORTH_SORTING", math.inf
    ),
    "next_values": FastPath(
        _A2C, "kernels.next_values._where_needed", lambda critic, inputs, *_: critic(inputs)
    ),
    "occasional": FastPath(WORKLOADS["td3"], "kernels.occasional.most_of_any_seed", lambda _: True),
    "keys": FastPath(_A2C, "kernels.keys._THREEFRY", "no generator's name"),
    "product": FastPath(_PPO, "networks.layers.product", jnp.matmul),
    "apart/transpose": FastPath(
        _QRDQN,
        "kernels.product.apart",
        lambda function, *arguments: jax.lax.optimization_barrier(function(*arguments)),
    ),
    "apart/frames": FastPath(
        _brief("qrdqn_pong", 200),
        "experience.frames.apart",
        lambda function, *arguments: function(*arguments),
    ),
    "cosines": FastPath(
        WORKLOADS["iqn"], "kernels.cosines._by_polynomial", lambda turns: jnp.cos(jnp.pi * turns)
    ),
    "convolution/product": FastPath(
        _brief("minatar", 16_384),
        "networks.layers.convolve",
        lambda images, kernel: jax.lax.conv_general_dilated(
            images, kernel, (1, 1), "VALID", dimension_numbers=("NHWC", "HWIO", "NHWC")
        ),
    ),
    "convolution/groups": FastPath(
        WORKLOADS["ppo_pong"], "kernels.convolution._MOST_PATCH_ENTRIES", math.inf
    ),
}
