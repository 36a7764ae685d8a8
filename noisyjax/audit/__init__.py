"""The audit of a data set's labels. `audit.py` has `run_audit`, which reads from top to bottom:

- Load: `admission.py`, with `votes.py` and `duplicates.py`.
- Predict out of sample, score, and decide: `steps.py`. `predicting/` trains the models.
- Learn from checked rows, and pick the next: `reviewing.py`, with `learning.py` and `progress.py`.
- Write: `findings.py` and `cautions.py` make the result, and `export/` the files.

`serving/` has `run_review`, which repeats the last two parts as a person checks rows.
"""
