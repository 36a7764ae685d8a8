"""How the first release named runs and waves. Nothing here may change, or stored work is lost."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

# For each of its methods, how it printed, and the constants that it always had.
_METHODS: dict[str, tuple[str, dict[str, float]]] = {
    "plain": ("Method()", {}),
    "counted_q": ("CountedQ()", {"guarded": False}),
    "known_q": ("KnownQ()", {}),
    "learned_q": ("LearnedQ()", {}),
    "estimated_q": ("EstimatedQ(two_models=False)", {}),
    "two_model_q": ("EstimatedQ(two_models=True)", {}),
    "top_down": ("TopDown()", {}),
    "gce": ("Gce()", {"q": 0.7}),
    "elr": ("Elr()", {"weight": 3.0, "momentum": 0.7}),
}
SETUP_KEYS = (
    *("recipe", "data", "model", "epochs", "steps", "batch_size", "learning_rate", "schedule"),
    *("weight_decay", "precision", "standardise", "crop", "flip", "jitter", "evaluations"),
    *("release", "penalty_kind", "ambiguity"),
)
SPEC_KEYS = (
    *("method", "noise", "noise_level", "seed", "train_size", "clean_size", "clean_use"),
    *("alpha", "gamma", "penalty"),
)


def implied_params(spec: Mapping[str, Any], setup: Mapping[str, Any]) -> dict[str, Any]:
    """The fields that a run's method had then, given the keys above."""
    if spec["method"] == "learned_q":
        shared = {name: setup[name] for name in ("release", "penalty_kind")}
        return {"penalty": spec["penalty"], **shared, "guarded": False}
    if spec["method"] == "top_down":
        return {"alpha": spec["alpha"]}
    return dict(_METHODS.get(spec["method"], ("", {}))[1])


def wave_name(method: str, steps: int, leaves: Iterable[Any]) -> str:
    """The folder of a wave's checkpoints."""
    digest = hashlib.sha256(f"({_METHODS.get(method, ('',))[0]}, {steps})".encode())
    for leaf in leaves:
        digest.update(np.asarray(leaf).tobytes())
    return digest.hexdigest()[:16]
