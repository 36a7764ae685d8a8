"""The sweep: a grid of runs over noise levels, seeds and methods, and its results."""

from noisyjax.sweep.run import load_results, run_sweep

__all__ = ["load_results", "run_sweep"]
