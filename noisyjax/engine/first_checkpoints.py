"""Going on from a checkpoint that the first release wrote."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from noisyjax.engine.step import Lane, Plan, State
from noisyjax.storage import first_release


def wave_name(plan: Plan, lanes: Sequence[Lane]) -> str:
    """What that release called this wave, from the arrays that its lanes had then."""
    identity = np.eye(plan.shape.classes, dtype=np.float32)

    def arrays(lane: Lane) -> list[Any]:
        q = next(q for q in (lane.prepared, lane.true_q, identity) if q is not None)
        alpha, penalty = lane.floats.get("alpha", 1), lane.floats.get("penalty", 0)
        constants = np.array([alpha, lane.gamma, penalty], np.float32)
        return [lane.seed, lane.rows, lane.labels, lane.trusted, q, constants, lane.jitter]

    leaves = jax.tree.leaves(list(map(arrays, lanes)))
    return first_release.wave_name(plan.method.name, plan.shape.steps, leaves)


def fitted(leaves: list[np.ndarray], state: State) -> list[np.ndarray]:
    """A stored state's leaves, less the identity that a method without a Q carried then."""
    place = len(jax.tree.leaves(state._replace(method=None)))
    spare = len(leaves) - len(jax.tree.leaves(state))
    return leaves[:place] + leaves[place + spare :]
