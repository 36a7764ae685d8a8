"""Results that no training made, for tests of what is said about them."""

import numpy as np

from noisyjax import RunResult, RunSpec, SweepResult


def made_up_run(method, accuracy, *, validation=None, classes=None, ece=0.05, **axes):
    """Returns a run that failed if `accuracy` is None. `classes` has each one's accuracy."""
    defaults = {"noise": "uniform", "noise_level": 0.4, "seed": 0, "train_size": 9, "clean_size": 0}
    spec = RunSpec(method=method, gamma=1.0, **(defaults | axes))
    curve = {"step": np.array([10]), "test_accuracy": np.array([accuracy], float)}
    if validation is not None:
        curve["validation_accuracy"] = np.array([validation])
    fields = {"run_id": repr(spec), "spec": spec, "curve": curve, "ambiguous": {}}
    fields |= {"environment": {"noisyjax": "0"}, "realised_noise": spec.noise_level}
    if accuracy is None:
        return RunResult(status="diverged at step 1", **fields)
    class_accuracy = np.array(classes or [accuracy, accuracy])
    return RunResult(
        status="ok", test_accuracy=accuracy, class_accuracy=class_accuracy, ece=ece, **fields
    )


def made_up_result(runs, added=(), validation=0.0, test_class_rows=None):
    """Returns a sweep of two classes. `added` are further runs, at levels that were added."""
    config = {
        "dataset": "pets",
        "classes": ["cat", "dog"],
        "test_class_rows": test_class_rows,
        "test_labels_are_noisy": False,
        "notes": [],
        "added_runs": [run.run_id for run in added],
        "setup": {"validation": validation, "evaluations": 1},
    }
    return SweepResult((*runs, *added), config, None)
