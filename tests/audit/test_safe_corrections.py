"""The default copy changes only labels of which the audit is sure."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from noisyjax import run_audit
from noisyjax.audit.scoring.evidence import Share
from noisyjax.audit.scoring.wrong_classes import Pool, score_classes
from tests.synthetic import make_blobs, save_photo

X, TRUTH = make_blobs(600)
Y = np.where(np.arange(600) % 10 == 0, (TRUTH + 1 + np.arange(600) // 10 % 2) % 3, TRUTH)


def audit(x, y, **options):
    return run_audit(x, y, model=LogisticRegression(), progress=False, **options)


def test_plain_errors_are_repaired_and_the_rest_are_counted():
    result = audit(X, Y)
    changed = result.corrected()["label"].to_numpy() != Y
    assert (result.corrected()["label"] == TRUTH)[changed].all() and changed.sum() > 30
    assert result.summary["left_for_review"] == result.summary["flagged"] - changed.sum()
    assert len(result.changes()) == changed.sum() < len(result.changes("all"))


@pytest.mark.parametrize("classes", [2, 6])
def test_an_uncertain_outcome_keeps_every_label_and_every_gap(classes):
    random = np.random.default_rng(0)
    x = random.normal(size=(1500, 3))
    y = pd.qcut(x[:, 0] + random.normal(0, 0.6, 1500), classes, labels=False).astype(float)
    y[:30] = np.nan
    result = audit(x, y)
    assert result.changes().empty and result.corrected()["label"].isna().sum() == 30


def test_a_missing_label_is_filled_in_only_where_the_class_is_sure():
    x, y = X.copy(), Y.astype(float)
    x[1], y[[1, 2]] = [3, 3, 0, 0, 0, 0, 0, 0], np.nan  # Midway between two classes.
    labels = audit(x, y).corrected()["label"]
    assert pd.isna(labels[1]) and labels[2] == TRUTH[2]


@pytest.mark.parametrize(
    "classes",
    [
        pd.array([False, True], "boolean"),
        np.array([False, True]),
        np.array(["1.1", "1.10"]),
        np.array([0.5, 1.0]),
        pd.Categorical(["low", "high"], ["low", "high", "unused"], ordered=True),
    ],
    ids=["boolean", "bool", "text", "float", "ordered"],
)
def test_labels_come_back_in_the_type_that_they_came_in(classes):
    truth = np.arange(200) % 2
    frame = pd.DataFrame({"label": classes.take(truth ^ (np.arange(200) % 19 == 0))})
    p = pd.DataFrame(np.eye(2)[truth] * 0.9 + 0.05, columns=[*map(str, classes[:2])])
    corrected = run_audit(frame, probabilities=p).corrected()["label"]
    pd.testing.assert_series_equal(corrected, pd.Series(classes.take(truth), name="label"))


def test_a_corrected_folder_keeps_its_sub_folders(tmp_path):
    ids = sorted(
        f"{name}/{2020 + n % 2}/{name}{n}.png" for name in ("cat", "dog") for n in range(4)
    )
    for seed, id_ in enumerate(ids):
        save_photo(tmp_path / "in" / id_, 0, seed)
    verified = pd.DataFrame({"id": ["cat/2021/cat1.png"], "label": "dog", "sample": "chosen"})
    options = {"probabilities": np.full((8, 2), 0.5), "corrected_folder": tmp_path / "new"}
    run_audit(tmp_path / "in", verified=verified, progress=False, **options)
    found = {x.relative_to(tmp_path / "new").as_posix() for x in tmp_path.glob("new/**/*.png")}
    assert found == {*ids, "dog/2021/cat1.png"} - {"cat/2021/cat1.png"}


def test_each_class_gets_a_folder_of_its_own_that_windows_allows(tmp_path):
    folders = {"a/b": "a%2Fb", "a%2Fb": "a%252Fb", "CON": "%43ON", "x:y?": "x%3Ay%3F"}
    folders |= {"nul.txt": "%6Eul.txt", "etc..": "etc.%2E", "50%": "50%", "cone": "cone"}
    for seed in range(8):
        save_photo(tmp_path / f"{seed}.png", 0, seed)
    frame = pd.DataFrame({"path": [tmp_path / f"{n}.png" for n in range(8)], "label": [*folders]})
    options = {"probabilities": np.full((8, 8), 1 / 8), "corrected_folder": tmp_path / "new"}
    run_audit(frame, progress=False, **options)
    found = sorted(tmp_path.glob("new/*/*.png"), key=lambda path: path.name)
    assert [path.parent.name for path in found] == [*folders.values()]


def test_a_class_that_the_pool_never_predicts_is_not_surely_wrong():
    """It may be a rare class that the features do not show, and not a class of slips."""
    labels, top = (
        np.repeat([0, 1, 1, 2], [100, 100, 5, 5]),
        np.repeat([0, 1, 0, 0], [100, 100, 5, 5]),
    )
    q = 0.94 * np.eye(3) + 0.02
    pool = Pool(np.float32(20 * np.eye(3)[top]), q, Share(0.03, 0.05, 0.07), True, 1.0, None)
    p_rival = score_classes(pool, labels, np.arange(3)).p_rival
    assert p_rival[200:].tolist() == pytest.approx([1] * 5 + [0] * 5)
