"""A run's last probabilities for its training and test rows, and the scores that they give."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy

from noisyjax.core import quality
from noisyjax.data.dataset import Dataset
from noisyjax.data.streamed import joined, on_demand, pick
from noisyjax.errors import InputError
from noisyjax.fitting.runs import TrainedRun
from noisyjax.storage import schemas
from noisyjax.storage.archive import read_archive
from noisyjax.sweep.run_result import rounded

_MOST_SCORED_CELLS = 2**24  # Detection is scored on at most so many rows times classes.


class RunPredictions(NamedTuple):
    """The probabilities of the true classes for n rows. Each array leads with those rows."""

    probabilities: np.ndarray  # [n, K]
    ids: np.ndarray
    labels: np.ndarray  # The class numbers that the run was given.
    roles: np.ndarray  # train, validation, trusted or test.


def predict_rows(data: Dataset, trained: TrainedRun, *, every_row: bool) -> RunPredictions:
    """Predicts the test rows, and either every row that the run saw or those that scoring needs.

    `data` is the job's, which has the rows as the network reads them. The untrusted training rows
    come first, in the order of the run's draw.
    """
    draw = trained.draw
    if every_row:
        by_role = {"train": draw.noisy, "validation": draw.validation, "trusted": draw.trusted}
    else:
        # Training rows serve only to score the detection of wrong labels.
        row_limit = _most_scored_rows(len(data.classes)) if draw.has_wrong_labels else 0
        by_role = {"train": draw.noisy.pick(slice(0, row_limit))}
    rows = np.concatenate([part.rows for part in by_role.values()])
    assert data.y_test is not None and data.test_ids is not None

    labels = [part.labels for part in by_role.values()]
    row_counts = [len(part.rows) for part in by_role.values()]
    ids = np.concatenate([data.ids[rows], data.test_ids])
    return RunPredictions(
        probabilities=_probabilities(data, trained, rows),
        ids=ids.astype(str) if ids.dtype == object else ids,  # Objects would need a pickle.
        labels=np.concatenate([*labels, data.y_test]),
        roles=np.repeat([*by_role, "test"], [*row_counts, len(data.y_test)]),
    )


def _probabilities(data: Dataset, trained: TrainedRun, rows: np.ndarray) -> np.ndarray:
    """Returns the probabilities [n, K] of these training rows, and then of the test rows.

    If training kept the logits of its last step, only the rows that have none are predicted.
    """
    assert data.x_test is not None
    # `on_demand` puts off copying a row until the model reads it.
    train_inputs = pick(on_demand(data.x), rows)
    test_inputs = on_demand(data.x_test)
    inputs = joined([train_inputs, test_inputs])
    if trained.logits is None:
        return trained.model.summarise(inputs)  # By default, the summary is the softmax.
    kept_logits = np.concatenate([trained.logits.train[rows], trained.logits.test])
    probabilities = scipy.special.softmax(kept_logits, axis=1)
    missing = np.flatnonzero(np.isnan(kept_logits[:, 0]))  # Rows that training did not predict.
    if len(missing):
        probabilities[missing] = trained.model.summarise(pick(inputs, missing))
    return probabilities


def detection_scores(predictions: RunPredictions, truth: np.ndarray | None) -> dict[str, float]:
    """Returns how well the probabilities find the wrong training labels, if some are wrong.

    A label is the more suspect the lower its probability, and is flagged if another class has a
    higher one. `truth` has the true labels of the untrusted training rows.
    """
    classes = predictions.probabilities.shape[1]
    training_rows = np.sum(predictions.roles == "train")  # They come first.
    count = min(training_rows, _most_scored_rows(classes))
    if truth is None:
        return {}
    labels = predictions.labels[:count]
    is_wrong = labels != truth[:count]
    if not is_wrong.any() or is_wrong.all():
        return {}
    probabilities = predictions.probabilities[:count]
    p_of_label = probabilities[np.arange(count), labels]
    is_flagged = probabilities.argmax(1) != labels
    return {
        "detection_auroc": rounded(quality.auroc(-p_of_label, is_wrong)),
        "detection_f1": rounded(quality.f1(is_flagged, is_wrong)),
    }


def calibration_scores(predictions: RunPredictions, q: np.ndarray | None) -> dict[str, float]:
    """Returns the calibration on the test rows. With `q` [K, K], that of their noisy labels."""
    is_test = predictions.roles == "test"
    probabilities = predictions.probabilities[is_test]
    if q is not None:
        probabilities = probabilities @ q.T  # From true classes to labels, as q is [noisy, true].
    labels = predictions.labels[is_test]
    return {
        "ece": rounded(quality.calibration_error(probabilities, labels)),
        "nll": rounded(quality.negative_log_likelihood(probabilities, labels)),
    }


def predictions_file(folder: Path, run_id: str) -> Path:
    """Returns where a result folder keeps a run's predictions."""
    return folder / "predictions" / f"{run_id}.npz"


def read_predictions(folder: Path | None, run_id: str) -> pd.DataFrame:
    """Returns a run's stored predictions, as `SweepResult.predictions` describes them."""
    if folder is None or not predictions_file(folder, run_id).exists():
        raise InputError("That run's predictions were not kept. Sweep with save_predictions.")
    archive = read_archive(predictions_file(folder, run_id), schemas.RUN_PREDICTIONS)
    arrays = archive["arrays"]
    classes = archive["classes"]
    label_names = np.array(classes)[arrays["labels"]]
    rows = pd.DataFrame({"id": arrays["ids"], "role": arrays["roles"], "label": label_names})
    probabilities = pd.DataFrame(arrays["probabilities"], columns=classes).add_prefix("p_")
    return pd.concat([rows, probabilities], axis=1)


def _most_scored_rows(classes: int) -> int:
    """Returns on how many training rows, at most, the detection of wrong labels is scored."""
    return _MOST_SCORED_CELLS // classes
