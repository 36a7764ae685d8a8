"""The `model` that a method's objective calls."""

import collections
from typing import Any

import jax
from jax import Array

from noisyjax.models.last_layer import apply_with_features
from noisyjax.models.network import Ensemble, Network, Variables


class Passes:
    """A `TrainingModel`. It keeps what the passes leave behind, for the step to collect."""

    def __init__(self, network: Network, variables: Variables, params: Any, key: Array) -> None:
        self.params, self.weights, self._key, self._passes = params, variables.params, key, 0
        self._several = isinstance(network, Ensemble)
        self._network = network.member if isinstance(network, Ensemble) else network
        self._members = [*map(Variables, *variables)] if self._several else [variables]
        self._seen: dict[int, list[tuple[Array, Array]]] = collections.defaultdict(list)

    def __call__(
        self, x: Array, network: int = 0, train: bool = True, weights: Any = None
    ) -> Array:
        return self._pass(type(self._network).apply, x, network, train, weights)[0]

    def with_features(
        self, x: Array, network: int = 0, train: bool = True, weights: Any = None
    ) -> tuple[Array, Array]:
        logits, features = self._pass(apply_with_features, x, network, train, weights)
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

    def _pass(self, apply: Any, x: Array, place: int, train: bool, weights: Any) -> list[Array]:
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
        logits, buffers, *features = apply(self._network, own, x, key)
        if train and weights is None:  # Other passes may lie within a derivative, so leave nothing.
            self._members[place] = own._replace(buffers=buffers)
            self._seen[place].append((x, logits))
        return [logits, *features]
