"""Learning from checked rows: a small model that corrects the evidence, with no network trained.

The members have only seen labels that may be wrong, so they have learned every regular error as
the truth. Checked rows have true labels, and can teach what those cannot.

- `teaching.py` fits such a model, and tests it on checked rows that it has not seen.
- `true_answers.py` is the model for classes and tags, and `errors.py` the one for other labels.
- `regression.py` is the logistic regression under both.
"""
