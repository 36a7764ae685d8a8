"""The model of labels that are numbers: close to the prediction, or else misrecorded."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array
from jax.scipy import stats

from noisyjax.data.labels.encoding import FEW_CLASSES
from noisyjax.data.labels.targets import number_text
from noisyjax.scoring import assumptions as assume
from noisyjax.scoring.evidence import Evidence, beats_chance, fitted_rows, minimise

_SHIFTS = np.array([0.01, 0.1, 10, 100])  # Of the decimal point.
_KNEES = (0.03, 1, 30)  # Times a typical label: where the scale turns from linear to logarithmic.
_SLIGHT_DISCORD = 0.1  # Members whose predictions differ by less, on that scale, count as agreeing.
_MOSTLY = 0.9
_SPIKE = 0.2  # A value that has over this share of the rows, such as zero or a cap, is a spike.


class _Rows(NamedTuple):
    """The labels and the members' predictions, on the scale asinh(value / knee)."""

    y: np.ndarray  # [1 + shifts, N]: as they are, and with each shift taken back.
    log_slopes: np.ndarray  # Likewise: of that scale, which make densities on it comparable.
    members: np.ndarray  # [E, N]
    clues: np.ndarray  # [3, N], to the spread: a constant, the prediction, and members' discord.
    misrecorded: np.ndarray  # [2, N]: log densities as another row's value, and in another unit.
    step: float  # No spread is smaller than that between two neighbouring values.


def score_numbers(members: np.ndarray, values: np.ndarray) -> Evidence:
    """From out-of-sample predictions [E, N] and labels [N], of which NaN is none."""
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    if len(distinct) > FEW_CLASSES and counts.max() > _SPIKE * counts.sum():
        evidence = _score_with_spike(members, values, distinct[counts.argmax()])
    else:
        evidence = _score_spread(members, values)
    if evidence.share > 0.5:  # Then it is the model that does not fit.
        return evidence._replace(share=0.0, informative=False)
    return evidence


def _score_with_spike(members: np.ndarray, values: np.ndarray, spike: float) -> Evidence:
    """For amounts that are often zero, or often at a cap: a hurdle model.

    Whether a row lies at the spike is one prediction, and its amount otherwise is another.
    """
    from sklearn.linear_model import LogisticRegression  # It is slow to import.

    known = np.isfinite(values)
    at_spike = values == spike
    amounts = _score_spread(members, np.where(at_spike, np.nan, values))
    clues = np.concatenate([members, abs(members - spike)])
    ranks = scipy.special.logit(scipy.stats.rankdata(clues, axis=1).T / (len(values) + 1))
    hurdle = LogisticRegression().fit(ranks[known], at_spike[known])
    p_spike = hurdle.predict_proba(ranks)[:, 1].clip(assume.FLOOR, 1 - assume.FLOOR)

    # A wrong label lies at the spike as often as any label does, and a right one with p_spike.
    # By Bayes' rule, the ratio of those two chances multiplies the odds of an error.
    share_at_spike = at_spike[known].mean()
    prior_log_odds = scipy.special.logit(np.clip(amounts.share, assume.RARE_SLIPS, 0.5))
    log_odds = np.where(
        at_spike,
        prior_log_odds + np.log(share_at_spike / p_spike),
        amounts.log_odds + np.log((1 - share_at_spike) / (1 - p_spike)),
    )
    expects_spike = (p_spike > 0.5) & ~at_spike
    may_be_spike = p_spike > (1 - assume.LEVEL) / 2
    low, high = amounts.columns["expected_low"], amounts.columns["expected_high"]
    low = np.where(may_be_spike, np.minimum(low, spike), low)
    high = np.where(may_be_spike, np.maximum(high, spike), high)
    informative = amounts.informative or beats_chance(p_spike[known, None], at_spike[known, None])
    return Evidence(
        log_odds,
        np.where(expects_spike, number_text(np.array([spike])), amounts.rival),
        np.where(expects_spike, 0, amounts.p_rival),
        float(scipy.special.expit(log_odds[known]).mean()) if informative else 0.0,
        informative,
        agrees=(low <= values) & (values <= high),
        predicted=expects_spike | amounts.predicted,
        columns={"expected_low": low, "expected_high": high},
    )


def _score_spread(members: np.ndarray, values: np.ndarray) -> Evidence:
    """For numbers that spread smoothly around their predictions."""
    known, members = np.isfinite(values), members.astype(float)
    rows, y = fitted_rows(known), np.where(known, values, np.nanmedian(values))
    start = np.r_[np.full(len(members), 1 / len(members)), 0, -1, 0, 0, -4, -4, -4]

    def fit(knee: float) -> tuple[float, float, np.ndarray]:
        some = _on_scale(members[:, rows], y[rows], knee, y[rows])[0]
        found, loss = minimise(_misfit, start, None, some, steps=150)
        return loss, knee, found

    typical = np.median(abs(y[known & (y != 0)]))
    _, knee, found = min((fit(k * typical) for k in _KNEES), key=lambda x: x[0])
    scaled, unscale = _on_scale(members, y, knee, y[rows])
    parts, centre, spread = jax.device_get(_parts(found, scaled))
    wrong = scipy.special.logsumexp(parts[1:].astype(float), 0)
    share = float(scipy.special.expit(wrong - parts[0])[known].mean())
    reach = scipy.stats.t.ppf((1 + assume.LEVEL) / 2, assume.TAILS) * spread
    ends, expected = unscale(centre + np.outer([-1, 1], reach)), unscale(centre)
    shift = parts[1 : 1 + len(_SHIFTS)].argmax(0)
    # Only a slipped decimal point has an exact repair, and only where zero is not expected.
    p_shift = np.exp(parts[1 + shift, np.arange(len(y))] - wrong) * known * (ends.prod(0) > 0)
    repaired = np.char.mod("%.15g", y / _SHIFTS[shift]).astype(float)
    rival = np.where(p_shift > 0.5, repaired, _rounded_like(expected, y[rows]))
    ranks = scipy.stats.rankdata([expected[rows], y[rows]], axis=1)[..., None] / len(rows)
    informative = beats_chance(*ranks)
    return Evidence(
        wrong - parts[0],
        number_text(rival),
        p_shift,
        share if informative else 0.0,
        informative,
        agrees=(ends[0] <= y) & (y <= ends[1]),
        predicted=p_shift <= 0.5,
        columns={"expected_low": ends[0], "expected_high": ends[1]},
    )


def _on_scale(
    members: np.ndarray, y: np.ndarray, knee: float, like: np.ndarray
) -> tuple[_Rows, Any]:
    """The rows on a scale that is centred on the labels `like`, and the way back from it."""
    usual = np.arcsinh(like / knee)
    centre, spread = np.median(usual), abs(usual - np.median(usual)).mean() or 1.0
    factors = np.r_[1, _SHIFTS][:, None]
    scaled, guesses = ((np.arcsinh(x / knee) - centre) / spread for x in (y / factors, members))
    log_slopes = -np.log(factors * spread * np.hypot(knee, y / factors))
    step = np.diff(np.unique(usual), append=usual.max() + spread).min() / spread + assume.FLOOR
    discord = np.log1p(guesses.std(0) / _SLIGHT_DISCORD)
    with np.errstate(divide="ignore", invalid="ignore"):
        in_unit = scipy.stats.norm.logpdf(np.log(y / members.mean(0))) - np.log(abs(y))
    swapped = scipy.stats.t.logpdf(scaled[0], assume.TAILS) + log_slopes[0]
    misrecorded = np.stack([swapped, np.where(np.isfinite(in_unit), in_unit, swapped)])
    clues = np.stack([np.ones(len(y)), np.arcsinh(guesses.mean(0)), discord])
    rows = _Rows(scaled, log_slopes, guesses, clues, misrecorded, step / 4)
    return rows, lambda x: knee * np.sinh((x * spread + centre).clip(-50, 50))


@jax.jit
def _parts(vector: Array, rows: _Rows) -> tuple[Array, Array, Array]:
    """[7, N]: the log density of each label jointly with its being right, shifted, swapped or in
    another unit. Also the centre and the spread of a right one."""
    weights, offset, slopes, odds = jnp.split(vector, np.cumsum([len(rows.members), 1, 3]))
    centre = jnp.matmul(weights, rows.members, precision="highest") + offset
    spread = jnp.exp(jnp.matmul(slopes, rows.clues, precision="highest")) + rows.step
    near = stats.t.logpdf(rows.y, assume.TAILS, centre, spread) + rows.log_slopes
    shifted = jnp.full(len(_SHIFTS), odds[0] - np.log(len(_SHIFTS)))
    shares = jax.nn.log_softmax(jnp.concatenate([jnp.zeros(1), shifted, odds[1:]]))
    return shares[:, None] + jnp.concatenate([near, rows.misrecorded]), centre, spread


@jax.jit
@jax.value_and_grad
def _misfit(vector: Array, rows: _Rows) -> Array:
    """Minus the log posterior. The prior holds the three kinds of error to be about as common."""
    prior = jnp.sum(vector[:-3] ** 2) / 2 + 3 * vector[-3:].var() / 2
    return prior - jax.nn.logsumexp(_parts(vector, rows)[0], 0).sum()


def _rounded_like(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """To as many decimals as the labels have, and within their range."""
    exact = (np.mean(labels.round(digits) == labels) >= _MOSTLY for digits in range(15))
    digits = next((digits for digits, fits in enumerate(exact) if fits), 15)
    return values.clip(labels.min(), labels.max()).round(digits)
