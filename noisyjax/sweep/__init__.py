"""The sweep: a grid of runs over noise levels, seeds and methods, and its results.

Begin with `run_sweep` in sweep.py. `planning/` lists the runs and draws their labels, execution.py
trains and scores them, and `report/` shows the results.
"""
