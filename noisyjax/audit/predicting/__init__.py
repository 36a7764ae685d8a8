"""Predictions for every row from models that did not train on it.

`plan.py` settles where they come from. `crossfit.py` trains the networks and the `estimators.py`,
which `fold_fits.py` fits. `leaks.py` finds columns that give the label away, and `probabilities.py`
reads the user's own predictions.
"""
