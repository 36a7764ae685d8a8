"""Polars and Arrow frames, wherever pandas' will do."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from noisyjax import run_audit
from noisyjax.sklearn import RobustClassifier
from tests.synthetic import TAGS, make_tags

TRUTH = np.arange(300) % 3
CELLS = {"colour": np.array(["red", "tan", "sky"])[TRUTH].tolist(), "size": np.arange(300.0) % 7}
LABELS = np.where(np.arange(300) < 15, (TRUTH + 1) % 3, TRUTH)
PIPELINE = make_pipeline(
    make_column_transformer((OneHotEncoder(), ["colour"])), LogisticRegression()
)


@pytest.mark.parametrize("build", [pl.DataFrame, pl.LazyFrame, pa.table])
def test_a_pipeline_finds_its_columns_by_name(build):
    ours, theirs = (
        run_audit(frame(CELLS | {"label": LABELS}), model=PIPELINE, progress=False)
        for frame in (build, pd.DataFrame)
    )
    pd.testing.assert_frame_equal(ours.labels, theirs.labels)
    assert ours.corrected("all")["label"].tolist() == TRUTH.tolist()


@pytest.mark.parametrize(("frame", "series"), [(pl.DataFrame, pl.Series), (pa.table, pa.array)])
def test_the_robust_classifier_takes_them(frame, series):
    model = RobustClassifier(PIPELINE).fit(frame(CELLS), series(LABELS))
    assert model.p_wrong_[:15].min() > model.p_wrong_[15:].max()
    assert (model.predict(frame(CELLS)) == TRUTH).all()


def test_a_column_of_lists_holds_tags():
    x, truth, given = make_tags()
    frame = pl.DataFrame({"x": x[:, 0], "topics": [TAGS[row].tolist() for row in given]})
    result = run_audit(frame, "topics", probabilities=0.998 * truth + 0.001)
    mended = [[*tags] for tags in result.corrected("all")["label"]]
    assert mended == [TAGS[row].tolist() for row in truth]
