"""Stable-Baselines3, sb3-contrib and sbx, which share an interface and train one seed at a time."""

import importlib
import os
from collections.abc import Iterator
from typing import Any

import purerl
from benchmarks import measuring
from benchmarks.workloads import CONTRIB, POOLED, SB3, SBX

MODULES = {
    SB3: "stable_baselines3",
    POOLED: "stable_baselines3",
    CONTRIB: "sb3_contrib",
    SBX: "sbx",
}


def fastest(library: str, config: Any) -> tuple[measuring.Rate, dict[str, Any]]:
    """The library's rate in whichever of its set-ups is fastest here, and that set-up."""
    trials = [(rate(), rate, choice) for rate, choice in _set_ups(library, config)]
    return max(trials, key=lambda trial: trial[0])[1:]


def _set_ups(library: str, config: Any) -> Iterator[tuple[measuring.Rate, dict[str, Any]]]:
    threads = (1,) if library == SBX else sorted({1, os.cpu_count() or 1})
    # Its docs advise processes only for an environment that is slow to step.
    for processes in (False, True) if ":" in config.env and library != POOLED else (False,):
        model = _model(library, config, processes)
        # Each run carries on with this model, which has then compiled and begun its replay.
        model.learn(getattr(config, "learning_starts", 0) + 2 * config.timesteps_per_iteration)
        for count in threads:
            yield _rate(model, config, count), {"threads": count, "processes": processes}


def _rate(model: Any, config: Any, threads: int) -> measuring.Rate:
    import torch

    def run() -> None:
        torch.set_num_threads(threads)
        model.learn(config.total_timesteps, reset_num_timesteps=False)

    return measuring.timed(run, config.total_timesteps)


def _model(library: str, config: Any, processes: bool) -> Any:
    network: dict[str, Any] = {"net_arch": list(config.hidden_sizes)}
    if isinstance(config, purerl.A2CConfig):
        options = {"n_steps": config.num_steps, "use_rms_prop": False, "normalize_advantage": True}
    elif isinstance(config, purerl.PPOConfig):
        options = {
            "n_steps": config.num_steps,
            "n_epochs": config.num_epochs,
            "batch_size": config.timesteps_per_iteration // config.num_minibatches,
        }
    else:
        options = {
            "buffer_size": config.buffer_size,
            "learning_starts": config.learning_starts,
            "batch_size": config.batch_size,
            "train_freq": config.num_steps,
            "gradient_steps": config.updates_per_iteration,
        }
    if isinstance(config, purerl.QRDQNConfig):
        options["max_grad_norm"] = config.max_grad_norm
        network["n_quantiles"] = config.num_quantiles
    policy = "MlpPolicy"
    if config.image_encoder == "nature":
        policy, network["net_arch"] = "CnnPolicy", []  # Its convolutions end in the layer of 512.
    algorithm = getattr(importlib.import_module(MODULES[library]), config.algorithm.upper())
    return algorithm(
        policy, _environments(library, config, processes), policy_kwargs=network, **options
    )


def _environments(library: str, config: Any, processes: bool) -> Any:
    from stable_baselines3.common import env_util, vec_env

    suite, _, name = config.env.rpartition(":")
    if library == POOLED:
        from benchmarks.peers.envpool_vector import EnvPoolVector

        return EnvPoolVector(name, config.num_envs)
    kind = vec_env.SubprocVecEnv if processes else vec_env.DummyVecEnv
    if suite != "atari":
        return env_util.make_vec_env(name, config.num_envs, vec_env_cls=kind)
    games = env_util.make_atari_env(
        f"ale_py:{name}NoFrameskip-v4", config.num_envs, vec_env_cls=kind
    )
    return vec_env.VecFrameStack(games, 4)
