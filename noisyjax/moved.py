"""The modules in which the first release defined its public names, which still import."""

import importlib
import sys

_MOVED = {
    "grid": "sweep.grid",
    "results": "sweep.results",
    "auditing": "audit",
    "auditing.result": "audit.result",
    "core.training": "engine.training",
    "data.load": "load",
}


def keep_old_paths() -> None:
    """Registers each old path as another name of the module's new one."""
    for old, new in _MOVED.items():
        module = sys.modules[f"noisyjax.{old}"] = importlib.import_module(f"noisyjax.{new}")
        parent, _, name = f"noisyjax.{old}".rpartition(".")
        setattr(sys.modules[parent], name, module)
