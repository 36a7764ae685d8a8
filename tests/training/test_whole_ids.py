"""Ids reach a module whole through every door, or the job is refused before it trains."""

import dataclasses
import json

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

from noisyjax import (
    Ambiguity,
    Dataset,
    Grid,
    InputError,
    Method,
    Run,
    Training,
    fit,
    load_dataset,
    load_model,
    run_audit,
    run_sweep,
)
from noisyjax.fitting.job import Job
from noisyjax.methods import METHODS
from noisyjax.training.views import view
from noisyjax.training.whole_ids import check_method_keeps_ids
from tests.one_step import one_run

# A row is a start mark, one to three words of its class, and padding. Neighbouring ids are of
# different classes, so rounding or blending them leaves nothing to learn.
RANDOM = np.random.default_rng(0)
Y = np.arange(300) % 3
X = np.zeros((300, 5), np.int64)
X[:, 0] = 1
X[:, 1:4] = 3000 + 3 * RANDOM.integers(0, 10, (300, 3)) + Y[:, None]
X[:, 1:4] *= np.arange(3) < RANDOM.integers(1, 4, (300, 1))
FRAME = pd.DataFrame(X.astype(float), columns=list("abcde")).assign(label=Y)
TRAINING = Training(steps=40, batch_size=32, learning_rate=0.05, evaluations=1)


class Bag(nn.Module):
    casts: bool = False

    @nn.compact
    def __call__(self, x):
        mask = (x != 0)[..., None]
        words = nn.Embed(3030, 4)(x.astype(int) if self.casts else x)
        return nn.Dense(3)((words * mask).sum(1) / mask.sum(1))


class Mixed(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(3)(jnp.hstack([nn.Embed(3030, 4)(x[:, 0].astype(int)), x[:, 1:]]))


def altering(change):
    class Altering(Method):
        def objective(self, model, state, batch):
            return self.loss(model(change(batch.key, batch.x)), batch.labels), state

    return Altering


def masked(key, x):
    return jnp.where(jax.random.bernoulli(key, 0.1, x.shape), 1, jnp.roll(x, 1, 1))


def blended(key, x):
    return (0.7 * x + 0.3 * x[::-1]).astype(int)


@pytest.fixture(scope="module")
def trained():
    training = dataclasses.replace(TRAINING, precision="bfloat16", jitter=0.1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jax, "default_backend", lambda: "gpu")  # A CPU rounds no inputs.
        [run] = fit((X, Y), ["mixup"], training, model=Bag(), progress=False)
    return run.model


def test_a_model_learns_from_ids_under_blending_jitter_and_bfloat16(trained, tmp_path):
    trained.save(tmp_path / "model.npz")
    loaded = load_model(tmp_path / "model.npz", Bag())
    assert (loaded.predict(X.astype(np.uint16)) == Y).all()
    assert Job(Dataset.from_arrays(X, Y), TRAINING, loaded).takes_ids


@pytest.mark.parametrize(("value", "said"), [(3030, "NaN for row 1"), (7.5, "no whole number")])
def test_a_model_refuses_to_predict_from_what_is_no_id(trained, value, said):
    with pytest.raises(InputError, match=said):
        trained.predict([X[0], [1, value, 0, 0, 0]])


@pytest.mark.usefixtures("no_plots")
def test_a_sweep_takes_ids_from_a_table_and_reuses_no_run_on_scaled_ones(tmp_path):
    FRAME.to_csv(tmp_path / "ids.csv", index=False)
    grid = Grid(methods=["posterior_q"], noise_levels=[0], seeds=[0])
    options = {"model": Bag(casts=True), "out": tmp_path / "out", "ambiguity": Ambiguity()}
    [run] = run_sweep(tmp_path / "ids.csv", grid, TRAINING, keep_models=True, **options).runs
    assert run.test_accuracy == 1
    assert (run.model.predict(FRAME[FRAME.columns[::-1]]) == Y).all()
    assert (run.model.predictions(tmp_path / "ids.csv")["label"] == Y).all()

    config = json.loads((tmp_path / "out/config.json").read_text())
    config["setup"]["model"] = config["setup"]["model"].removesuffix(" on whole ids")
    (tmp_path / "out/config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match="scaled this module's inputs"):
        run_sweep(tmp_path / "ids.csv", grid, TRAINING, **options)


def test_an_audit_finds_the_wrong_labels_of_a_frame_of_ids():
    frame = FRAME.assign(label=(Y + (np.arange(300) < 15)) % 3)
    result = run_audit(frame, model=Bag(), training=TRAINING, folds=2, progress=False)
    assert np.sum(result.labels.index[:15] < 15) >= 13


def test_a_model_that_had_scaled_ids_opens_but_starts_no_run(
    trained, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(trained, "header", trained.header | {"id_columns": [], "bound": 10.0})
    trained.save(tmp_path / "model.npz")
    earlier = load_model(tmp_path / "model.npz", Bag())
    assert "Train it again" in caplog.text
    with pytest.raises(InputError, match="trained on scaled ones"):
        fit((X, Y), model=earlier)


@pytest.mark.parametrize(
    "name", ["posterior_q", "mixup", "elr_plus", "dividemix", "ssr", "sop_plus"]
)
def test_the_methods_that_change_their_inputs_keep_ids_whole(name):
    plan, _, lane = one_run(METHODS[name](), X, Y, model=Bag())
    check_method_keeps_ids(plan, lane)


def test_a_users_method_or_augmentation_may_move_ids_but_not_compute_with_them():
    data = Dataset.from_arrays(X, Y)
    job = Job(data, Training(augment=masked), Bag())
    job.plan(Run(altering(masked)))
    with pytest.raises(InputError, match=r"Altering.objective computes with batch.x.*blend=f"):
        job.plan(Run(altering(blended)))
    with pytest.raises(InputError, match="The augmentation blended computes"):
        Job(data, Training(augment=blended), Bag())


def test_a_strong_view_keeps_each_id_in_its_column():
    x = np.arange(3000, dtype=np.float32).reshape(1000, 3)
    strong = view(Training(jitter=1), None, None, x, jax.random.key(0), strong=True, takes_ids=True)
    assert np.mean(strong != x) == pytest.approx(0.3, abs=0.03)
    assert (strong % 3 == np.arange(3)).all()


def test_beside_ids_only_columns_with_fractions_are_standardised(caplog):
    x = np.column_stack([X[:, 1], RANDOM.normal(5000, 900, 300), 1000 * Y])
    given = Job(Dataset.from_arrays(x, Y), TRAINING, Mixed()).inputs.take(np.arange(300))
    assert np.array_equal(given[:, ::2], x[:, ::2])
    assert [given[:, 1].mean(), given[:, 1].std()] == pytest.approx([0, 1], abs=1e-4)
    assert "does not look up column 2" in caplog.text
    x[7, 0] += 0.5
    with pytest.raises(InputError, match=r"column 0 of arrays as ids, but 30\d\d.5 is no whole"):
        Job(Dataset.from_arrays(x, Y), TRAINING, Mixed())


def test_bytes_are_not_divided_where_they_are_ids():
    data = Dataset.from_arrays((X % 200).astype(np.uint8), Y)
    inputs = Job(data, Training(standardise=False), Bag()).inputs
    assert np.array_equal(inputs.take(np.arange(300)), X % 200)


def test_a_module_that_sorts_measurements_into_bins_gets_them_scaled():
    class Binned(nn.Module):
        @nn.compact
        def __call__(self, x):
            return nn.Embed(16, 3)((4 * x + 8).clip(0, 15).astype(int)).sum(1)

    assert not Job(Dataset.from_arrays(X + 0.25, Y), TRAINING, Binned()).takes_ids


@pytest.mark.parametrize(
    ("frame", "said"),
    [
        (FRAME.assign(b=FRAME["b"] + 1), "go up to 3030"),
        (FRAME.assign(b=FRAME["b"] + 2**24), "past the limit of 16,777,215"),
        (FRAME.assign(c=FRAME["c"].mask(FRAME.index == 9)), "'c' .* no number in row 9"),
        (FRAME.assign(e=["red", "tan"] * 150), "'e' .* is no plain number"),
    ],
)
def test_cells_that_cannot_be_looked_up_are_refused(frame, said):
    with pytest.raises(InputError, match=said):
        fit(load_dataset(frame), model=Bag())
