"""The audit of a data set's labels. `audit.py` has `run_audit`, which reads from top to bottom:

- Load: `admission.py`, with `votes.py` and `duplicates.py`.
- Predict out of sample, score, and decide: `steps.py`. `predicting/` trains the models.
- Write: `findings.py` and `cautions.py` make the result, and `export/` the files.
"""
