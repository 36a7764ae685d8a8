"""The `model` that a method's objective calls."""

import collections
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from noisyjax.core.inputs import random_jitter
from noisyjax.methods.base import Blend
from noisyjax.models.after_embedding import AfterEmbedding
from noisyjax.models.last_layer import apply_with_features
from noisyjax.models.network import Ensemble, Network, Variables

_JITTER_STREAM = 2**31  # Apart from the numbers of the passes, which are folded into the same key.


class Passes:
    """A `TrainingModel`. It keeps what the passes leave behind, for the step to collect."""

    def __init__(
        self,
        network: Network,
        variables: Variables,
        params: Any,
        key: Array,
        takes_ids: bool = False,
        jitter: Array | float | None = None,
    ) -> None:
        """A network that `takes_ids` gets the `jitter` here. Another's batch has it already."""
        self._takes_ids = takes_ids
        self._jitter = jitter
        self.params, self.weights, self._key, self._passes = params, variables.params, key, 0
        self._several = isinstance(network, Ensemble)
        self._network = network.member if isinstance(network, Ensemble) else network
        self._members = [*map(Variables, *variables)] if self._several else [variables]
        self._seen: dict[int, list[tuple[Array | None, Array]]] = collections.defaultdict(list)

    def __call__(
        self,
        x: Array,
        network: int = 0,
        train: bool = True,
        weights: Any = None,
        blend: Blend | None = None,
    ) -> Array:
        return self._pass(_apply, x, network, train, weights, blend)[0]

    def with_features(
        self,
        x: Array,
        network: int = 0,
        train: bool = True,
        weights: Any = None,
        blend: Blend | None = None,
    ) -> tuple[Array, Array]:
        logits, features = self._pass(apply_with_features, x, network, train, weights, blend)
        return logits, features

    def logits_of(self, x: Array, network: int) -> Array:
        """Those of a training pass on this very array, which the method has often made already."""
        made = [logits for given, logits in self._seen[network] if given is x]
        return made[0] if made else self(x, network)

    def buffers(self, x: Array) -> Any:
        """The batch statistics after all passes. A network that has had none gets one, on `x`."""
        for place, member in enumerate(self._members):
            if jax.tree.leaves(member.buffers) and not self._seen[place]:
                self(x, place)
        each = tuple(member.buffers for member in self._members)
        return each if self._several else each[0]

    def _pass(
        self, apply: Any, x: Array, place: int, train: bool, weights: Any, blend: Blend | None
    ) -> list[Array]:
        if place not in range(len(self._members)):
            raise IndexError(f"there is no network {place}. Set the class attribute networks.")
        own, key = self._members[place], None
        if weights is not None:
            if len({*map(jax.tree.structure, (weights, own.params))}) > 1:
                like = "model.weights[network]" if self._several else "model.weights"
                raise TypeError(f"weights must be a tree like {like}.")
            own = own._replace(params=weights)
        if train:
            key = jax.random.fold_in(self._key, self._passes) if self._passes else self._key
            self._passes += 1
        network = self._network
        if self._takes_ids:
            network = self._after_embedding(blend, key)
        elif blend is not None:
            x = blend(x)
        logits, buffers, *features = apply(network, own, x, key)
        if train and weights is None:  # Other passes may lie within a derivative, so leave nothing.
            self._members[place] = own._replace(buffers=buffers)
            self._seen[place].append((x if blend is None else None, logits))
        return [logits, *features]

    def _after_embedding(self, blend: Blend | None, key: Array | None) -> Network:
        """The network of one pass on ids. Only a training pass, which has a key, is jittered."""
        jitter = self._jitter
        if blend is None and (jitter is None or key is None):
            return self._network

        def change(rows: Array) -> Array:
            if jitter is not None and key is not None:
                scale = jnp.sqrt(rows.var(0).mean() + 1e-12)  # As if they were standardised.
                rows = random_jitter(jax.random.fold_in(key, _JITTER_STREAM), rows, jitter * scale)
            return rows if blend is None else blend(rows)

        return AfterEmbedding(self._network, change)


def _apply(network: Network, variables: Variables, x: Array, key: Array | None) -> Any:
    return network.apply(variables, x, key)
