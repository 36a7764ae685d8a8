"""Levels that are added where curves break: which, in which folders, and under one progress bar."""

import json
import re
import shutil

import numpy as np
import pytest

from noisyjax import Dataset, Grid, load_results, run_sweep
from noisyjax.sweep.planning.layout import lay_out
from noisyjax.sweep.planning.problem import build_problem
from noisyjax.sweep.planning.refinement import Forecast, finer_specs
from noisyjax.sweep.report.chance import Chance
from tests.experiments.test_command import command
from tests.sweep.made_up import made_up_run
from tests.sweep.test_conclusion import NO_CHANCE
from tests.sweep.test_protocol import RECIPE, X, Y

pytestmark = pytest.mark.usefixtures("no_plots")
FLAGS = ["--methods=gce", "--seeds=0", "--steps=40", "--evaluations=2", "--validation=0.2"]
FLAGS += ["--learning_rate=0.01", "--noplots"]


def bent(level):
    return 1 - (level / 0.96) ** 4  # It is 0.9 at the level 0.54.


def runs_on(curve, levels, method="sce", seeds=(0, 1)):
    return [made_up_run(method, curve(x), noise_level=x, seed=s) for s in seeds for x in levels]


@pytest.mark.parametrize(
    ("fails_from", "added"),
    [(1, [0.32, 0.48, 0.56]), (0.96, [0.32, 0.48, 0.56]), (0.3, [0.32, 0.16, 0.24]), (0, [])],
)
def test_levels_are_added_until_a_curve_breaks_where_it_should(fails_from, added):
    def curve(level):
        return None if level >= fails_from else bent(level)

    runs = runs_on(curve, [0, 0.64, 0.96])
    levels = []
    while finer := finer_specs([run.spec for run in runs], runs, "test_accuracy", NO_CHANCE):
        [level] = {spec.noise_level for spec in finer}
        assert [spec.seed for spec in finer] == [0, 1]
        levels.append(level)
        runs += runs_on(curve, [level])
    assert levels == added


def test_no_level_is_added_to_a_curve_that_never_beats_chance():
    runs = runs_on(bent, [0, 0.64, 0.96])
    specs = [run.spec for run in runs]
    chance = Chance("", accuracy=0.97, standard_error=0.02)  # The curve starts at 1, under 1.01.
    assert finer_specs(specs, runs, "test_accuracy", chance) == {}
    forecast = Forecast(specs, "test_accuracy", chance)
    for run in runs:
        forecast.add_result(run)
    assert list(forecast.runs_to_come().values()) == [0]


def test_the_forecast_learns_from_each_curves_first_seed():
    levels = [0, 0.64, 0.8, 0.96]
    breaking = runs_on(bent, levels)
    flat = runs_on(lambda _: 0.9, levels, method="gce")
    forecast = Forecast([run.spec for run in breaking + flat], "test_accuracy", NO_CHANCE)

    def after(runs):
        for run in runs:
            forecast.add_result(run)
        return list(forecast.runs_to_come().values())

    assert after(breaking[:3]) == [4, 4]  # Two rounds of two seeds, as is usual.
    assert after(breaking[3:4]) == [6, 6]  # A gap of 0.64 is halved three times.
    assert after(flat[:4]) == [6, 0]
    assert after(runs_on(bent, [0.32], seeds=[0, 1, 7])) == [4, 0]  # Seed 7 is another grid's.


def test_only_levels_that_nobody_chose_are_refined():
    problem = build_problem(Dataset.from_arrays(X, Y), None)

    def after(stored, **axes):
        return lay_out(problem, Grid(methods=["gce"], seeds=[0], **axes), RECIPE, stored=stored)

    chosen = after(None, noise_levels=[0, 0.8])
    resumed = after(chosen.config, noise=["uniform", "pair"])
    assert not chosen.refined_noises and resumed.refined_noises == {"pair"}
    assert [
        (grid["noise_levels"], "default_levels" in grid) for grid in resumed.config["grids"]
    ] == [
        ([0, 0.8], False),
        ([0, 0.33, 0.42, 0.5], True),
    ]
    assert after(resumed.config, noise=["pair"]).refined_noises == {"pair"}


@pytest.fixture(scope="module")
def refined(tmp_path_factory):
    root = tmp_path_factory.mktemp("refined")
    np.savez(root / "d.npz", x=X, y=Y)
    command(f"--dataset={root}/d.npz", *FLAGS, f"--out={root}/a")
    return load_results(root / "a")


@pytest.fixture
def folder(refined, tmp_path):
    return shutil.copytree(refined.folder, tmp_path / "copy")


def added_levels(result):
    return result.named_table().query("is_added_level")["noise_level"].tolist()


def test_a_sweep_on_default_levels_refines_and_resumes(refined, folder, capsys):
    levels = refined.table()["noise_level"]
    assert refined.chance.accuracy == 40 / 99  # A fifth of the commonest class is 40 test rows.
    [point] = refined.breaking_points()["breaking_point"]
    assert len(levels) > 4 and levels[levels > point].min() - levels[levels <= point].max() < 0.101
    assert refined.latex().splitlines()[3] == r"Method & 0 & 0.44 & 0.56 & 0.67 \\"

    written = {path: path.stat().st_mtime_ns for path in folder.glob("runs/*")}
    command(f"--dataset={refined.config['dataset']}", *FLAGS, f"--out={folder}")
    assert {path: path.stat().st_mtime_ns for path in folder.glob("runs/*")} == written
    assert load_results(folder).config == refined.config
    assert "runs," not in capsys.readouterr().err  # There is no bar if nothing trains.


def test_a_level_stays_added_until_a_grid_asks_for_that_very_run(refined, folder, tmp_path, capsys):
    level, *other_levels = added_levels(refined)

    def sweep(*flags):
        words = [f"--dataset={refined.config['dataset']}", *FLAGS, f"--noise_levels={level}"]
        command(*words, *flags, f"--out={folder}")
        return load_results(folder)

    assert added_levels(sweep("--noise=pair")) == [level, *other_levels]
    assert added_levels(sweep("--learning_rate=0.02")) == [level, *other_levels]
    grown = sweep()
    assert added_levels(grown) == other_levels

    # Its grids repeat it, in a new folder and in its own.
    for out in (tmp_path / "again", folder):
        command(f"--config={folder}/report.html", f"--out={out}", "--noplots")
        assert load_results(out).named_table().equals(grown.named_table())
    assert "not the same" not in capsys.readouterr().out


def test_a_folder_keeps_the_note_that_its_data_has_changed(refined, tmp_path):
    np.savez(tmp_path / "d.npz", x=X + 1, y=Y)
    words = [f"--dataset={tmp_path}/d.npz", "--noise_levels=0", f"--out={tmp_path}/c"]
    for flags in ([f"--config={refined.folder}", "--noplots"], FLAGS):
        command(*words, *flags)
        notes = json.loads((tmp_path / "c/config.json").read_text())["notes"]
        assert notes[-1].startswith("The data is not the same")
        assert "The data is not the same" in (tmp_path / "c/report.html").read_text()


def test_one_bar_spans_all_rounds(capsys):
    grid = Grid(methods=["gce"], seeds=[0], learning_rate=[0.01])
    result = run_sweep(Dataset.from_arrays(X, Y), grid, RECIPE)
    [bar] = capsys.readouterr().err.strip().split("\n")
    counts = re.findall(r"(\d+)%.*? (\S+) runs", bar)
    assert counts[0] == ("0", "0/~6")
    assert counts[-1] == ("100", f"{len(result.runs)}/{len(result.runs)}")
    assert len(added_levels(result)) == len(result.runs) - 4 > 0
