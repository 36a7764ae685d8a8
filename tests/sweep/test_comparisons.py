"""Which runs a report compares, by which accuracy and against what, on made-up results."""

import numpy as np
import pytest

from noisyjax.sweep.report import sweep_files, tables
from noisyjax.sweep.report.chance import Chance, chance_on
from noisyjax.sweep.report.classes import class_tables
from noisyjax.sweep.report.conclusion import conclusions
from noisyjax.sweep.report.explorer import chart_data
from noisyjax.sweep.report.statistics import baseline_runs, with_gains
from tests.sweep.made_up import made_up_result
from tests.sweep.made_up import made_up_run as run
from tests.sweep.test_conclusion import NO_CHANCE

TUNED = [
    run("plain", 0.60, validation=0.3, learning_rate=0.003),
    run("plain", 0.70, validation=0.4, learning_rate=0.02),
    run("gce", 0.75, validation=0.5, learning_rate=0.003),
    run("gce", 0.78, validation=0.45, learning_rate=0.02),
]


def sentences_of(result, chance=NO_CHANCE):
    [sentences] = conclusions(result.named_table(), result.compared_table(), chance).values()
    return sentences


def gains_of(result):
    baseline, name = baseline_runs(result.compared_table())
    return with_gains(result.named_table(), baseline), name


def figure_of(result, wanted):
    return next(figure for name, _, figure in sweep_files._plots(result, {}) if name == wanted)


def test_no_test_label_chooses_a_setting():
    [sentence] = sentences_of(made_up_result(TUNED, validation=0.1))
    assert "gce is best, with 75.0%. It leads plain by 5.00 points" in sentence


def test_a_failed_setting_leaves_its_method_in_the_contest():
    failing = [run("plain", 0.9, validation=0.9, learning_rate=1.0)]
    failing += [run("plain", None, learning_rate=1.0, seed=1)]
    leads, failures, *_ = sentences_of(made_up_result(TUNED + failing, validation=0.1))
    assert "It leads plain by 5.00 points" in leads
    assert failures == (
        "plain, learning_rate 1 failed in 1 of 2 runs. A setting does not compete at a level at "
        "which it failed, but its method's others do."
    )
    _, failures, *_ = sentences_of(made_up_result([run("plain", None), run("gce", 0.5)]))
    assert failures.endswith("A method does not compete at a level at which it failed.")


def test_a_chosen_setting_says_if_validation_had_no_part_in_it():
    others = [
        run("gce", 0.5, validation=0.3, learning_rate=0.02, noise="pair"),
        run("gce", None, learning_rate=0.003, noise_level=0.9),
        run("gce", None, learning_rate=0.02, noise_level=0.9),
        run("plain", 0.5, learning_rate=0.003, train_size=0, clean_size=9, noise_level=0),
        run("plain", 0.6, learning_rate=0.02, train_size=0, clean_size=9, noise_level=0),
    ]
    compared = made_up_result(TUNED + others, validation=0.1).compared_table()
    assert compared["chosen_setting"].tolist() == [
        "learning_rate 0.02",
        "learning_rate 0.003",
        "learning_rate 0.02 (the only one run)",
        "learning_rate 0.003 (all failed)",
        "learning_rate 0.003 (not validated)",
    ]


def test_gains_are_paired_by_seed():
    runs = [run("plain", x, seed=seed) for seed, x in enumerate([0.9, 0.8, None])]
    runs += [run("gce", x, seed=seed) for seed, x in enumerate([0.91, 0.83, 0.6])]
    table, name = gains_of(made_up_result(runs))
    assert name == "plain"
    np.testing.assert_allclose(table["gain"], [np.nan] * 3 + [0.01, 0.03, np.nan])


def test_gains_are_over_the_validated_setting():
    result = made_up_result(TUNED, validation=0.1)
    table, name = gains_of(result)
    assert name == "plain at its validated setting"
    np.testing.assert_allclose(table["gain"], [-0.1, np.nan, 0.05, 0.08])
    figure = figure_of(result, "gain")
    [dot] = figure.axes[0].containers
    assert dot.get_label() == "gce" and dot.lines[0].get_ydata()[0] == pytest.approx(5)
    assert figure.get_suptitle() == "Gain over plain at its validated setting"


def test_without_validation_the_baselines_setting_is_named():
    table, name = gains_of(made_up_result(TUNED))
    assert name == "plain, learning_rate 0.003"
    np.testing.assert_allclose(table["gain"], [np.nan, 0.1, 0.15, 0.18])


@pytest.mark.parametrize("runs", [TUNED, TUNED[1::2]], ids=["settings", "no settings"])
def test_no_methods_are_compared_at_an_added_level(runs):
    added = [
        run(method, 0.8, validation=0.6, learning_rate=0.02, noise_level=0.2)
        for method in ("plain", "gce")
    ]
    result = made_up_result(runs, added, validation=0.1)
    assert result.selected()["noise_level"].tolist() == [0.4, 0.4]
    assert "0.2" not in result.latex().splitlines()[3]
    assert not any("At noise level 0.2" in sentence for sentence in sentences_of(result))
    table, _ = gains_of(result)
    assert table["gain"][-2:].isna().all()

    [chart] = [x for x in chart_data(table, result)["charts"] if x["axis"] == "Step"]
    names = [name for name, _ in chart["settings"]]
    assert names == ["uniform noise, level 0.2", "uniform noise, level 0.4"]


def test_a_mean_that_lacks_seeds_says_so():
    result = made_up_result([run("gce", 0.5, ece=None), run("gce", 0.7, ece=0.04, seed=1)])
    line = result.latex("test_accuracy", "ece").splitlines()[6]
    assert line == r"gce & $60.00 \pm 14.14$ & $4.00$ (1 of 2 seeds) \\"
    details = tables.other_details(result.named_table())
    assert details["calibration error, %"].tolist() == ["4.0 (1 of 2 seeds)"]
    [note] = result.notes
    assert note.startswith("Detection and calibration are unknown for 1 of 2 runs")


def test_chance_counts_only_the_classes_that_have_test_rows():
    class_rows = [96, 0, 4]
    balanced = chance_on(class_rows, "balanced_accuracy")
    # The standard error is sqrt(0.25 / 96 + 0.25 / 4) / 2.
    assert balanced == ("guessing", 0.5, pytest.approx(0.12758, abs=1e-5))
    assert balanced.is_beaten_by(0.76) and not balanced.is_beaten_by(0.75)
    plain = chance_on(class_rows, "test_accuracy")
    assert plain[1:] == (0.96, pytest.approx(0.0196, abs=1e-5))  # sqrt(0.96 * 0.04 / 100)


def test_no_method_is_best_where_none_beats_chance():
    chance = chance_on([735, 265], "test_accuracy")
    assert sentences_of(made_up_result([run("plain", 0.701), run("gce", 0.6)]), chance) == [
        "At noise level 0.4, no method is clearly better than always answering the commonest "
        "class, which gives 73.5%. The highest mean is 70.1%."
    ]


def falling_curves(test_class_rows):
    """Returns curves at the levels 0 and 0.4. With [80, 20] rows, 88% is needed to beat chance."""
    curves = {"plain": (0.87, 0.435), "gce": (0.9, 0.45), "sce": (0.6, 0.6), "elr": (None, None)}
    runs = [
        run(method, accuracy, noise_level=level)
        for method, curve in curves.items()
        for level, accuracy in zip((0, 0.4), curve, strict=True)
    ]
    return made_up_result(runs, test_class_rows=test_class_rows)


def test_a_curve_that_never_beats_chance_has_no_breaking_point():
    result = falling_curves([80, 20])
    points = result.breaking_points()
    assert points["at_chance"].tolist() == [True, False, True, False]
    expected = [np.nan, 0.08, np.nan, 0]  # gce loses 50% over 0.4, and so 10% over 0.08.
    assert points["breaking_point"].tolist() == pytest.approx(expected, nan_ok=True)
    assert tables.overview(result.named_table(), result.chance)["breaking point"].tolist() == [
        "never clearly beats chance",
        "0.1 (between 0 and 0.4)",
        "never clearly beats chance",
        "0 (runs failed)",
    ]
    assert "Chance is 80.0%, from always answering the commonest class." in repr(result)
    assert sentences_of(result, result.chance)[-2:] == [
        "elr breaks at 0 (runs failed) and gce at 0.1 (between 0 and 0.4).",
        "There is no breaking point for plain and sce, whose accuracy is never clearly above the "
        "80.0% of always answering the commonest class.",
    ]


def test_a_folder_that_does_not_know_chance_keeps_its_breaking_points():
    result = falling_curves(test_class_rows=None)
    assert result.breaking_points()["breaking_point"][0] == pytest.approx(0.08)
    assert "Chance is unknown" in repr(result)


def test_under_an_imbalance_figures_and_gains_have_the_balanced_accuracy():
    runs = [
        run(f"m{number}", 0.9, classes=[1, number / 10], imbalance=10, noise_level=level)
        for number in range(9)
        for level in (0, 0.4)
    ]
    result = made_up_result(runs)
    table, _ = gains_of(result)
    columns = ["test_accuracy", "headline_accuracy", "gain"]
    assert table[columns].iloc[-1].tolist() == pytest.approx([0.9, 0.9, 0.4])
    assert table[columns].iloc[2].tolist() == pytest.approx([0.9, 0.55, 0.05])
    axes = figure_of(result, "methods").axes[0]
    assert axes.get_ylabel() == "Balanced accuracy (%)"
    assert list(axes.lines[-1].get_ydata()) == [50, 50]


def test_the_open_class_table_is_of_the_hardest_level_that_beats_chance():
    accuracies = {(1, 0.8): 0.9, (10, 0): 0.8, (10, 0.4): 0.7, (10, 0.6): 0.55, (10, 0.8): 0.5}
    result = made_up_result(
        [run("gce", x, imbalance=i, noise_level=level) for (i, level), x in accuracies.items()]
    )

    def open_titles(chance):
        return [x.title for x in class_tables(result.compared_table(), result, chance) if x.is_open]

    assert open_titles(Chance("", 0.5, 0.05)) == ["uniform noise, imbalance 10, level 0.4"]
    assert open_titles(Chance("", 0.9, 0.05)) == []
