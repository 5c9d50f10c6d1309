"""The devices that share one data-parallel run. With no axis name, every method is a no-op."""

import dataclasses
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array

Tree = TypeVar("Tree")


@dataclasses.dataclass(frozen=True)
class Replicas:
    axis_name: str | None = None

    def sum(self, tree: Tree) -> Tree:
        return tree if self.axis_name is None else jax.lax.psum(tree, self.axis_name)

    def average(self, tree: Tree, count: Array) -> Tree:
        """Combine means over `count` samples each into the mean over all the samples."""
        if self.axis_name is None:
            return tree
        weight = count / jnp.maximum(self.sum(count), 1)
        return self.sum(jax.tree.map(lambda mean: weight * mean, tree))

    def own_key(self, key: Array) -> Array:
        """A key that differs between replicas, from one that they share."""
        if self.axis_name is None:
            return key
        return jax.random.fold_in(key, jax.lax.axis_index(self.axis_name))

    def share(self, name: str, total: int) -> int:
        """This replica's part of a total."""
        count = 1 if self.axis_name is None else jax.lax.axis_size(self.axis_name)
        if total % count:
            raise ValueError(
                f"{name} is {total}, which does not divide over {count} data-parallel devices; "
                f"make it a multiple of {count}"
            )
        return total // count
