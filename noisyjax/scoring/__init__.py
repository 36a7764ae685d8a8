"""The audit's statistics: from out-of-sample predictions to a verdict on each label.

Everything here takes arrays and returns arrays. In reading order:

- `evidence.py` defines what goes into a model of label errors, and what comes out.
- `wrong_classes.py`, `wrong_ratings.py`, `wrong_tags.py` and `wrong_numbers.py` are those models.
  `class_share.py` helps the first to guess how many labels are wrong.
  `missing_codes.py` finds codes such as -999 for the last.
  `consensus.py` takes their place where several annotators have voted on each row.
- `learning/` revises the evidence in the light of the rows that a person has checked.
- `verdict.py` turns the evidence into `p_wrong` and flags, with the help of `calibration.py`.
- `sequential.py`, `sampling.py` and `sure.py` work out what checked rows prove of the others.
- `queue.py` picks the rows to check next.

Shapes are written with N rows, K classes or tags, and E members of the ensemble.
"""
