"""Gymnasium's vector environments, in any autoreset mode, with their true final observations."""

import contextlib
import copy
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import numpy as np

from purerl.envs import pictures
from purerl.envs.actions import MASK_KEY
from purerl.envs.host import native
from purerl.envs.host.maker import SUBPROCESSES, Maker, check_settings, host_env
from purerl.envs.interface import Env, HostObservation
from purerl.envs.suites._gymnasium_copies import MASK_METHOD, Batched, Start
from purerl.types import EnvParams, PyTree

_STEPS_TO_COMPARE = 16
_USE_A_FUNCTION = "pass a function that makes it, such as lambda num_envs: make_vec(name, num_envs)"


def adapt(source: Any, params: EnvParams) -> Env:
    maker = source if isinstance(source, Maker) else _copier(source)
    check_settings(maker.kwargs, params)
    if SUBPROCESSES in maker.kwargs:
        raise ValueError(f"env_kwargs.{SUBPROCESSES} is not for a vector environment; drop it")

    def opener(count: int, drawn: bool) -> _Vectors:
        vectors: list[_Vector] = []
        with contextlib.ExitStack() as on_error:
            while (missing := count - sum(each.used for each in vectors)) > 0:
                # The first has one copy, which tells whether larger ones can be used.
                size = missing if vectors and vectors[0].resets_one_copy else 1
                (made,) = maker.sized(size).copies(1, drawn)
                on_error.callback(made.close)
                vectors.append(_Vector(made, missing))
            joined = _Vectors(vectors)
            on_error.pop_all()
        return joined

    return host_env(opener)


class _Vector:
    """One vector environment, of which the first `used` copies count.

    A reset in the next step would discard an action, so it is asked for at once. Where that would
    reset all the copies, only one of them is used.
    """

    def __init__(self, source: Any, wanted: int) -> None:
        from gymnasium import vector, wrappers

        self.source, self.env = source, wrappers.vector.DictInfoToList(source)
        # Vectors of one task share their metadata, so the last one that was made has written it.
        mode = getattr(source.unwrapped, "autoreset_mode", source.metadata.get("autoreset_mode"))
        self._mode = vector.AutoresetMode(mode or "NextStep").name
        is_gymnasiums = isinstance(source.unwrapped, vector.SyncVectorEnv | vector.AsyncVectorEnv)
        layers = _layers(source)
        resets = [type(each).reset.__module__ for each in layers]  # Another's may ignore the mask.
        is_maskable = is_gymnasiums and all(each.startswith("gymnasium.") for each in resets)
        # Without shared memory, Gymnasium's workers reset in the next step even after a `reset`.
        self._insists = not getattr(source.unwrapped, "shared_memory", True)
        self.resets_one_copy = (is_maskable and not self._insists) or self._mode != "NEXT_STEP"
        self.used = min(source.num_envs, wanted) if self.resets_one_copy else 1
        self._has_method = is_gymnasiums and self._copies_have(MASK_METHOD)
        if any(getattr(each, "update_running_mean", False) for each in layers) or (
            is_gymnasiums and self._copies_have("update_running_mean")
        ):
            raise ValueError(
                "env is wrapped in NormalizeObservation or NormalizeReward, whose statistics would "
                "start afresh at each evaluation; drop it, as purerl normalises by itself"
            )

    def reset(self, **arguments: Any) -> list[Start]:
        self._starts = self._read(*self.env.reset(**arguments))
        return self._starts[: self.used]

    def step(self, actions: Sequence[PyTree]) -> list[tuple[Any, ...]]:
        rewards, terminated, truncated, infos = self._step_all(actions)
        done = np.logical_or(terminated, truncated)
        results = []
        for row, (seen, mask) in enumerate(self._starts[: self.used]):
            info = infos[row]
            if done[row] and self._mode == "SAME_STEP":
                if "final_obs" not in info:
                    raise ValueError(
                        "env resets in the same step, and gives no info['final_obs']; add it, or "
                        "use another autoreset_mode"
                    )
                seen, info = info["final_obs"], info.get("final_info", {})
                mask = info.get(MASK_KEY)
            results.append((seen, rewards[row], terminated[row], truncated[row], info, mask))
        if self._mode == "SAME_STEP":
            return results
        if self.resets_one_copy and done.any():
            before = self._starts
            self.reset(options={"reset_mask": done})
            self._starts = [
                (old, new)[int(ended)]
                for old, new, ended in zip(before, self._starts, done, strict=True)
            ]
        elif done[0] and self._insists:
            self._step_all(actions)
        elif done[0]:
            self.reset()
        return results

    def start(self, row: int) -> Start:
        """Where that copy's next step begins."""
        return self._starts[row]

    def _step_all(self, actions: Sequence[PyTree]) -> list[Any]:
        """What Gymnasium's `step` returns after the observations."""
        from gymnasium.vector import utils

        space, count = self.env.single_action_space, self.env.num_envs
        spare = [self._legal_action(row) for row in range(self.used, count)]
        joined = utils.concatenate(
            space, [*actions, *spare], utils.create_empty_array(space, count)
        )
        obs, *rest = self.env.step(joined)
        self._starts = self._read(obs, rest[-1])
        return rest

    def _read(self, obs: PyTree, infos: Sequence[Any]) -> list[Start]:
        from gymnasium.vector import utils

        masks = [info.get(MASK_KEY) for info in infos]
        masks = self.source.unwrapped.call(MASK_METHOD) if self._has_method else masks
        # A vector may reuse its arrays in the reset that follows.
        rows = utils.iterate(self.env.observation_space, copy.deepcopy(obs))
        return list(zip(rows, copy.deepcopy(masks), strict=True))

    def _legal_action(self, row: int) -> PyTree:
        """For a copy that does not count. It is the same each time, so that seeds repeat."""
        space, mask = self.env.single_action_space, self._starts[row][1]
        if mask is not None and hasattr(space, "start") and not space.shape:
            return space.start + np.argmax(mask)
        if not hasattr(self, "_any_action"):
            space.seed(0)
            self._any_action = space.sample()
        return self._any_action

    def _copies_have(self, name: str) -> bool:
        return any(self.source.unwrapped.call("has_wrapper_attr", name))


class _Vectors(Batched):
    """As many vector environments as hold the copies that are needed."""

    def __init__(self, vectors: Sequence[_Vector]) -> None:
        self._vectors, first = vectors, vectors[0].source
        self._places = [(vector, row) for vector in vectors for row in range(vector.used)]
        self.copies = [getattr(each.source, "envs", [each.source])[0] for each in vectors]
        spaces = (first.single_action_space, first.single_observation_space)
        super().__init__(*spaces, len(self._places))

    def reset(self, seeds: np.ndarray) -> HostObservation:
        pairs = zip(self._vectors, self._shares(seeds.tolist()), strict=True)
        return self._observed([start for each, own in pairs for start in each.reset(seed=own[0])])

    def render(self) -> np.ndarray:
        with pictures.without_a_screen():
            frames = self._vectors[0].source.render()
        if not frames or np.ndim(frames[0]) < 2:
            raise ValueError("env's render gave no picture; make it with render_mode='rgb_array'")
        return np.array(frames[0])

    def close(self) -> None:
        for each in self._vectors:
            each.source.close()

    def _step_each(self, actions: Iterable[PyTree]) -> list[tuple[Any, ...]]:
        pairs = zip(self._vectors, self._shares(actions), strict=True)
        return [result for each, own in pairs for result in each.step(own)]

    def _restart(self, rows: list[int]) -> dict[int, Start]:
        return {row: self._places[row][0].start(self._places[row][1]) for row in rows}

    def _shares(self, values: Iterable[Any]) -> list[list[Any]]:
        rest = iter(values)
        return [list(itertools.islice(rest, each.used)) for each in self._vectors]


def _copier(source: Any) -> Maker:
    """Training, evaluation and each seed need simulators of their own."""

    def played(env: Any) -> list[bytes]:
        steps = native.play(_Vectors([_Vector(env, 1)]), _STEPS_TO_COMPARE)
        return [leaf.tobytes() for step in steps for leaf in jax.tree.leaves(step[:5])]

    try:
        twin = copy.deepcopy(source)
    except Exception as error:  # Pipes, locks and C++ objects each raise their own.
        raise ValueError(f"env cannot be copied ({error}); {_USE_A_FUNCTION}") from error
    with contextlib.closing(twin):
        # MuJoCo's and Box2D's copies are made anew, without the changes made to them since.
        if played(twin) != played(source):
            raise ValueError(f"a copy of env plays differently from env itself; {_USE_A_FUNCTION}")
    return Maker(lambda: copy.deepcopy(source), {})


def _layers(env: Any) -> list[Any]:
    return [env, *_layers(env.env)] if "env" in vars(env) else [env]
