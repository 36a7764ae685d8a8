"""A researcher's own method, noise and optimiser, from Python and from the command line."""

import dataclasses
import json
import logging
import re

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest

import noisyjax
from noisyjax import Grid, InputError, Method, Run, Training, fit, load_results, run_sweep
from noisyjax.methods import CountedQ, Gce
from noisyjax.training.engine.scheduler import Engine
from tests.conftest import ROOT
from tests.experiments.test_command import command
from tests.synthetic import make_blobs

pytestmark = pytest.mark.usefixtures("no_plots")
SHORT, ONE = Training(steps=37, evaluations=1), {"noise_levels": [0.2], "seeds": [0]}
EXAMPLES = re.findall(r"```python\n(.*?)```", (ROOT / "docs/own-methods.md").read_text(), re.S)
MINE = next(block for block in EXAMPLES if "class Bootstrap" in block)


@pytest.fixture(scope="module")
def guide():
    """The classes and functions that the guide defines."""
    names = {"__name__": __name__}
    for block in EXAMPLES:
        if re.search(r"^(class|def) ", block, re.M):
            exec(block, names)
    return names


def sweep(data, methods, training=SHORT, out=None, **axes):
    return run_sweep(data, Grid(methods=methods, **ONE | axes), training, out=out, progress=False)


def test_the_values_of_a_float_field_share_one_program(blobs, guide, caplog):
    bootstrap = guide["Bootstrap"]
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        result = sweep(blobs, [bootstrap(0.6), bootstrap(1)])
    assert sum("XLA compilation of jit(train)" in line for line in caplog.messages) == 1
    assert result.table()[["method", "beta"]].to_numpy().tolist() == [
        ["Bootstrap", 0.6],
        ["Bootstrap", 1.0],
    ]
    soft, hard, plain = (
        run.curve["train_loss"] for run in (*result.runs, *sweep(blobs, ["plain"]).runs)
    )
    assert hard == pytest.approx(plain, rel=1e-4) and abs(soft - plain) > 0.01


@pytest.mark.parametrize("name", ["SelfAdaptive", "JoCoR"])
def test_the_guides_deeper_methods_learn(blobs, guide, name):
    assert sweep(blobs, [guide[name]]).runs[0].test_accuracy > 0.95


def test_the_command_line_edits_and_replays(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.savez("b.npz", **dict(zip("xy", make_blobs(), strict=True)))
    words = ["--dataset=b.npz", "--steps=9", "--evaluations=1", "--seeds=0", "--noise_levels=0.2"]
    words += ["--methods=gce,mine.py:Bootstrap", "--param=beta=0.6,0.9", "--param=gce.q=0.5"]

    def ids(code, *more):
        (tmp_path / "mine.py").write_text(code)
        command(*(more or [*words, "--out=out"]))
        return load_results("again" if more else "out").table().set_index("run_id")

    first = ids(MINE)
    assert first[["q", "beta"]].fillna(0).to_numpy().tolist() == [[0.5, 0], [0, 0.6], [0, 0.9]]
    assert "Bootstrap, beta 0.6" in capsys.readouterr().out
    replay = ["--config=out/config.json", "--out=again"]
    pd.testing.assert_frame_equal(ids(MINE, *replay, "--methods=mine.py:Bootstrap"), first)
    with pytest.raises(SystemExit):
        command(*replay)
    assert "never loads code by itself" in capsys.readouterr().err

    edited = ids(MINE.replace("return -", "return -2 * "))
    assert edited.index.isin(first.index).tolist() == [True, False, False]
    monkeypatch.delattr(Engine, "start")
    pd.testing.assert_frame_equal(ids(MINE + "# A comment is no edit.\n"), first)
    (tmp_path / "mine.py").unlink()
    assert len(load_results("out").runs) == 3 and len(list(tmp_path.glob("out/runs/*"))) == 5


def scaled(factor):
    class Loss(Method):
        def loss(self, logits, labels):
            return factor * super().loss(logits, labels)

    return Loss


def test_two_classes_of_one_name_share_nothing(blobs):
    once, twice = sweep(blobs, [scaled(1.0), scaled(2.0)], Training(steps=1)).runs
    assert (once.spec.method, twice.spec.method) == ("Loss", "Loss #2")
    assert twice.curve["train_loss"] == pytest.approx(2 * once.curve["train_loss"])


@dataclasses.dataclass(frozen=True)
class Hooks(Method):
    """Counts its epochs, and reports them in place of a Q, with a parameter that it trains."""

    gamma: float = 2.0

    def init(self, run):
        return 0.0

    def init_params(self, run):
        return 0.0

    def optimizer(self, run):
        return optax.sgd(self.gamma)

    def objective(self, model, state, batch):
        return self.loss(model(batch.x), batch.labels) - model.params, state

    def after_epoch(self, state, logits, run):
        return state + 1

    def transition_matrix(self, state, params):
        return jnp.eye(3).at[0, :2].set(jnp.stack([state, params]))

    def refit(self, q, probabilities, labels, trusted):
        return q.at[0, 2].set(len(probabilities))


def test_every_hook_is_called(blobs):
    result = sweep(blobs, [Hooks()], Training(epochs=3, evaluations=2))
    assert result.runs[0].q[0].tolist() == pytest.approx([2, 2 * 71, 3000])
    assert result.table()[["gamma", "method_gamma"]].to_numpy().tolist() == [[1, 2]]


def having(base=Method, **attributes):
    return type("Mine", (base,), attributes)


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (having(loss=lambda _, z, y: z.mean()), r"Mine.loss must .* \(128,\), but gave shape \(\)"),
        (having(loss=lambda _, z, y: z[:, :1]), r"but gave shape \(128, 1\)"),
        (having(loss=lambda _, z, y: np.log(z).sum(1)), r"Mine fails in <lambda> \(.*jax.numpy"),
        (having(Gce, loss=lambda m, z, y: z[:, 0] if m.q > 0 else 0), "Mine fails.*jnp.where"),
        (having(objective=lambda _, model, s, b: model(b.x)[:, 0]), "two things"),
        (having(objective=lambda _, model, s, b: (model(b.x), s)), "a loss for each row"),
        (having(objective=lambda _, model, s, b: (model(b.x, 1)[:, 0], s)), "no network 1"),
        (having(objective=lambda _, m, s, b: (m(b.x)[:, 0], b.labels)), "a state like init's"),
        (having(CountedQ, loss=lambda _, z, y: z[:, 0]), "overrides loss, but objective never"),
        (having(refit=lambda _, q, *rest: q), "overrides refit"),
        (having(losses=lambda _, z, y: z[:, 0]), "losses, which is no hook"),
        (having(__annotations__={"beta": float}, beta=0.5), "beta, but not as a field"),
        (dict, "dict is no method"),
    ],
    ids=range(13),
)
def test_a_method_that_cannot_train_is_refused_first(blobs, tmp_path, method, message):
    with pytest.raises(InputError, match=message):
        sweep(blobs, ["plain", method], out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"bta": [1]}, "No chosen method has the field bta. Their fields: plain: none; gce: q"),
        ({"plain.q": [1]}, "field plain.q"),
        ({"q": [2]}, "needs a q above 0"),
        ({"q": ["half"]}, "Gce"),
    ],
)
def test_a_bad_field_is_refused(blobs, params, message):
    with pytest.raises(InputError, match=message):
        sweep(blobs, ["plain", "gce"], params=params)


def test_own_noise_is_recorded_under_its_name(blobs, guide, lopsided_q, tmp_path):
    def first_rows(labels, level):
        return np.where(
            np.arange(len(labels)) < level * len(labels) / parts, (labels + 1) % 3, labels
        )

    def shares():
        table = sweep(blobs, ["plain"], out=tmp_path, noise=[first_rows, lopsided_q]).table()
        return table.set_index(table["noise"].str[:6])["realised_noise"].to_dict()

    parts = 2
    assert shares() == {"first_": 0.1, "matrix": pytest.approx(0.2 * 0.28, abs=0.012)}
    parts = 4
    assert shares()["first_"] == 0.05 and len(load_results(tmp_path).runs) == 2
    assert sweep(blobs, ["plain"], noise=[guide["to_first_class"]]).runs[0].realised_q[0, 1] > 0.1
    for noise, message in [
        (lambda labels: labels + 1, "integers from 0 to 2"),
        (lambda y: y, "takes y. Name its arguments"),
        (lambda labels: np.random.default_rng().permutation(labels), "other labels each time"),
        (lopsided_q.T, "transpose it"),
        ("cifar_asymmetric", "needs CIFAR-10's classes"),
    ]:
        with pytest.raises(InputError, match=message):
            sweep(blobs, ["plain"], noise=[noise])


def test_another_optimizer_is_another_folder(blobs, tmp_path):
    training = dataclasses.replace(SHORT, optimizer=optax.adam(0.01), weight_decay=None)
    assert sweep(blobs, ["plain"], training, tmp_path).runs[0].test_accuracy > 0.95
    assert (
        "own optimizer" in json.loads((tmp_path / "config.json").read_text())["setup"]["optimizer"]
    )
    with pytest.raises(InputError, match="another optimizer"):
        sweep(blobs, ["plain"], dataclasses.replace(training, optimizer=optax.adam(0.02)), tmp_path)
    with pytest.raises(InputError, match="keeps its own learning_rate"):
        sweep(blobs, ["plain"], training, learning_rate=[0.1, 0.2])


def test_fit_returns_models_in_memory(tmp_path):
    x, y = make_blobs(3000)
    names = np.array(["ant", "bee", "cow"])[y]
    runs = ["co_teaching", Run("co_teaching", learning_rate=1e-9)]
    good, idle = fit((x, names), runs, SHORT, progress=False)
    assert (good.model.predict(x) == names).mean() > 0.95 > (idle.model.predict(x) == names).mean()
    good.model.save(tmp_path / "m.npz")
    np.testing.assert_array_equal(
        noisyjax.load_model(tmp_path / "m.npz").predict_proba(x), good.model.predict_proba(x)
    )
    with pytest.raises(InputError, match="needs the true labels"):
        fit((x, y), ["known_q"])
