"""Thin mains, for Bazel and for `python -m experiments.sweep`. The commands are in noisyjax/cli."""

import pkgutil

# A user's own folder called experiments must stay importable, even if it has no __init__.py.
__path__ = pkgutil.extend_path(__path__, __name__)
