"""What a user of cleanlab runs on a table: `python cleanlab_script.py table.csv issues.csv`."""

import sys

import cleanlab
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import cross_val_predict


def main(table: str, out: str) -> None:
    """Writes each row's flag and suspicion, from five folds of boosted trees."""
    frame = pd.read_csv(table)
    y = pd.factorize(frame.pop("label"))[0]
    x = frame.astype(dict.fromkeys(frame.select_dtypes(exclude="number"), "category"))
    trees = HistGradientBoostingClassifier(random_state=0)
    p = cross_val_predict(trees, x, y, cv=5, method="predict_proba")
    flagged = cleanlab.filter.find_label_issues(y, p, n_jobs=1)
    suspicion = 1 - cleanlab.rank.get_label_quality_scores(y, p)
    pd.DataFrame({"id": x.index, "flagged": flagged, "p_wrong": suspicion}).to_csv(out, index=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
