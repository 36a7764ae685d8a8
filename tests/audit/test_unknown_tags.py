"""A tag of -1 is unknown for its row."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from noisyjax import Training, load_dataset, run_audit
from noisyjax.audit.predicting.crossfit import ModelSettings, plan_crossfit
from noisyjax.fitting.options import ExecutionOptions

X = np.random.default_rng(0).choice([-2.0, 2.0], (200, 2)) + np.linspace(-0.3, 0.3, 200)[:, None]
TRUTH = (X > 0).astype(int)
# Most rows that have the first tag leave it unknown, so as a no it would outvote the others.
UNKNOWN = (TRUTH[:, 0] == 1) & (np.arange(200) % 4 > 0)
FRAME = pd.DataFrame(
    {"u": X[:, 0], "v": X[:, 1], "a": np.where(UNKNOWN, -1, TRUTH[:, 0]), "b": TRUTH[:, 1]}
)


@pytest.mark.parametrize("model", ["mlp", LogisticRegression()], ids=["network", "estimator"])
def test_no_model_trains_on_an_unknown_tag(model):
    data = load_dataset(FRAME, label_column="a,b")
    assert data.labels.unknown.tolist() == [[unknown, False] for unknown in UNKNOWN]
    settings = ModelSettings(model, Training(steps=100), folds=2, seed=0)
    crossfit = plan_crossfit(data, np.arange(200), settings)
    members = crossfit.train(ExecutionOptions.checked(None, 60, False))
    assert ((members.values.mean(0) > 0.5) == TRUTH).all()


def test_an_unknown_tag_is_no_error_and_stays_until_a_person_ticks_it(tmp_path):
    decided, kept, mended = np.flatnonzero(UNKNOWN & (TRUTH[:, 1] == 0))[:3]
    given = FRAME.copy()
    given.loc[mended, "b"] = 1
    given.to_csv(tmp_path / "t.csv", index=False)
    result = run_audit(
        tmp_path / "t.csv",
        label_column="a,b",
        probabilities=0.9998 * TRUTH + 0.0001,
        verified=pd.DataFrame(
            {"id": [decided, kept], "label": ["a", "(no tags)"], "sample": "chosen"}
        ),
        corrections="all",
        save_corrected=True,
        out=tmp_path / "out",
    )
    assert result.labels.index[result.labels["flagged"] == 1].tolist() == [mended]
    wanted = FRAME[["a", "b"]].copy()
    wanted.loc[decided, "a"] = 1
    assert pd.read_csv(tmp_path / "out/corrected/t.csv")[["a", "b"]].equals(wanted)
