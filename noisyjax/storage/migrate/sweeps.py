"""Earlier versions of a sweep's `config.json`, and of the file that each of its runs has."""

from noisyjax.errors import InputError
from noisyjax.storage.migrate.steps import Content, Step, add_optimizer, unchanged

# These methods had a field `guarded`, which chose between their first and second revisions.
_ONCE_GUARDED = ("counted_q", "learned_q")


def _config_to_version_2(config: Content) -> Content:
    """Lets the folder hold several grids. Version 1 had one."""
    return add_optimizer(config) | {"grids": [config["grid"]], "superseded": []}


def _config_to_version_4(config: Content) -> Content:
    """Adds the settings that are new in version 4, and removes two that are gone.

    Gone are the methods' field `guarded`, and the mode `first_release` that set it.
    """
    for grid in (config["grid"], *config["grids"]):
        grid["imbalance"] = [1.0]
        _remove_guarded(grid)
    config["setup"]["augment"] = None
    config["own_methods"] = {}
    config.pop("first_release", None)
    return config


def _config_to_version_6(config: Content) -> Content:
    """Takes every run to be one that a grid asked for."""
    config.pop("chance_accuracy", None)  # Only version 5 had it.
    return config | {"added_runs": [], "lasting_notes": []}


def _config_to_version_7(config: Content) -> Content:
    """Records that the test rows of each class were not counted."""
    return config | {"test_class_rows": None}


def _remove_guarded(grid: Content) -> None:
    """Removes the field from the grid's swept values, and from the methods that set it."""
    params = grid.get("params", {})
    # The field appears as `guarded`, or after a method's name, as in `learned_q.guarded`.
    grid["params"] = {
        name: values for name, values in params.items() if not name.endswith("guarded")
    }
    for method in grid["methods"]:
        has_own_params = isinstance(method, dict)  # Otherwise it is just the method's name.
        if has_own_params and method["method"] in _ONCE_GUARDED:
            method["params"].pop("guarded", None)


def _run_to_version_2(run: Content) -> Content:
    """Writes out what version 1 left to the code, or to the `setup` of the run's folder."""
    spec = run["spec"]
    setup = run["setup"]
    params_by_method: dict[str, Content] = {
        "counted_q": {"guarded": False},
        "learned_q": {
            "penalty": spec["penalty"],
            "release": setup["release"],
            "penalty_kind": setup["penalty_kind"],
            "guarded": False,
        },
        "top_down": {"alpha": spec["alpha"]},
        "gce": {"q": 0.7},
        "elr": {"weight": 3.0, "momentum": 0.7},
    }
    spec["learning_rate"] = setup["learning_rate"]
    spec["weight_decay"] = setup["weight_decay"]
    spec["params"] = list(params_by_method.get(spec["method"], {}).items())
    spec["oracle"] = spec["method"] == "known_q"
    return run


def _run_to_version_3(run: Content) -> Content:
    """Replaces the field `guarded` by the revision of the method that it stood for."""
    spec = run["spec"]
    if spec["method"] in _ONCE_GUARDED:
        params = dict(spec["params"])
        was_guarded = params.pop("guarded")
        spec["revision"] = 2 if was_guarded else 1
        spec["params"] = list(params.items())
    return run


CONFIG_STEPS: list[Step] = [
    _config_to_version_2,
    unchanged,
    _config_to_version_4,
    unchanged,
    _config_to_version_6,
    _config_to_version_7,
]
# Version 4 adds scores, which stay unknown for an earlier run.
RUN_STEPS: list[Step] = [_run_to_version_2, _run_to_version_3, unchanged]


def refuse_runs_on_scaled_ids(setup: Content, module_hash: str) -> None:
    """Refuses a folder in which release 0.3.0 or earlier trained this module, which looks up ids.

    Those releases scaled the ids like any other inputs. They stored the module's hash alone as the
    setup's model, whereas today's adds " on whole ids" to it.
    """
    if setup["model"] == module_hash:
        raise InputError(
            "The folder's runs are from a release that scaled this module's inputs, which it looks "
            "up as ids. They cannot stand beside runs on whole ids. Choose a new folder."
        )
