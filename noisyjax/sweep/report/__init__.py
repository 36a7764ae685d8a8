"""Showing a sweep's results: tables, sentences, plots and the page.

Most functions here take the named table, which has a row for each run. It is `SweepResult.table()`
with three more columns, which captions.py adds:

- `series` names the run's curve: its method, with those of its settings that vary.
- `family` is the same name without gamma.
- `panel` names its data: the noise, with those of the sizes that vary.

A run that failed has NaN as its `test_accuracy`. A run whose `train_size` is 0 trained on trusted
rows alone: it has no noise and no panel, and serves as a yardstick.
"""
