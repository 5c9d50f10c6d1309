"""One entrant's run of one seed. It imports only that entrant's library, and prints evaluations."""

import dataclasses
import importlib
import json
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

from benchmarks.time_to_score import races
from benchmarks.time_to_score.races import RACES, Entrant, Race

MODULES = {races.SB3: "stable_baselines3", races.CONTRIB: "sb3_contrib", races.SBX: "sbx"}


def report(timesteps: Any, score: Any) -> None:
    print(json.dumps({"at": time.time(), "timesteps": int(timesteps), "score": float(score)}))
    sys.stdout.flush()


def config_of(race: Race, entrant: Entrant) -> Any:
    """JaxMARL's scripts are no library, so its settings are run in purerl too."""
    import purerl

    given = {"env": race.env, "total_timesteps": entrant.budget}
    given |= {"num_logs": entrant.budget // race.interval, "eval_episodes": race.episodes}
    if entrant.library != races.JAXMARL:
        return {"algorithm": entrant.algorithm.lower().replace("-", ""), **given}
    script = {"ENV_NAME": race.env, "TOTAL_TIMESTEPS": entrant.budget, **entrant.settings}
    return dataclasses.replace(purerl.from_purejaxrl(script, script="ippo_ff_mpe"), **given)


def in_purerl(race: Race, entrant: Entrant, seed: int) -> None:
    import purerl

    def after_log(run: purerl.Run) -> None:
        report(run.timesteps, run.metrics["eval_return"][0, -1])

    purerl.fit(config_of(race, entrant), seeds=[seed], callbacks=[after_log], progress=False)


def in_rejax(race: Race, entrant: Entrant, seed: int) -> None:
    import gymnax
    import jax
    import rejax

    from benchmarks.peers.rejax_adapters import FiveValueStep, greedy

    env = FiveValueStep(gymnax.make(race.env)[0])

    def evaluate(peer: Any, state: Any, key: jax.Array) -> tuple[()]:
        limit, act = peer.env_params.max_steps_in_episode, greedy(peer, state)
        playing = importlib.import_module("rejax.evaluate")
        _, returns = playing.evaluate(act, key, env, peer.env_params, race.episodes, limit)
        jax.debug.callback(report, state.global_step, returns.mean())
        return ()

    peer = getattr(rejax, entrant.algorithm).create(
        env=env,
        total_timesteps=entrant.budget,
        eval_freq=race.interval,
        skip_initial_evaluation=True,
        **entrant.settings,
    )
    jax.block_until_ready(jax.jit(peer.replace(eval_callback=evaluate).train)(jax.random.key(seed)))


def in_stable_baselines(race: Race, entrant: Entrant, seed: int) -> None:
    from stable_baselines3.common import env_util, evaluation, vec_env

    name, settings = race.env.removeprefix("gymnasium:"), _from_the_zoo(entrant)
    envs = env_util.make_vec_env(name, settings.pop("n_envs", 1), seed)
    judged = env_util.make_vec_env(name, race.episodes, 2 * seed)
    if settings.pop("normalize", False):
        envs = vec_env.VecNormalize(envs, gamma=settings["gamma"])
        judged = vec_env.VecNormalize(judged, training=False, norm_reward=False)
    library = importlib.import_module(MODULES[entrant.library])
    algorithm = getattr(library, entrant.algorithm.replace("-", ""))
    model = algorithm("MlpPolicy", envs, seed=seed, **settings)

    def after_step(*_: object) -> bool:
        if model.num_timesteps % race.interval < envs.num_envs:
            if isinstance(envs, vec_env.VecNormalize):
                vec_env.sync_envs_normalization(envs, judged)
            report(model.num_timesteps, evaluation.evaluate_policy(model, judged, race.episodes)[0])
        return True

    model.learn(entrant.budget, after_step)


def _from_the_zoo(entrant: Entrant) -> dict[str, Any]:
    """The zoo writes schedules and activations as text."""

    def read(name: str, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: read(key, own) for key, own in value.items()}
        if name == "activation_fn":
            module = "jax.nn" if entrant.library == races.SBX else "torch.nn"
            found = vars(importlib.import_module(module))
            return found.get("relu") or found["ReLU"]
        if isinstance(value, str) and value.startswith("lin_"):
            return lambda remaining: remaining * float(value.removeprefix("lin_"))
        return value

    return read("", dict(entrant.settings))


def _trainer(library: str) -> Callable[[Race, Entrant, int], None]:
    if library in MODULES:
        return in_stable_baselines
    return in_rejax if library == races.REJAX else in_purerl


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    chosen = RACES[sys.argv[1]]
    own = chosen.entrants[sys.argv[2]]
    _trainer(own.library)(chosen, own, int(sys.argv[3]))
