"""The sentences and the names of a sweep's report, and its warning about Q."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ttest_rel

from noisyjax import RunResult, RunSpec
from noisyjax.sweep.report.chance import Chance
from noisyjax.sweep.report.conclusion import conclusions
from noisyjax.sweep.report.plots.style import line_styles, short_names

NO_CHANCE = Chance("guessing", accuracy=0, standard_error=0)


def rows_of(accuracies, levels):
    """Returns the rows of a results table, from each series' accuracies by level and seed."""
    rows = []
    for name, curve in accuracies.items():
        for level, by_seed in zip(levels, curve, strict=True):
            for seed, accuracy in enumerate(by_seed):
                row = {"series": name, "noise_level": level, "seed": seed, "method": name}
                row |= {"test_accuracy": accuracy, "headline_accuracy": accuracy}
                rows.append(row | {"setting": "", "chosen_setting": ""})
    return rows


def test_the_conclusion_says_who_leads_how_surely_and_where_each_breaks():
    accuracies = {
        "plain": [[0.91, 0.89], [0.5, 0.5]],
        "mine": [[0.88, 0.90], [0.85, 0.86]],
        "known_q (oracle)": [[0.99, 0.99], [0.99, 0.99]],
    }
    rows = rows_of(accuracies, levels=[0, 0.4])
    table = pd.DataFrame(rows).assign(panel="pair noise", train_size=9)
    table = table.assign(oracle=table["series"].str.contains("oracle"))
    [sentences] = conclusions(table, table, NO_CHANCE).values()
    assert sentences == [
        "At noise level 0, plain is best, with 90.0%. It leads mine by 1.00 points. "
        "That may be luck.",
        "At noise level 0.4, mine is best, with 85.5%. It leads plain by 35.50 points. "
        "That is more than the spread over seeds.",
        "plain breaks at 0.1 (between 0 and 0.4).",  # 0.4 * 0.09 / 0.4
        "mine and known_q (oracle) do not break up to level 0.4.",
    ]


def test_names_and_lines_stay_distinct():
    assert len(set(short_names([f"long beginning {i} and long ending" for i in range(3)], 12))) == 3
    styles = line_styles(map(str, range(15))).values()
    assert len({x["color"] for x in styles}) == len({x["marker"] for x in styles}) == 15


def test_only_an_oracles_line_is_dashed():
    styles = line_styles(["oracle_free", "known_q (oracle)"])
    assert [style["linestyle"] for style in styles.values()] == ["-", "--"]


def test_a_q_that_stays_at_the_identity_against_the_signs_is_reported():
    def warning(losses, q=((1, 0), (0, 1)), noise=None):
        spec = RunSpec(
            method="learned_q",
            noise="pair",
            noise_level=0,
            seed=0,
            train_size=9,
            clean_size=0,
            clean_use=None,
        )
        curve = {"step": np.array([10, 20, 30]), "validation_loss": np.array(losses)}
        fields = {"curve": curve, "ambiguous": {}, "environment": {}, "realised_noise": noise}
        return RunResult(run_id="", spec=spec, status="ok", q=q, **fields).warning

    assert "since step 20" in warning([1.0, 0.9, 1.5])
    assert "40% of the labels" in warning([1.0, 0.9, 0.9], noise=0.4)
    assert warning([1.0, 0.9, 0.9]) is warning([1.0, 0.9, 1.5], np.full((2, 2), 0.5)) is None


def random_results(random):
    """Up to five methods of any strength, which lack some levels and seeds, and sometimes fail."""
    rows = []
    for name in "abcde"[: random.integers(1, 6)]:
        start = random.choice([0.1, 0.8, 0.85, 0.9])
        slope = random.random() / 2
        spread = random.choice([1e-3, 0.03])
        for level in [0, 0.2, 0.4, 0.6][random.choice([0, 0, 1]) :]:
            for seed in range(random.choice([1, 3, 3, 4])):
                accuracy = start * (1 - slope * level) + spread * random.normal()
                rows.append((name, level, seed, accuracy if random.random() > 0.02 else np.nan))
    table = pd.DataFrame(rows, columns=["series", "noise_level", "seed", "test_accuracy"])
    return table.assign(
        panel="p", train_size=9, oracle=0, setting="", headline_accuracy=table["test_accuracy"]
    )


def check_leads(table, sentence, levels):
    """Each lead, in the order of the levels, beside SciPy's paired test. No rival goes unnamed."""
    best = re.search(r", (\w) (is best|reaches)", sentence)[1]
    for place, level in enumerate(levels):
        runs = table[table["noise_level"] == level]
        runs = runs.groupby("series").filter(lambda x: x["test_accuracy"].notna().all())
        paired = runs.pivot_table("test_accuracy", "seed", "series").dropna()
        assert paired.mean().idxmax() == best
        named = []
        for leads, verdict in re.findall(r"It leads (.*? points)\. (\w+ \w+)", sentence):
            for other, figures in re.findall(r"(\w) by (.*?) points", leads):
                lead = re.findall(r"[\d.]+", figures)[place]
                assert lead == f"{100 * (paired[best] - paired[other]).mean():.2f}"
                sure = len(paired) > 1 and ttest_rel(paired[best], paired[other]).pvalue < 0.05
                assert sure == (verdict == "That is")
                named.append(other)
        assert sorted([*named, best]) == list(paired)


@pytest.mark.parametrize("seed", range(40))
def test_the_conclusion_holds_for_any_results(seed):
    table = random_results(np.random.default_rng(seed))
    means = table.pivot_table("test_accuracy", "noise_level", "series", dropna=False)
    starts = table.groupby("series")["noise_level"].min()
    [sentences] = conclusions(table, table, NO_CHANCE).values()
    assert sentences
    for sentence in sentences:
        about_leads = re.match(r"At noise levels? (.*?), \w (is best|reaches)", sentence)
        if about_leads:
            levels = [float(word) for word in re.findall(r"[\d.]+", about_leads[1])]
            check_leads(table, sentence, levels)
        elif " break" in sentence:
            names = re.findall(r"\b[a-e]\b", sentence)
            [start] = set(starts[names])
            assert not (means.loc[start, names] < 0.9 * means.loc[start].max()).any()
