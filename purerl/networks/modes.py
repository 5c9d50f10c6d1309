"""Training and evaluation mode for a user's modules: dropout, batch statistics and sown losses.

Running statistics are kept among the weights, as `params["batch_stats"]`, so that target networks,
checkpoints and saved policies hold them too. Only the weights that a loss is handed are marked for
training mode. All others, such as those that act or give targets, run in evaluation mode.
"""

import dataclasses
import inspect
from typing import Any

import flax.errors
import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from purerl.kernels.random import aside, fast_random
from purerl.types import Key, Metrics, Params, PyTree

STATISTICS, LOSSES = "batch_stats", "losses"
MARK = "training"
# The arguments by which a module asks for its mode, and what each is in training.
_IN_TRAINING = {"train": True, "training": True, "is_training": True}
_IN_TRAINING |= {"deterministic": False, "use_running_average": False}


@jax.tree_util.register_static
@dataclasses.dataclass(eq=False)
class Training:
    """Marks weights for training mode, and gathers what the passes with them report.

    Attributes:
        key: The update's. The nth pass draws the same dropout masks whenever it is repeated.
        reports: Each pass's new statistics and sown losses.
    """

    key: Key | None
    reports: list[PyTree] = dataclasses.field(default_factory=list)

    def marked(self, params: Params) -> Params:
        return {**params, MARK: self}

    def next_key(self) -> Key | None:
        if self.key is None:
            return None
        return fast_random(jax.random.fold_in)(aside(self.key), len(self.reports))

    def statistics(self) -> PyTree:
        """Those after the first pass, which in a loss is over the batch's own observations."""
        return self.reports[0].get(STATISTICS, {})

    def losses(self) -> Metrics:
        """By name: the mean of what each module sowed in a pass, summed over modules and passes."""
        totals: Metrics = {}
        for report in self.reports:
            for name, value in report[LOSSES].items():
                totals[name] = totals.get(name, 0) + value.sum()
        return totals


def apply(
    network: nn.Module, params: Params, key: Key | None, *inputs: PyTree, **options: Any
) -> tuple[PyTree, PyTree]:
    """The outputs, in the mode that `params` are marked for, and any report for that mark."""
    variables = {
        "params": {name: params[name] for name in params if name not in (STATISTICS, MARK)},
        STATISTICS: jax.lax.stop_gradient(params.get(STATISTICS, {})),
    }
    try:
        if MARK not in params:
            return network.apply(variables, *inputs, **options), None
        # Linen lends this stream to a layer that asks for any other.
        rngs = {} if key is None else {"params": key}
        output, changed = network.apply(
            variables, *inputs, **options, rngs=rngs, mutable=[STATISTICS, LOSSES]
        )
    except flax.errors.InvalidRngError as error:
        if MARK not in params:
            raise not_deterministic("draws random numbers") from error
        raise ValueError(
            "network draws random numbers in training, so update needs a key; pass it "
            "parts.at(learner.updates, key)"
        ) from error
    except flax.errors.ModifyScopeVariableError as error:
        raise not_deterministic("changes its state") from error
    return output, {**changed, LOSSES: _by_name(changed.get(LOSSES, {}))}


def call(module: nn.Module, *inputs: PyTree) -> PyTree:
    """Call a user's module from within a network, and tell it the mode if it asks."""
    return module(*inputs, **mode_argument(module, is_training(module)))


def is_training(module: nn.Module) -> bool:
    """Initialising counts, since a module may have weights that only its losses read."""
    return module.is_mutable_collection(LOSSES)


def mode_argument(module: Any, train: bool) -> dict[str, Any]:
    """Each one that its `__call__` takes. One that defaults to a set attribute is left to that."""
    parameters = inspect.signature(module.__call__).parameters
    return {
        name: train == in_training
        for name, in_training in _IN_TRAINING.items()
        if name in parameters
        and not (parameters[name].default is None and isinstance(getattr(module, name, None), bool))
    }


def not_deterministic(what: str) -> ValueError:
    return ValueError(
        f"network {what} when it is not training, and acting must be deterministic; give its "
        "__call__ the argument train, and use Dropout(rate, deterministic=not train) and "
        "BatchNorm(use_running_average=not train)"
    )


def _by_name(sown: PyTree) -> dict[str, Array]:
    totals: Metrics = {}
    for path, values in jax.tree.leaves_with_path(sown, lambda node: isinstance(node, tuple)):
        mean = jnp.mean(jnp.array([jnp.mean(each) for each in jax.tree.leaves(values)]))
        totals[path[-1].key] = totals.get(path[-1].key, 0) + mean
    return totals
