"""What a paper needs: long tails, published noise, augmentation, tables and event files."""

import flax.linen as nn
import jax
import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageEnhance, ImageOps

from noisyjax import (
    Dataset,
    Grid,
    InputError,
    Training,
    load_model,
    load_results,
    run_audit,
    run_sweep,
)
from noisyjax.core import randaugment
from noisyjax.core.inputs import Inputs
from noisyjax.noise.published import published_flips
from noisyjax.progress import TrainingBar
from noisyjax.sweep.report.latex import latex_table
from noisyjax.training.views import view
from tests.experiments.test_command import command
from tests.sweep.test_conclusion import rows_of
from tests.synthetic import make_pictures

pytestmark = pytest.mark.usefixtures("no_plots")


@pytest.fixture(scope="module")
def tails(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tails")
    x, y = make_pictures(306)
    x_test, y_test = make_pictures(40, seed=1)
    np.savez(folder / "d.npz", x_train=x, y_train=y, x_test=x_test, y_test=y_test)
    words = "--imbalance=1,100 --noise_levels=0.4 --seeds=0 --methods=plain --augment=randaugment"
    words += " --model=mlp --steps=6 --evaluations=3 --clean_size=6 --noplots --save_labels"
    words += f" --tensorboard --save_models --dataset={folder / 'd.npz'} --out={folder / 'out'}"
    command(*words.split())
    return load_results(folder / "out")


def test_imbalance_falls_exponentially_before_the_noise(tails):
    rows = tails.noisy_labels(tails.runs[1])
    train = rows.query("role == 'train'")
    assert train["true_label"].value_counts().sort_index().tolist() == [100, 10, 1]
    assert (train["label"] != train["true_label"]).sum() == round(0.4 * 111)
    assert len(rows) == rows["id"].nunique() == 117 and tails.runs[0].spec.train_size == 300


def test_accuracy_by_class_and_its_table(tails):
    run = tails.runs[1]
    x, y = make_pictures(40, seed=1)
    right = pd.Series(load_model(tails.folder / f"models/{run.run_id}.npz").predict(x) == y)
    stored = pd.read_csv(tails.folder / "classes.csv").query("run_id == @run.run_id")
    expected = right.groupby(y).mean()
    np.testing.assert_allclose(stored["test_accuracy"], expected, atol=1e-6)
    assert f"${100 * expected.mean():.2f}$" in (tails.folder / "table.tex").read_text()


def test_tensorboard_reads_the_curves(tails):
    reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    run = tails.runs[0]
    [folder] = tails.folder.glob(f"tensorboard/plain-*{run.run_id[:8]}")
    events = reader.EventAccumulator(str(folder)).Reload().Scalars("test_accuracy")
    assert [event.step for event in events] == [2, 4, 6]
    np.testing.assert_allclose([event.value for event in events], run.curve["test_accuracy"])


def test_only_a_lead_over_every_rival_that_the_paired_test_supports_is_bold():
    accuracies = {
        "a": [[0.9, 0.8, 0.7], [0.9, 0.8, 0.7]],
        "b": [[0.89, 0.79, 0.689], [0.89, 0.79, 0.689]],  # Always about a point behind.
        "c": [[0.5, 0.4, 0.3], [0.2, 0.9, 0.7]],  # At the second level, behind only by luck.
        "d": [[1, 1, np.nan], [0.1, 0.05, 0]],
    }
    rows = rows_of(accuracies, levels=[0, 1])
    table = pd.DataFrame(rows).assign(panel="p", oracle=0, best_accuracy=0.95)
    lines = latex_table(table, ["best_accuracy", "test_accuracy"]).splitlines()
    assert lines[4] == r" & best & last & best & last \\"
    same = r"$95.00 \pm 0.00$"
    assert lines[6] == rf"a & {same} & $\mathbf{{80.00}} \pm 10.00$ & {same} & $80.00 \pm 10.00$ \\"
    assert lines[9].startswith("d & 1 of 3 failed & 1 of 3 failed & $95")


def test_published_maps():
    digits = published_flips("mnist_asymmetric", list("0123456789")).argmax(0)
    assert digits.tolist() == [0, 1, 7, 8, 4, 6, 5, 1, 8, 9]
    moves = published_flips("superclass", [str(n) for n in range(100)]).argmax(0)
    assert moves[[4, 30, 55, 72, 95]].tolist() == [30, 55, 72, 95, 4]  # The aquatic mammals.
    assert moves[[0, 51, 53, 57, 83]].tolist() == [51, 53, 57, 83, 0]  # Fruit and vegetables.
    assert sorted(moves) == list(range(100))


PIXELS = np.random.default_rng(0).integers(30, 200, size=(32, 32, 3), dtype=np.uint8)
PILLOW = {
    "identity": lambda image: image,
    "autocontrast": ImageOps.autocontrast,
    "equalize": ImageOps.equalize,
    "posterize": lambda image: ImageOps.posterize(image, 6),
    "solarize": lambda image: ImageOps.solarize(image, 128),
} | {
    name.lower(): lambda image, name=name: getattr(ImageEnhance, name)(image).enhance(0.55)
    for name in ("Color", "Contrast", "Brightness", "Sharpness")
}


@pytest.mark.parametrize("name", randaugment.RECOLOURINGS)
def test_a_recolouring_is_pillows(name):
    ours = jax.jit(randaugment.RECOLOURINGS[name])(PIXELS[None] / 255, np.full((1, 1, 1, 1), -0.5))
    np.testing.assert_allclose(
        255 * ours[0].clip(0, 1), PILLOW[name](Image.fromarray(PIXELS)), atol=1.5
    )


def test_moves_are_pillows_and_cutout_is_a_box():
    image = Image.fromarray(PIXELS)
    grey = {"fillcolor": (128, 128, 128)}
    affine = [
        (1, 0.3, -4.8, 0, 1, 0),
        (1, 0, 0, 0.3, 1, -4.8),
        (1, 0, 9.6, 0, 1, 0),
        (1, 0, 0, 0, 1, 9.6),
    ]
    theirs = [image.rotate(30, **grey)]
    theirs += [image.transform(image.size, Image.Transform.AFFINE, x, **grey) for x in affine]
    ours = 255 * jax.jit(randaugment.moved)(np.stack([PIXELS / 255] * 5), np.eye(5))
    assert (abs(ours - np.array(theirs)) < 1).mean((1, 2, 3)).min() > 0.98
    cut = np.asarray(randaugment.cutout(jax.random.key(0), np.ones((200, 8, 8, 1)))) == 0.5
    assert set(cut.sum((1, 2, 3))) == {4, 6, 8, 9, 12, 16}


def test_a_crop_fills_with_black_and_an_own_augmentation_is_checked(blobs):
    inputs = Inputs(
        np.full((50, 4, 4, 2), 200, np.uint8), np.float32([100, 50]), np.float32([50, 10])
    )
    x = view(
        Training(crop=2, augment=lambda key, x: -x),
        None,
        inputs,
        inputs.take(np.arange(50)),
        jax.random.key(0),
    )
    assert {tuple(pixel) for pixel in np.reshape(x, (-1, 2)).tolist()} == {(-2, -15), (2, 5)}
    with pytest.raises(InputError, match="must return x's shape"):
        run_sweep(blobs, training=Training(augment=lambda key, x: x[0]))


def test_many_classes_need_no_matrix():
    y = np.arange(60_000) % 20_000
    data = Dataset.from_arrays(np.arange(60_000.0)[:, None], y, np.zeros((99, 1)), y[:99])
    grid = Grid(methods=["plain"], noise=["pair"], noise_levels=[0.3], seeds=[0])
    training = Training(steps=1, batch_size=16, evaluations=1)
    result = run_sweep(data, grid, training, model=nn.Dense(20_000), progress=False)
    [run] = result.runs
    rows = result.noisy_labels(run)
    moves = ((rows["label"] - rows["true_label"]) % 20_000).value_counts().to_dict()
    assert (moves, run.realised_q, run.status) == ({0: 42_000, 1: 18_000}, None, "ok")
    with pytest.raises(InputError, match=r"posterior_q keeps a matrix.*at most 2,000"):
        run_sweep(data, Grid(methods=["posterior_q"]))
    with pytest.raises(InputError, match="audit's limit of 2,000"):
        run_audit(data)


def test_the_time_left_counts_compiling_once_for_each_program(monkeypatch):
    # A minute to compile the steps, and nine seconds the scoring. Otherwise ten steps a second.
    ticks = iter([0, 61, 71, 72, 73, 74])
    monkeypatch.setattr("noisyjax.progress.time", type("Clock", (), {"monotonic": ticks.__next__}))
    with TrainingBar(2, 350, True, programs=2) as bar:
        bar.begin_program()
        for _ in range(5):
            assert str(bar).endswith("? left")
            bar.update(0)
            bar.update(10)
        assert str(bar).endswith("01:39 left")  # 300 steps, and 69 seconds for the other program.


def test_the_steps_in_a_checkpoint_do_not_shorten_the_time_left(monkeypatch):
    ticks = iter(range(6))  # Ten steps a second.
    monkeypatch.setattr("noisyjax.progress.time", type("Clock", (), {"monotonic": ticks.__next__}))
    with TrainingBar(1, 1000, True) as bar:
        bar.begin_program()
        bar.skip(650)
        for _ in range(5):
            bar.update(10)
        assert str(bar).startswith(" 70%") and str(bar).endswith("00:30 left")
