"""Finding numbers that share another unit, such as pounds among kilograms.

Everything here works on log ratios: the logarithm of a label over its prediction. Labels in another
unit have about the same log ratio. It is NaN for a row with no label, for a zero, and for a label
whose sign is not the prediction's.
"""

from typing import NamedTuple

import numpy as np
import scipy

from noisyjax.scoring import assumptions as assume
from noisyjax.scoring.evidence import FALSE_ALARMS, rows_to_fit

_FEWEST_ROWS = 50  # Fewer cannot show a second peak.
_FEWEST_IN_SOURCE = 5
_EM_STEPS = 40
_FIRST_QUANTILES = (0.03, 0.15, 0.85, 0.97)  # Where EM looks for a second peak.


class Unit(NamedTuple):
    """The distribution of the log ratio of a label that is in another unit."""

    centre: np.ndarray | float  # If it is [N], NaN marks a row that is in no such unit.
    spread: float
    usual_centre: float  # That of the labels in the usual unit.
    standard_error: np.ndarray | float  # Of the difference between the two centres.


class _TwoPeaks(NamedTuple):
    """A mixture of two Student's t distributions that have one spread."""

    centres: np.ndarray  # [2]
    shares: np.ndarray  # [2]
    spread: float

    def densities(self, values: np.ndarray) -> np.ndarray:
        """Returns [2, n]: the density of each value, jointly with each peak."""
        pdf = scipy.stats.t.pdf(
            values, df=assume.TAILS, loc=self.centres[:, None], scale=self.spread
        )
        return self.shares[:, None] * pdf

    def log_likelihood(self, values: np.ndarray) -> float:
        return np.log(self.densities(values).sum(axis=0)).sum()


def log_ratios(labels: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    """Returns [N]: log(label / prediction), or NaN where that is not finite."""
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = np.log(labels / predictions)
    return np.where(np.isfinite(ratios), ratios, np.nan)


def find_unit(ratios: np.ndarray, source: np.ndarray | None) -> Unit | None:
    """Returns the unit of any sources that have their own, or else one that many rows share."""
    if source is not None:
        unit = _unit_of_sources(ratios, source)
        if unit is not None:
            return unit
    sampled_rows = rows_to_fit(np.isfinite(ratios))
    return _shared_unit(ratios[sampled_rows])


def source_factors(ratios: np.ndarray, source: np.ndarray) -> np.ndarray:
    """Returns [S]: the factor by which each source's labels exceed those of a typical source.

    Sources are compared by their median of label / prediction. One with too few labels gets NaN.
    """
    medians = _medians_by_source(ratios, source)
    if np.isnan(medians).all():
        return medians
    return np.exp(medians - _usual_median(medians, ratios, source))


def _medians_by_source(ratios: np.ndarray, source: np.ndarray) -> np.ndarray:
    """Returns [S]: the median log ratio of each source, or NaN if it has too few."""
    source_count = source.max() + 1
    is_finite = np.isfinite(ratios)
    if not is_finite.any():
        return np.full(source_count, np.nan)
    # SciPy's median by group, which calls the groups "labels".
    medians = scipy.ndimage.median(
        ratios[is_finite], labels=source[is_finite], index=np.arange(source_count)
    )
    rows = np.bincount(source[is_finite], minlength=source_count)
    return np.where(rows >= _FEWEST_IN_SOURCE, medians, np.nan)


def _usual_median(medians: np.ndarray, ratios: np.ndarray, source: np.ndarray) -> float:
    """Returns the median of the sources' medians, each weighted by its number of labels."""
    sources_of_rows = source[np.isfinite(ratios)]
    median_by_row = medians[sources_of_rows]
    # With "lower", the result is one source's own median, and never the mean of two.
    return float(np.nanquantile(median_by_row, 0.5, method="lower"))


def _unit_of_sources(ratios: np.ndarray, source: np.ndarray) -> Unit | None:
    """Finds the sources whose labels are off by more than a right label's usual error."""
    medians = _medians_by_source(ratios, source)
    if np.isnan(medians).all():
        return None
    deviations = ratios - medians[source]
    spread = scipy.stats.median_abs_deviation(deviations, scale="normal", nan_policy="omit")
    spread = max(spread, assume.FLOOR)

    usual_median = _usual_median(medians, ratios, source)
    distances = abs(medians - usual_median)
    rows = np.bincount(source, weights=np.isfinite(ratios)).clip(min=1)
    standard_errors = spread * np.sqrt(np.pi / 2 / rows)  # Of the median of normal draws.
    # Each source is tested on two sides, and all those tests share the false alarms.
    critical_z = scipy.stats.norm.isf(FALSE_ALARMS / 2 / len(medians))
    has_own_unit = (distances > spread) & (distances > critical_z * standard_errors)
    if not has_own_unit.any():
        return None
    centres = np.where(has_own_unit, medians, np.nan)
    return Unit(
        centre=centres[source],
        spread=spread,
        usual_centre=usual_median,
        # The usual median is taken to be as uncertain as the source's own.
        standard_error=np.sqrt(2) * standard_errors[source],
    )


def _shared_unit(ratios: np.ndarray) -> Unit | None:
    """Returns the rarer of two peaks among finite log ratios, if they clearly have two."""
    if len(ratios) < _FEWEST_ROWS:
        return None
    median = np.median(ratios)
    one_peak = _fit_peaks(ratios, first_centre=median, second_centre=median)
    starts = np.quantile(ratios, _FIRST_QUANTILES)
    fits = [_fit_peaks(ratios, first_centre=median, second_centre=start) for start in starts]
    two_peaks = max(fits, key=lambda fit: fit.log_likelihood(ratios))

    # Schwarz's criterion asks a gain of log(rows) / 2 for each further parameter. The second peak
    # has two: its centre and its share.
    gain = two_peaks.log_likelihood(ratios) - one_peak.log_likelihood(ratios)
    if gain < np.log(len(ratios)):
        return None
    # A skewed distribution also fits better as two, but has no valley between them.
    rarer_centre, usual_centre = two_peaks.centres[two_peaks.shares.argsort()]
    midpoint = two_peaks.centres.mean()
    points = np.array([rarer_centre, midpoint])
    density_at_peak, density_at_midpoint = two_peaks.densities(points).sum(axis=0)
    if density_at_midpoint >= density_at_peak:
        return None
    rows_by_peak = two_peaks.shares * len(ratios)
    # The variances of the two centres add up. Each is that of a median: spread^2 * pi / (2 * rows).
    standard_error = two_peaks.spread * np.sqrt(np.sum(np.pi / 2 / rows_by_peak))
    return Unit(rarer_centre, two_peaks.spread, usual_centre, standard_error)


def _fit_peaks(values: np.ndarray, first_centre: float, second_centre: float) -> _TwoPeaks:
    """Fits the mixture by EM. Peaks that start at the same centre never part, and act as one."""
    spread = max(scipy.stats.median_abs_deviation(values), assume.FLOOR)
    peaks = _TwoPeaks(
        centres=np.array([first_centre, second_centre]), shares=np.array([0.8, 0.2]), spread=spread
    )
    for _ in range(_EM_STEPS):
        densities = peaks.densities(values)
        membership = densities / densities.sum(axis=0)  # [2, n]
        squared_distances = (values - peaks.centres[:, None]) ** 2
        # Under Student's t, a far value weighs less.
        robustness = (assume.TAILS + 1) / (assume.TAILS + squared_distances / peaks.spread**2)
        weights = membership * robustness
        variance = np.sum(weights * squared_distances) / len(values)
        peaks = _TwoPeaks(
            centres=weights @ values / weights.sum(axis=1),
            shares=membership.mean(axis=1),
            spread=max(np.sqrt(variance), assume.FLOOR),
        )
    return peaks
