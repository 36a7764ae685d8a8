"""The `model` that a method's objective calls. Each call is one forward pass of a network."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from noisyjax.core.inputs import random_jitter
from noisyjax.methods.base import Blend
from noisyjax.models.after_embedding import AfterEmbedding
from noisyjax.models.last_layer import apply_with_features
from noisyjax.models.network import Ensemble, Network, Variables, member_of, variables_of_members

_JITTER_STREAM = 2**31  # Far from the numbers of the passes, which are folded into the same key.


class _TrainingPass(NamedTuple):
    x: Array | None  # None if the rows were blended, so that the logits are not those of `x`.
    logits: Array


class Passes:
    """The `TrainingModel` of one step.

    It gives each training pass its own key, and carries the batch statistics from pass to pass.
    It lives only while one step is traced, so the step stays a pure function.
    """

    def __init__(
        self,
        network: Network,
        variables: Variables,
        method_params: Any,
        key: Array,
        *,
        takes_ids: bool = False,
        jitter: Array | float | None = None,
    ) -> None:
        """`jitter` is used only if the network `takes_ids`. Other inputs come already jittered."""
        # To a method, `params` are its own parameters, and the network's are called `weights`.
        self.params = method_params
        self.weights = variables.params

        self._key = key
        self._takes_ids = takes_ids
        self._jitter = jitter
        self._is_ensemble = isinstance(network, Ensemble)
        self._member = member_of(network)
        # These two lists have an entry for each network.
        self._variables = variables_of_members(network, variables)
        self._history: list[list[_TrainingPass]] = [[] for _ in self._variables]
        self._keys_used = 0

    def __call__(
        self,
        x: Array,
        network: int = 0,
        train: bool = True,
        weights: Any = None,
        blend: Blend | None = None,
    ) -> Array:
        logits, _ = self._forward(
            x, network=network, train=train, weights=weights, blend=blend, with_features=False
        )
        return logits

    def with_features(
        self,
        x: Array,
        network: int = 0,
        train: bool = True,
        weights: Any = None,
        blend: Blend | None = None,
    ) -> tuple[Array, Array]:
        return self._forward(
            x, network=network, train=train, weights=weights, blend=blend, with_features=True
        )

    def logits_of(self, x: Array, network: int) -> Array:
        """Returns the logits of a training pass on `x`. It reuses a pass that the method made."""
        for earlier in self._history[network]:
            if earlier.x is x:
                return earlier.logits
        return self(x, network)

    def buffers(self, x: Array) -> Any:
        """Returns the batch statistics. A network that has had no training pass gets one on `x`."""
        for network, variables in enumerate(self._variables):
            has_statistics = bool(jax.tree.leaves(variables.buffers))
            if has_statistics and not self._history[network]:
                self(x, network)  # This pass updates the network's statistics.
        if self._is_ensemble:
            return tuple(variables.buffers for variables in self._variables)
        return self._variables[0].buffers

    def _forward(
        self,
        x: Array,
        *,
        network: int,
        train: bool,
        weights: Any,
        blend: Blend | None,
        with_features: bool,
    ) -> tuple[Array, Any]:
        """Makes one pass. Returns the logits, and the features or None."""
        variables = self._variables_for(network, weights)
        key = self._next_key() if train else None

        member = self._member
        if self._takes_ids:  # Ids cannot be blended or jittered, so their embeddings are instead.
            member = self._changed_after_embedding(blend, key)
        elif blend is not None:
            x = blend(x)

        if with_features:
            logits, buffers, features = apply_with_features(member, variables, x, key)
        else:
            logits, buffers = member.apply(variables, x, key)
            features = None

        # A pass with other weights may lie inside a `jax.grad`, whose tracers must not be kept.
        if train and weights is None:
            self._variables[network] = variables._replace(buffers=buffers)
            unblended_x = x if blend is None else None
            self._history[network].append(_TrainingPass(unblended_x, logits))
        return logits, features

    def _variables_for(self, network: int, weights: Any) -> Variables:
        """Returns a network's variables, with the method's `weights` if it gave any."""
        if network not in range(len(self._variables)):
            raise IndexError(f"there is no network {network}. Set the class attribute networks.")
        variables = self._variables[network]
        if weights is None:
            return variables
        expected_structure: Any = jax.tree.structure(variables.params)
        if jax.tree.structure(weights) != expected_structure:
            example = "model.weights[network]" if self._is_ensemble else "model.weights"
            raise TypeError(f"weights must be a tree like {example}.")
        return variables._replace(params=weights)

    def _next_key(self) -> Array:
        """Returns the step's key for the first training pass, and a new one for each later pass."""
        number = self._keys_used
        self._keys_used += 1
        return self._key if number == 0 else jax.random.fold_in(self._key, number)

    def _changed_after_embedding(self, blend: Blend | None, key: Array | None) -> Network:
        """Returns the network with the jitter and the blend applied after its embedding of ids."""
        # Only a training pass has a key, and only such a pass is jittered.
        jitter = None if key is None else self._jitter
        if blend is None and jitter is None:
            return self._member

        def change(embedded: Array) -> Array:
            if jitter is not None:
                assert key is not None
                # The jitter is meant for inputs of variance 1, so it is scaled to the embeddings.
                scale = jnp.sqrt(embedded.var(0).mean() + 1e-12)
                jitter_key = jax.random.fold_in(key, _JITTER_STREAM)
                embedded = random_jitter(jitter_key, embedded, jitter * scale)
            return embedded if blend is None else blend(embedded)

        return AfterEmbedding(self._member, change)
