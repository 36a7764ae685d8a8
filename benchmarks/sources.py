"""How often the audit names one poor source of labels, and how often it names one by mistake.

    python -m benchmarks.sources --data=path/to/data

Each row is dealt to one of six to eight sources. The errors are those of the audit's benchmark, and
only who made them is drawn. A source is no feature, so one training serves all draws.
"""

import itertools
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from absl import app, flags, logging
from sklearn.metrics import average_precision_score

import noisyjax
from benchmarks.cases import drawn_errors, real_errors
from benchmarks.cases.case import Case

FLAGS = flags.FLAGS
flags.DEFINE_string(
    "data", None, "The folder that docs/audit-accuracy.md describes.", required=True
)
flags.DEFINE_list("only", None, "Only the data sets of these names.")
flags.DEFINE_integer("draws", 20, "With a poor source, and as many without.")
flags.DEFINE_float("ratio", 4, "How many times as often as the others the poor source is wrong.")

_CHOSEN = {
    ("news", "people"),
    ("politeness_wiki", "people"),
    ("letter", "10% flipped"),
    ("telco", "10% flipped"),
    ("banking", "one tag swapped"),
    ("concrete", "10% somewhat off"),
}
_POOR = "0"


def _cases(folder: Path) -> Iterator[Case]:
    groups = (real_errors.real, drawn_errors.tables, drawn_errors.tags, drawn_errors.numbers)
    for case in itertools.chain.from_iterable(group(folder) for group in groups):
        is_wanted = not FLAGS.only or case.name in FLAGS.only
        if is_wanted and (case.name, case.noise) in _CHOSEN:
            yield case


def _dealt(wrong: np.ndarray, ratio: float, draw: int) -> np.ndarray:
    """Returns [N]: sources of equal size, of which the first is wrong `ratio` times as often."""
    random = np.random.default_rng(draw)
    count = 6 + draw % 3
    share = wrong.mean()
    poor_share = share * ratio * count / (ratio + count - 1)
    p_poor = np.where(wrong, poor_share / share, (1 - poor_share) / (1 - share)) / count
    is_poor = random.random(len(wrong)) < p_poor
    return np.where(is_poor, 0, random.integers(1, count, len(wrong))).astype(str)


def _measure(case: Case, folder: str) -> dict[str, float]:
    data = case.load()
    assert data.source.table is not None
    table = data.source.table.read()
    options: dict[str, Any] = {"task": data.task.name, "progress": False, "out": folder}

    def audit(source: np.ndarray | str) -> noisyjax.AuditResult:
        return noisyjax.run_audit(table.assign(source=source), source_column="source", **options)

    one_source = audit(_POOR)
    wrong = case.wrong_labels(one_source)

    def precision(result: noisyjax.AuditResult) -> float:
        return average_precision_score(wrong, result.labels.sort_index()["p_wrong"])

    draws = []
    for draw in range(FLAGS.draws):
        with_poor = audit(_dealt(wrong, FLAGS.ratio, draw))
        all_alike = audit(_dealt(wrong, 1, draw))
        draws.append(
            {
                "named alone": with_poor.summary["poor_sources"] == [_POOR],
                "named by mistake": bool(all_alike.summary["poor_sources"]),
                "AP with a poor source": precision(with_poor),
                "AP with all alike": precision(all_alike),
            }
        )
    return pd.DataFrame(draws).mean().to_dict() | {"AP with no sources": precision(one_source)}


def main(_: list[str]) -> None:
    """Prints a line for each data set."""
    logging.set_verbosity(logging.WARNING)
    warnings.simplefilter("ignore")
    for case in _cases(Path(FLAGS.data)):
        with tempfile.TemporaryDirectory() as folder:
            figures = _measure(case, folder)
        shown = [f"{name} {value:.3f}" for name, value in figures.items()]
        print(", ".join([case.name, *shown]), flush=True)


if __name__ == "__main__":
    app.run(main)
