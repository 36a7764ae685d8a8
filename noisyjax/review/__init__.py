"""The review: a person checks rows of an audit, in its page or in a table.

A row that someone has checked is *verified*, and what they said of it is a *decision*. To follow
a decision through the package, read these in order:

- `page_data.py`, `cards.py` and `web/`: the page on which decisions are made.
- `handout.py`: the same rows as a table, for a spreadsheet or a script.
- `verified_files.py`: reading an export, or any other table of verified rows.
- `row_matching.py`: finding their rows in the data, by `fingerprints.py` and `label_summary.py`.
- `verified.py`: the decisions as values, and how several rounds of them add up.
- `verified_store.py`: keeping them in the audit's folder.
- `random_sample.py`: which of them count as a random sample.
- `row_features.py`: the summary of the inputs by which the model learns from them.
"""
