"""A kind of label is one object: a new one needs no change outside its own class and `TASKS`."""

import ast
import dataclasses
import json
import re

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.neighbors import KNeighborsRegressor

from noisyjax import InputError, Training, fit, load_dataset, run_audit, tasks
from noisyjax.scoring.evidence import Evidence
from noisyjax.tasks.base import Match, ReadLabels, Recipe, Targets, Task, Words
from noisyjax.tasks.learners import DefaultLearners, TargetLearner
from tests.conftest import ROOT


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Bearings(Task):
    """Compass bearings such as "N 350", between which 359 and 1 are neighbours."""

    name = "bearing"
    words = Words("are bearings", "Type a bearing…", "No bearing", "The right bearing")
    recipe = Recipe(steps_per_root_row=20, jitters=(0.03,))
    output_names = ("north", "east")

    @classmethod
    def recognise(cls, cells):
        texts = cells.columns[0].texts
        return Match.YES if all(re.fullmatch(r"N \d+", text) for text in texts) else Match.NO

    @classmethod
    def read(cls, cells, others, *, is_named):
        column = cells.columns[0]
        degrees = np.array([int(text[2:]) for text in column.texts])[column.codes]
        empty = cls(names=(), values=degrees[:0])
        return ReadLabels(*empty.with_row_values(degrees, np.ones(len(degrees), bool)))

    def write(self, cells, rows, labels, decided):
        return [[label] for label in labels]

    def read_typed(self, source, texts, *, are_plain):
        return [self.name_of(int(text.removeprefix("N"))) for text in texts]

    def describe(self):
        return "bearings"

    def name_of(self, value):
        return f"N {value % 360}"

    def targets(self, labels):
        angles = np.radians(self.values)
        return Targets(labels.y, np.float32([np.cos(angles), np.sin(angles)]).T)

    @staticmethod
    def loss(outputs, targets):
        return jnp.abs(outputs - targets).sum(-1)

    def default_learners(self, labels, seed):
        learner = self.users_learner(KNeighborsRegressor(9), labels, None)
        return DefaultLearners(learner, learner, learner)

    def users_learner(self, model, labels, typed_labels):
        return TargetLearner(lambda: clone(model), *self.targets(labels))

    def score(self, predictions, labels):
        north, east = predictions.values.mean(0).T
        expected = np.degrees(np.arctan2(east, north)).round().astype(int) % 360
        error = abs((self.values[labels.y] - expected + 180) % 360 - 180)
        return Evidence(
            log_odds=(error - 90) / 10,
            suggestion=expected,
            p_suggestion=np.full(len(error), 0.5),
            share=np.mean(error > 90),
            informative=True,
            agrees=error < 90,
        )


def test_a_fourth_task_goes_through_the_whole_audit(tmp_path, monkeypatch):
    monkeypatch.setattr(tasks, "TASKS", [Bearings, *tasks.TASKS])
    truth = np.random.default_rng(0).integers(360, size=300)
    given = np.where(np.arange(300) < 9, (truth + 180) % 360, truth)
    frame = pd.DataFrame({"u": np.cos(np.radians(truth)), "v": np.sin(np.radians(truth))})
    frame.assign(label=[f"N {degrees}" for degrees in given]).to_csv(
        tmp_path / "t.csv", index=False
    )

    result = run_audit(
        tmp_path / "t.csv",
        verified=pd.DataFrame({"id": [0], "label": [f"N{truth[0]}"], "sample": "chosen"}),
        training=Training(steps=60),
        folds=2,
        save_corrected=True,
        out=tmp_path / "out",
        progress=False,
    )

    assert result.summary["task"] == "bearing" and "300 rows, bearings" in repr(result)
    assert sorted(result.labels.query("flagged == 1")["id"]) == list(range(9))
    assert json.loads((tmp_path / "out/config.json").read_text())["setup"]["members"] == 1
    assert "Type a bearing…" in (tmp_path / "out/report.html").read_text()
    corrected = pd.read_csv(tmp_path / "out/corrected/t.csv")["label"]
    assert corrected.tolist() == [f"N {degrees}" for degrees in [truth[0], *given[1:]]]
    with pytest.raises(InputError, match="are bearings"):
        fit(load_dataset(tmp_path / "t.csv"))


def test_no_code_outside_the_tasks_asks_which_task_it_has():
    task_names = {task.name for task in tasks.TASKS}
    task_modules = {task.__module__ for task in tasks.TASKS}
    offences = []
    for path in (ROOT / "noisyjax").rglob("*.py"):
        if path.is_relative_to(ROOT / "noisyjax/tasks"):
            continue
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module in task_modules:
                offences.append(f"{path}:{node.lineno}")
            elif isinstance(node, ast.Compare) and "task" in ast.unparse(node).lower():
                text = ast.unparse(node)
                if "DEFAULT_TASK" in text or any(repr(name) in text for name in task_names):
                    offences.append(f"{path}:{node.lineno}")
    for path in (ROOT / "noisyjax/review/web").glob("*.html"):
        offences += re.findall(r"task(?:\.name)? *[=!]=", path.read_text())
    for path in (ROOT / "noisyjax/review/web/scripts").glob("*.js"):
        if path.name != "tasks.js" and "data.task" in path.read_text():
            offences.append(path.name)
    assert not offences
