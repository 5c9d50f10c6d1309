"""What other libraries call purerl's settings, where the spelling alone would mislead."""

from collections.abc import Collection

from purerl import fields

# The first of each that the algorithm has.
_OURS = {
    "batch_size": ("num_minibatches",),
    "clip_eps": ("clip_range",),
    "clip_range_vf": ("value_clip_range",),
    "exploration_final_eps": ("epsilon_end",),
    "exploration_fraction": ("epsilon_decay_timesteps",),
    "exploration_initial_eps": ("epsilon_start",),
    "gradient_steps": ("updates_per_iteration",),
    "n_steps": ("n_step", "num_steps"),
    "net_arch": ("hidden_sizes",),
    "normalize": ("normalize_observations",),
    "policy_kwargs": ("hidden_sizes",),
    "polyak": ("tau",),
    "target_update_interval": ("target_period_updates",),
    "train_freq": ("num_steps",),
}


def unknown_setting(kind: str, name: str, known: Collection[str]) -> str:
    """The message for a field or a flag that does not exist."""
    by_field = {_as_field(each): each for each in known}
    for ours in _OURS.get(_as_field(name), ()):
        if ours in by_field:
            return (
                f"unknown {kind} {name!r}; the nearest here is {by_field[ours]!r}, and "
                "docs/migrating.md says how to convert the value"
            )
    return fields.unknown(kind, name, known)


def _as_field(name: str) -> str:
    return name.removeprefix("--").replace("-", "_")
