"""The model of errors for labels that are numbers.

A label is a mixture of seven components:

- It is right: it follows Student's t around a weighted sum of the members' predictions.
- Its decimal point has slipped, by one of four shifts: it would be right if that were undone.
- It is another row's value: it follows the spread of all labels.
- It is in another unit: its ratio to the prediction is log-normal, or is near one that many rows
  share, as `units.py` finds.

The odds that it is wrong are the density of the last six over that of the first. The model works on
the scale asinh(value / knee), which is linear near zero and logarithmic beyond the knee.

Most real errors are none of those, but a reading or a rating that is somewhat off. Its odds grow
with the plain size of the residual, and are added.

Where many labels share one value, a spike such as zero or a cap, a hurdle model is put in front.
Codes for a missing number, such as -999, count as wrong and take no part in the fit.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array
from jax.scipy import stats

from noisyjax.scoring import assumptions as assume
from noisyjax.scoring import units
from noisyjax.scoring.evidence import (
    Evidence,
    Predictions,
    beats_chance,
    minimise,
    ranks_agree,
    rows_to_fit,
)
from noisyjax.scoring.missing_codes import find_codes, with_codes
from noisyjax.scoring.sources import with_source_shares

_SHIFTS = np.array([0.01, 0.1, 10, 100])  # The factors by which a decimal point may slip.
_KNEES = (0.03, 1, 30)  # Times a typical label. The one that fits best is taken.
_SLIGHT_DISAGREEMENT = 0.1  # Members whose scaled predictions differ by less count as agreeing.
_SPIKE_SHARE = 0.2  # A value that has over this share of the rows is a spike.
_FEW_VALUES = 20  # Among no more distinct values than this, a spike needs over half of the rows.
_FEWEST_VALUES = 5  # Among fewer distinct values than this, none is a spike.
_MOST_WRONG = 0.5  # If more labels than this seem wrong, it is the model that does not fit.
_IN_ANY_UNIT = 0.05  # Beside a unit that many rows share, all other units have this share.
# A factor counts as a shift if its logarithm is within both of these distances of the shift's.
_NEAR_SHIFT = 0.1
_NEAR_SHIFT_ERRORS = 3  # In standard errors. So 0.093, from feet to metres squared, is not 0.1.
_MOST_DIGITS = 15  # float64 holds no more.
_ROUNDED_SHARE = 0.9  # The labels have so many decimals as this share of them needs.


class _Scale(NamedTuple):
    """The scale (asinh(value / knee) - centre) / spread."""

    knee: float
    centre: float
    spread: float
    smallest_step: float  # Between two distinct labels, on this scale.

    @classmethod
    def of(cls, labels: np.ndarray, knee: float) -> "_Scale":
        """Returns the scale on which these labels have the median 0 and the mean deviation 1."""
        bent = np.arcsinh(labels / knee)  # Linear near 0, and logarithmic past the knee.
        centre = np.median(bent)
        spread = abs(bent - centre).mean()
        if spread == 0:
            spread = 1.0
        # The appended value makes one step even if all labels are equal.
        steps = np.diff(np.unique(bent), append=bent.max() + spread)
        smallest_step = steps.min() / spread + assume.FLOOR
        return cls(knee, centre, spread, smallest_step)

    def forward(self, values: np.ndarray) -> np.ndarray:
        """Brings values onto the scale, which is linear near 0 and logarithmic past the knee."""
        return (np.arcsinh(values / self.knee) - self.centre) / self.spread

    def back(self, scaled: np.ndarray) -> np.ndarray:
        """Undoes `forward`."""
        bent = scaled * self.spread + self.centre
        return self.knee * np.sinh(bent.clip(-50, 50))  # The bounds keep it within float32.


class _ScaledRows(NamedTuple):
    """All that the mixture needs of the rows, on one scale."""

    labels: np.ndarray  # [1 + shifts, N]: as they are, and with each shift undone.
    # [1 + shifts, N]: they turn densities on the scale into those of values.
    log_slopes: np.ndarray
    members: np.ndarray  # [E, N]
    spread_features: np.ndarray  # [3, N]: a constant, the prediction, the members' disagreement.
    # [2, N]: log densities as another row's value, and in another unit.
    log_misrecorded: np.ndarray
    least_spread: float  # No right label is predicted more finely than the labels are rounded.


class _Mixture(NamedTuple):
    """The mixture under some parameters."""

    log_joint: Array  # [7, N]: the log density of each label, jointly with each component.
    centre: Array  # [N], of a right label, on the scale.
    spread: Array  # [N], of a right label, on the scale.


def score_numbers(
    predictions: Predictions, labels: np.ndarray, source: np.ndarray | None = None
) -> Evidence:
    """Returns the evidence against labels [N], of which NaN is none.

    If `source` [N] numbers who gave each label, a source may have its own unit and its own share.
    """
    members = predictions.values[..., 0].astype(float)  # [E, N], since each has just one output.
    is_code = find_codes(labels, members.mean(0))
    measurements = np.where(is_code, np.nan, labels)
    evidence = _score_measurements(members, measurements, source, from_text=predictions.from_text)
    is_labelled = np.isfinite(labels)
    evidence = with_codes(evidence, is_code, is_labelled)
    return with_source_shares(evidence, is_labelled, source)


def _score_measurements(
    members: np.ndarray, labels: np.ndarray, source: np.ndarray | None, *, from_text: bool
) -> Evidence:
    """Scores labels that are free of codes for a missing number."""
    spike = _find_spike(labels)
    if spike is None:
        evidence = _score_by_mixture(members, labels, source)
    else:
        evidence = _score_with_spike(members, labels, source, spike)
    if evidence.share > _MOST_WRONG:
        return evidence._replace(share=0.0, informative=False)

    # A rating of a text is somewhat off far more often than a number in a table is.
    usual_odds = assume.SOMEWHAT_OFF if from_text else assume.RARE_SLIPS
    evidence = _with_somewhat_off(evidence, members, labels, usual_odds)
    if source is not None:
        mean_prediction = members.mean(0)
        log_ratios = units.log_ratios(labels, mean_prediction)
        factors = units.source_factors(log_ratios, source)  # [S]
        # [N]: 1 if a label has the sign of its prediction, -1 if it has the other, and else 0.
        signs = np.nan_to_num(np.sign(labels * mean_prediction))
        agreement_of_signs = np.bincount(source, weights=signs)  # [S]
        factors[agreement_of_signs < 0] = np.nan  # Most of its labels have the other sign.
        evidence = evidence._replace(source_columns={"factor": factors})
    return evidence


def _find_spike(labels: np.ndarray) -> float | None:
    """Returns the value that far more labels have than a smooth spread would give, if any."""
    distinct, counts = np.unique(labels[np.isfinite(labels)], return_counts=True)
    least_share = _SPIKE_SHARE if len(distinct) > _FEW_VALUES else 0.5
    if len(distinct) < _FEWEST_VALUES or counts.max() <= least_share * counts.sum():
        return None
    return distinct[counts.argmax()]


def _with_somewhat_off(
    evidence: Evidence, members: np.ndarray, labels: np.ndarray, usual_odds: float
) -> Evidence:
    """Adds the odds that a label is somewhat off, which are `usual_odds` at the usual residual.

    They grow with the squared residual, averaged over the members. But no size tells such an error
    from a poor prediction, so they never reach 1.
    """
    is_labelled = np.isfinite(labels)
    median = np.nanmedian(labels)
    # If an instrument's error grows with its reading, the members learn it as the truth. To undo
    # that, the predictions are drawn a little towards the median.
    drawn_back = members + assume.LEARNED_ERROR * (median - members)
    filled_labels = np.where(is_labelled, labels, median)
    residuals = filled_labels - drawn_back  # [E, N]
    squared_residuals = np.mean(residuals**2, axis=0)
    looks_right = is_labelled & (evidence.log_odds < 0)
    usual_rows = looks_right if looks_right.any() else is_labelled
    usual_squared_residual = squared_residuals[usual_rows].mean()
    unbounded_odds = usual_odds * (squared_residuals / usual_squared_residual + assume.FLOOR)
    odds_somewhat_off = unbounded_odds / (1 + unbounded_odds)
    log_odds = np.logaddexp(evidence.log_odds, np.log(odds_somewhat_off))
    # The suggestion mends only a gross error. This is the chance of that, if the label is wrong.
    p_gross_if_wrong = np.exp(evidence.log_odds - log_odds)

    share = float(scipy.special.expit(log_odds[is_labelled]).mean())
    return evidence._replace(
        log_odds=log_odds,
        p_suggestion=evidence.p_suggestion * p_gross_if_wrong,
        share=share if evidence.informative else 0.0,
    )


def _score_by_mixture(
    members: np.ndarray, labels: np.ndarray, source: np.ndarray | None
) -> Evidence:
    """Scores numbers that spread smoothly around their predictions."""
    is_labelled = np.isfinite(labels)
    in_other_unit = _log_density_in_other_unit(members, labels, source)
    labels = np.where(is_labelled, labels, np.nanmedian(labels))
    rows = rows_to_fit(is_labelled)
    nonzero_labels = labels[is_labelled & (labels != 0)]
    typical_size = np.median(abs(nonzero_labels))
    scale, parameters = _fit(members[:, rows], labels[rows], in_other_unit[rows], typical_size)

    scaled_rows = _scale_rows(members, labels, in_other_unit, scale)
    mixture = jax.device_get(_mixture(parameters, scaled_rows))
    log_right = mixture.log_joint[0]  # The other components are the kinds of error.
    log_wrong = scipy.special.logsumexp(mixture.log_joint[1:].astype(float), 0)
    log_odds = log_wrong - log_right

    expected = scale.back(mixture.centre)
    critical_t = scipy.stats.t.ppf((1 + assume.LEVEL) / 2, df=assume.TAILS)
    margin = critical_t * mixture.spread
    low = scale.back(mixture.centre - margin)
    high = scale.back(mixture.centre + margin)

    # Only a slipped decimal point has an exact repair. But if the expected range holds zero, any
    # label fits once it is divided enough, so none is repaired.
    log_shifted = mixture.log_joint[1 : 1 + len(_SHIFTS)]  # [shifts, N]
    excludes_zero = low * high > 0
    may_repair = is_labelled & excludes_zero
    p_likeliest_shift = np.exp(log_shifted.max(0) - log_wrong)  # Given that the label is wrong.
    p_repair = np.where(may_repair, p_likeliest_shift, 0)
    is_repair = p_repair > 0.5
    likeliest_shift = _SHIFTS[log_shifted.argmax(0)]
    suggestion = rounded_like(expected, labels[rows]).astype(float)
    repaired = labels[is_repair] / likeliest_shift[is_repair]
    suggestion[is_repair] = _without_rounding_error(repaired)

    informative = ranks_agree(expected[rows], labels[rows])
    share = float(scipy.special.expit(log_odds)[is_labelled].mean())
    return Evidence(
        log_odds=log_odds,
        suggestion=suggestion,
        p_suggestion=p_repair,
        share=share if informative else 0.0,
        informative=informative,
        agrees=(low <= labels) & (labels <= high),
        is_prediction=~is_repair,
        columns={"expected_low": low, "expected_high": high},
    )


def _log_density_in_other_unit(
    members: np.ndarray, labels: np.ndarray, source: np.ndarray | None
) -> np.ndarray:
    """Returns [N]: each label's log density if it is in another unit.

    If many rows share a unit, that unit gets most of the probability, and arbitrary units the rest.
    No unit turns a number into zero or changes its sign, so such a label has the density 0.
    """
    ratios = units.log_ratios(labels, members.mean(0))
    density = scipy.stats.norm.pdf(ratios)  # In an arbitrary unit, a log ratio is standard normal.
    unit = units.find_unit(ratios, source)
    if unit is not None:
        in_shared_unit = scipy.stats.t.pdf(
            ratios, df=assume.TAILS, loc=unit.centre, scale=unit.spread
        )
        # A factor of 10 or 100 is left to the slipped decimal point, which has an exact repair.
        log_factor = np.atleast_1d(unit.centre - unit.usual_centre)  # [N], or [1] for all rows.
        distances = abs(log_factor[:, None] - np.log(_SHIFTS))  # A column for each shift.
        distance_to_shift = distances.min(axis=1)
        tolerance = np.minimum(_NEAR_SHIFT, _NEAR_SHIFT_ERRORS * unit.standard_error)
        in_shared_unit = np.where(distance_to_shift < tolerance, 0, in_shared_unit)
        # A source that has no unit of its own has the centre NaN, and its rows get the density 0.
        in_shared_unit = np.nan_to_num(in_shared_unit)
        density = _IN_ANY_UNIT * density + (1 - _IN_ANY_UNIT) * in_shared_unit
    # Dividing by the label turns a density of its logarithm into one of the label itself.
    with np.errstate(divide="ignore"):
        log_density = np.log(density) - np.log(abs(labels))
    return np.where(np.isnan(ratios), -np.inf, log_density)


def _fit(
    members: np.ndarray, labels: np.ndarray, in_other_unit: np.ndarray, typical_size: float
) -> tuple[_Scale, np.ndarray]:
    """Fits the mixture on a scale with each knee. Returns the best scale and its parameters.

    The knee is where a scale turns from linear to logarithmic. `_mixture` lists the parameters.
    """
    equal_weights = np.full(len(members), 1 / len(members))
    offset = 0
    spread_slopes = [-1, 0, 0]  # The spread starts as a constant, exp(-1).
    error_log_odds = [-4, -4, -4]  # Each kind of error starts at about 2% of the labels.
    start = np.r_[equal_weights, offset, spread_slopes, error_log_odds]

    scales = [_Scale.of(labels, knee * typical_size) for knee in _KNEES]
    fits = []
    losses = []
    for scale in scales:
        rows = _scale_rows(members, labels, in_other_unit, scale)
        parameters, loss = minimise(_loss, start, (rows,), steps=150)
        fits.append((scale, parameters))
        losses.append(loss)
    best = losses.index(min(losses))
    return fits[best]


def _scale_rows(
    members: np.ndarray, labels: np.ndarray, in_other_unit: np.ndarray, scale: _Scale
) -> _ScaledRows:
    """Brings predictions [E, N] and labels [N] onto the scale, with all that the mixture needs.

    A shift is a factor, such as 10, by which a label's decimal point may have slipped.
    """
    factors = np.r_[1, _SHIFTS][:, None]  # No shift, and then each shift.
    unshifted = labels / factors  # [1 + shifts, N]
    scaled_labels = scale.forward(unshifted)
    # A density on the scale turns into one of labels when it is multiplied by the slope of
    # forward(label / factor), which is 1 / (factor * spread * sqrt(knee^2 + (label / factor)^2)).
    inverse_slopes = factors * scale.spread * np.hypot(scale.knee, unshifted)
    log_slopes = -np.log(inverse_slopes)
    log_slopes[1:, labels == 0] = -np.inf  # No shift turns a number into zero.
    scaled_members = scale.forward(members)

    # The label's log density if it is another row's value, which spreads as all labels do.
    as_other_row = scipy.stats.t.logpdf(scaled_labels[0], df=assume.TAILS) + log_slopes[0]

    # The spread of a right label may depend on these two. Both are squashed, against outliers.
    prediction = np.arcsinh(scaled_members.mean(0))
    disagreement = np.log1p(scaled_members.std(0) / _SLIGHT_DISAGREEMENT)
    return _ScaledRows(
        labels=scaled_labels,
        log_slopes=log_slopes,
        members=scaled_members,
        spread_features=np.stack([np.ones(len(labels)), prediction, disagreement]),
        log_misrecorded=np.stack([as_other_row, in_other_unit]),
        least_spread=scale.smallest_step / 4,
    )


@jax.jit
def _mixture(parameters: Array, rows: _ScaledRows) -> _Mixture:
    """Evaluates the mixture.

    The parameters are the members' weights, an offset, a slope for each feature of the spread, and
    the log odds of the three kinds of error: a shift, another row's value, and another unit.
    """
    part_lengths = [len(rows.members), 1, len(rows.spread_features)]
    borders = np.cumsum(part_lengths)
    weights, offset, slopes, error_log_odds = jnp.split(parameters, borders)
    centre = jnp.matmul(weights, rows.members, precision="highest") + offset
    log_spread = jnp.matmul(slopes, rows.spread_features, precision="highest")
    spread = jnp.exp(log_spread) + rows.least_spread
    # [1 + shifts, N], each label's log density if it is right, or would be with a shift undone.
    log_on_scale = stats.t.logpdf(rows.labels, df=assume.TAILS, loc=centre, scale=spread)
    log_near_centre = log_on_scale + rows.log_slopes

    # The shifts share the first kind's odds equally. All odds are relative to a right label, whose
    # own log odds are therefore 0.
    any_shift_log_odds = error_log_odds[0]
    shift_log_odds = jnp.full(len(_SHIFTS), any_shift_log_odds - np.log(len(_SHIFTS)))
    log_odds = jnp.concatenate([jnp.zeros(1), shift_log_odds, error_log_odds[1:]])
    log_shares = jax.nn.log_softmax(log_odds)
    log_densities = jnp.concatenate([log_near_centre, rows.log_misrecorded])
    return _Mixture(log_shares[:, None] + log_densities, centre, spread)


@jax.jit
@jax.value_and_grad
def _loss(parameters: Array, rows: _ScaledRows) -> Array:
    """Returns minus the log posterior of the parameters that `_mixture` lists.

    The prior expects small coefficients, and the three kinds of error to be about equally common.
    Right labels never follow Student's t exactly, and the fit could absorb the mismatch by calling
    many of them errors. So each row also pays a penalty on the share of errors.
    """
    coefficients = parameters[:-3]  # The weights, the offset and the slopes.
    coefficient_penalty = jnp.sum(coefficients**2) / 2
    error_log_odds = parameters[-3:]  # Of the three kinds of error.
    imbalance_penalty = 3 * error_log_odds.var() / 2  # Half their squared distances from the mean.
    share = jax.nn.sigmoid(jax.nn.logsumexp(error_log_odds))  # Of the labels that are wrong.
    row_count = rows.labels.shape[1]
    share_penalty = assume.SHARE_PENALTY * row_count * share**2
    penalty = coefficient_penalty + imbalance_penalty + share_penalty
    log_joint = _mixture(parameters, rows).log_joint
    return penalty - jax.nn.logsumexp(log_joint, 0).sum()


def _score_with_spike(
    members: np.ndarray, labels: np.ndarray, source: np.ndarray | None, spike: float
) -> Evidence:
    """Scores amounts that often take one value, the `spike`, such as zero or a cap.

    It is a hurdle model: whether a row lies at the spike is one prediction, and its amount
    otherwise is another.
    """
    is_labelled = np.isfinite(labels)
    at_spike = labels == spike
    labels_off_spike = np.where(at_spike, np.nan, labels)
    amounts = _score_by_mixture(members, labels_off_spike, source)
    assert amounts.is_prediction is not None
    p_spike = _p_spike(members, spike, at_spike, is_labelled)

    # A wrong label lies at the spike as often as any label does, and a right one with p_spike.
    # By Bayes' rule, the ratio of those two chances multiplies the odds of an error.
    share_at_spike = at_spike[is_labelled].mean()
    # A label at the spike has no amount to judge, so it starts from the amounts' rate of errors.
    error_rate = np.clip(amounts.share, assume.RARE_SLIPS, 0.5)
    prior_log_odds = scipy.special.logit(error_rate)
    if_at_spike = prior_log_odds + np.log(share_at_spike / p_spike)
    if_off_spike = amounts.log_odds + np.log((1 - share_at_spike) / (1 - p_spike))
    log_odds = np.where(at_spike, if_at_spike, if_off_spike)

    low = amounts.columns["expected_low"]
    high = amounts.columns["expected_high"]
    # The expected range takes in the spike if that is more probable than one tail of the range.
    may_be_spike = p_spike > (1 - assume.LEVEL) / 2
    low = np.where(may_be_spike, np.minimum(low, spike), low)
    high = np.where(may_be_spike, np.maximum(high, spike), high)

    suggests_spike = (p_spike > 0.5) & ~at_spike
    informative = amounts.informative or beats_chance(
        p_spike[is_labelled, None], at_spike[is_labelled, None]
    )
    share = float(scipy.special.expit(log_odds[is_labelled]).mean())
    # Only an exact repair is given a probability, and a suggested spike is a mere prediction.
    p_repair = np.where(suggests_spike, 0, amounts.p_suggestion)
    return Evidence(
        log_odds=log_odds,
        suggestion=np.where(suggests_spike, spike, amounts.suggestion),
        p_suggestion=p_repair,
        share=share if informative else 0.0,
        informative=informative,
        agrees=(low <= labels) & (labels <= high),
        is_prediction=suggests_spike | amounts.is_prediction,
        columns={"expected_low": low, "expected_high": high},
    )


def _p_spike(
    members: np.ndarray, spike: float, at_spike: np.ndarray, is_labelled: np.ndarray
) -> np.ndarray:
    """Returns [N]: the probability of the spike, by a logistic regression on the predictions."""
    from sklearn.linear_model import LogisticRegression  # It is slow to import.

    features = np.concatenate([members, abs(members - spike)])  # [2 * E, N]
    # Each feature is replaced by the logit of its quantile, which no outlier can make extreme.
    ranks = scipy.stats.rankdata(features, axis=1).T  # [N, 2 * E]
    quantiles = ranks / (len(at_spike) + 1)
    logits = scipy.special.logit(quantiles)
    hurdle = LogisticRegression().fit(logits[is_labelled], at_spike[is_labelled])
    p_spike = hurdle.predict_proba(logits)[:, 1]
    return p_spike.clip(assume.FLOOR, 1 - assume.FLOOR)


def rounded_like(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Returns the values within the labels' range, and to as many decimals as the labels have."""
    values = values.clip(labels.min(), labels.max())
    for decimals in range(_MOST_DIGITS):
        survives_rounding = labels.round(decimals) == labels
        if survives_rounding.mean() >= _ROUNDED_SHARE:
            return values.round(decimals)
    return values.round(_MOST_DIGITS)


def _without_rounding_error(values: np.ndarray) -> np.ndarray:
    """Turns 4.4030000000000005, which a division may give, into 4.403."""
    texts = [f"{value:.{_MOST_DIGITS}g}" for value in values.tolist()]
    return np.array([float(text) for text in texts])
