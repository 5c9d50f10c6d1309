"""Run folders of earlier versions: their `run.json`, their inputs and their logs."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from purerl.envs.spec import Field, Spec
from purerl.formats import components
from purerl.formats.configs import with_version_1_defaults, with_version_2_defaults
from purerl.storage.files import JsonObject

_ADDED_IN_VERSION_2: JsonObject = {"points": None, "keep_best": None, "earlier": [], "given": {}}


def upgraded(manifest: JsonObject) -> JsonObject:
    return components.upgraded(_ADDED_IN_VERSION_2 | manifest)


def parts_of(manifest: JsonObject) -> list[JsonObject]:
    """Version 1 had one program, and swept only floats. Version 2 derived no field."""
    if "parts" in manifest:
        return [{"derived": {}} | part for part in manifest["parts"]]
    sweep = dict(manifest["sweep"])
    points = range(math.prod(map(len, sweep.values())))
    return [manifest | {"points": points, "traced": list(sweep), "derived": {}}]


def config_of(manifest: JsonObject, cls: Any) -> JsonObject:
    """A run that does not record which fields were chosen has the defaults of its time."""
    filled = with_version_2_defaults if "chosen" in manifest else with_version_1_defaults
    return filled(manifest["config"], cls)


def spec_of(manifest: JsonObject, spec: Spec) -> Spec:
    """A run from before folders had ids has every image's channels last, and only floats."""

    def last(fields: tuple[Field, ...]) -> tuple[Field, ...]:
        return tuple(field._replace(layout=None, raw=False) for field in fields)

    if "id" in manifest:
        return spec
    agents = tuple(agent._replace(fields=last(agent.fields)) for agent in spec.agents)
    return dataclasses.replace(spec, fields=last(spec.fields), agents=agents)


def divergence(flags: np.ndarray, columns: Mapping[str, np.ndarray]) -> np.ndarray:
    """Version 1 logged no flag, and so has NaN for it. There the loss tells."""
    loss = columns.get("loss", np.zeros_like(flags))
    return np.where(np.isnan(flags), ~np.isfinite(loss), flags > 0)
