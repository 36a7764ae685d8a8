"""The result of one run of a sweep, and the scores that follow from its learning curve."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from noisyjax.fitting.trained import TrainedModel
from noisyjax.sweep.grid import GIVEN_NOISE, RunSpec, recorded_noise

DIGITS = 7  # Scores are rounded to what a float32 holds.
MIN_EVALUATIONS_FOR_LAST_TEN = 20  # With so many, the last ten lie in the second half of the run.

_IDENTITY_DIAGONAL = 0.95  # A Q whose diagonal has at least this mean counts as the identity.
_LOSS_RISE = 1.2  # A validation loss has risen if it ends above this many times its lowest value.

# For `memorising_from`. They are about 1 and 2.5 standard errors of `accuracy_on_wrong_labels`.
_NEAR_LOWEST = 0.02
_MEMORISED_RISE = 0.05


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class RunResult:
    """One finished run. Shares are fractions, and what is unknown or does not apply is None.

    K is the number of classes.

    Attributes:
        run_id: The hash under which the run and its model are stored.
        spec: Its place in the grid.
        status: `ok`, or what failed.
        test_accuracy: The accuracy on the test rows after the last step.
        class_accuracy: [K], the test accuracy of each class. It is NaN for one with no test row.
        class_rows: [K], the untrusted training rows of each true class, or else of each label.
        detection_auroc: How well the last probabilities rank the wrong training labels above the
            right ones. It is None unless some are known to be wrong.
        detection_f1: The F1 of flagging each training label that is not the predicted class.
        ece: The expected calibration error on the test rows, in 15 bins.
        nll: The negative log likelihood of the test labels, in nats.
        metrics: The last value of each of the method's own metrics, which are in the curve too.
        realised_noise: The share of untrusted labels that are wrong.
        q_error: sum |q - realised_q| / K.
        q_error_before_refit: The error of the Q that training ended with, if `q` was refitted.
        q: [K, K], the method's final q[noisy, true].
        realised_q: [K, K], counted from the untrusted rows' true labels.
        curve: Arrays over the evaluations: `step`, `train_loss`, `test_accuracy` and, with up
            to 100 classes, `q` and `confusion` (c[predicted, test label]). Where true labels are
            known, it has the training `accuracy_on_right_labels` and `accuracy_on_wrong_labels`,
            and with a validation split, `validation_accuracy` and, with up to 100 classes,
            `validation_loss`.
        ambiguous: Arrays over the rows that the ambiguity filter found: `row`, `id`, `label`,
            and [rows, 2] `classes` and `probabilities`. Empty without the filter.
        environment: The versions, the device and the wave width that trained it.
        model: The trained model, if the sweep had `keep_models`.
        state: The method's last state, if the sweep had `keep_models` and has just trained the run.
    """

    run_id: str
    spec: RunSpec
    status: str
    test_accuracy: float | None = None
    class_accuracy: np.ndarray | None = None
    class_rows: np.ndarray | None = None
    detection_auroc: float | None = None
    detection_f1: float | None = None
    ece: float | None = None
    nll: float | None = None
    metrics: dict[str, float | None] = dataclasses.field(default_factory=dict)
    realised_noise: float | None = None
    q_error: float | None = None
    q_error_before_refit: float | None = None
    q: np.ndarray | None = None
    realised_q: np.ndarray | None = None
    curve: dict[str, np.ndarray]
    ambiguous: dict[str, np.ndarray]
    environment: dict[str, Any]
    model: TrainedModel | None = None
    state: Any = None

    def __repr__(self) -> str:
        if self.test_accuracy is None:
            outcome = self.status
        else:
            outcome = f"test accuracy {self.test_accuracy:.2%}"
        spec = self.spec
        if self.noise == GIVEN_NOISE:
            labels = "labels as given"
        else:
            labels = f"{spec.noise} noise at {spec.noise_level:g}"
        return f"RunResult({spec.method}, {labels}, seed {spec.seed}: {outcome})"

    def _repr_html_(self) -> str:
        """Returns the run's settings and scores as a table, for a notebook."""
        spec = self.spec
        entries = [
            ("method", spec.method),
            *spec.params,
            ("noise", self.noise),
            ("noise_level", spec.noise_level),
            ("seed", spec.seed),
            ("train_size", spec.train_size),
            ("clean_size", spec.clean_size),
            ("learning_rate", spec.learning_rate),
            ("status", self.status),
            ("test_accuracy", self.test_accuracy),
            ("realised_noise", self.realised_noise),
            ("q_error", self.q_error),
            *self.metrics.items(),
            ("warning", self.warning),
            ("run_id", self.run_id),
        ]
        known = [(name, value) for name, value in entries if value is not None]
        table = pd.DataFrame(known, dtype=object)
        return table.to_html(header=False, index=False, escape=True, float_format="{:.4g}".format)

    @property
    def noise(self) -> str:
        """The spec's kind of noise, or `given` if the labels came noisy and the run added none."""
        return recorded_noise(self.spec, labels_are_all_true=self.realised_noise == 0)

    @property
    def balanced_accuracy(self) -> float | None:
        """The mean over the classes of their test accuracy."""
        if self.class_accuracy is None:
            return None
        return rounded(np.nanmean(self.class_accuracy))

    @property
    def best_accuracy(self) -> float | None:
        """The highest point of the curve. Test labels choose it, so no user could have kept it."""
        if self.status != "ok":
            return None
        return rounded(self.curve["test_accuracy"].max())

    @property
    def selected_accuracy(self) -> float | None:
        """The test accuracy at the first point of the best validation accuracy."""
        validation = self.curve.get("validation_accuracy")
        if self.status != "ok" or validation is None or np.isnan(validation).all():
            return None
        best_point = np.nanargmax(validation)
        return rounded(self.curve["test_accuracy"][best_point])

    @property
    def validation_accuracy(self) -> float | None:
        """The agreement with the held-out noisy labels after the last step."""
        validation = self.curve.get("validation_accuracy")
        if self.status != "ok" or validation is None or np.isnan(validation[-1]):
            return None
        return rounded(validation[-1])

    @property
    def last_ten_accuracy(self) -> float | None:
        """The mean test accuracy of the last ten evaluations, if those lie in the second half."""
        accuracy = self.curve["test_accuracy"]
        if self.status != "ok" or len(accuracy) < MIN_EVALUATIONS_FOR_LAST_TEN:
            return None
        return rounded(accuracy[-10:].mean())

    @property
    def memorising_from(self) -> int | None:
        """The step from which the network predicts ever more of its wrong labels, if it does.

        The curve `accuracy_on_wrong_labels` must end over five points above its lowest value. The
        step is then the last one at which the curve lay within two points of that value.
        """
        accuracy = self.curve.get("accuracy_on_wrong_labels")
        if accuracy is None:
            return None
        lowest = accuracy.min()
        has_risen = accuracy[-1] > lowest + _MEMORISED_RISE  # This is false if any value is NaN.
        if not has_risen:
            return None
        is_near_lowest = accuracy <= lowest + _NEAR_LOWEST
        steps_near_lowest = self.curve["step"][is_near_lowest]
        return int(steps_near_lowest[-1])

    @property
    def warning(self) -> str | None:
        """A sentence, if the method's Q ended at the identity although there are signs of noise."""
        if self.q is None or self.spec.oracle:
            return None
        has_left_identity = np.diag(self.q).mean() < _IDENTITY_DIAGONAL
        if has_left_identity:
            return None
        # Advice names only settings that this method has. Its field `release` says when Q, which is
        # held at the identity at first, may start to move.
        fields = dict(self.spec.params)
        loss = self.curve.get("validation_loss")
        if loss is not None and loss[-1] > _LOSS_RISE * np.nanmin(loss):
            step = self.curve["step"][np.nanargmin(loss)]
            advice = ", so release Q before then" if "release" in fields else ""
            return (
                "Q ended at the identity, although the loss on held-out noisy labels has risen "
                f"since step {step}. The network memorised its labels{advice}."
            )
        most_noise_in_q = 1 - _IDENTITY_DIAGONAL
        if self.realised_noise is not None and self.realised_noise > 2 * most_noise_in_q:
            if "release" in fields and "penalty" in fields:
                cause = "It was released too late, or under too weak a penalty."
            else:
                cause = "The network may be too weak to tell the classes apart, or memorise early."
            return (
                f"Q ended at the identity, although {self.realised_noise:.0%} of the labels are "
                f"wrong. {cause}"
            )
        return None

    @property
    def release(self) -> str:
        """The version of noisyjax that trained it."""
        return self.environment["noisyjax"]

    @property
    def diverged(self) -> bool:
        """Whether its loss, its weights or its predictions stopped being finite."""
        return self.status.startswith("diverged")


def rounded(score: Any) -> float:
    """Returns a NumPy scalar as a float, without the digits that a float32 only seems to have."""
    return round(float(score), DIGITS)
