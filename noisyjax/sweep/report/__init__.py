"""Showing a sweep's results: tables, sentences, plots and the page.

Most functions here take the named table, which has a row for each run. It is `SweepResult.table()`
with these further columns:

- `series` names the run's curve: its method, with those of its settings that vary.
- `setting` has just those settings, and `family` is the series without gamma.
- `panel` names its data: the noise, with those of the sizes that vary.
- `headline_accuracy` is the accuracy that the report leads with: under an imbalance the balanced
  one, and otherwise `test_accuracy`.
- `is_added_level` is true if no grid asked for the run, which was added where its curve broke.

The compared table has the rows on which methods are compared, which selection.py picks.

A run that failed has NaN as its `test_accuracy`. A run whose `train_size` is 0 trained on trusted
rows alone: it has no noise and no panel, and serves as a yardstick.
"""
