"""Data that stays on disk gives the results of data in memory."""

import os

import numpy as np
import pytest

from noisyjax import (
    Ambiguity,
    Dataset,
    Grid,
    InputError,
    Training,
    load_dataset,
    run_audit,
    run_sweep,
)
from noisyjax.data import streamed
from noisyjax.training.engine import feed as batches
from tests.synthetic import make_blobs, make_pictures


@pytest.fixture
def little_memory(monkeypatch):
    def shrink():
        monkeypatch.setattr(streamed, "RESIDENT_BYTES", 0)
        monkeypatch.setattr(streamed, "_BLOCK_BYTES", 2000)
        monkeypatch.setattr(batches, "_CHUNK_BYTES", 20_000)

    return shrink


@pytest.mark.parametrize("seed", range(5))
def test_rows_read_from_a_file_are_the_arrays(tmp_path, little_memory, seed):
    random = np.random.default_rng(seed)
    array = random.normal(size=(200, 3, 2))
    np.save(tmp_path / "x.npy", array)
    little_memory()
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    rows, mask = random.integers(150, size=300), random.random(200) < 0.7
    whole, part = streamed.from_memmap(mapped), streamed.from_memmap(mapped[50:])
    for index in (rows, np.sort(rows), mask, slice(7, None, 3), slice(0), -1):
        np.testing.assert_array_equal(whole[index], array[index])
    np.testing.assert_array_equal(part[rows], array[50:][rows])
    both = streamed.joined([array[:20], streamed.pick(whole, mask)])
    np.testing.assert_array_equal(list(both), np.concatenate([array[:20], array[mask]]))


@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray])
def test_archives_and_folders_of_arrays_stream(tmp_path, little_memory, layout):
    x, y = make_pictures(side=12)
    stored = layout(np.moveaxis(x, 3, 1).astype(">f8"))
    np.savez(tmp_path / "a.npz", y=y, x=stored)
    np.save(tmp_path / "x.npy", stored)
    np.save(tmp_path / "y.npy", y)
    small = load_dataset(tmp_path / "a.npz", image_size=6).x
    little_memory()
    for source in (tmp_path / "a.npz", tmp_path):
        data = load_dataset(source, split="train[5:]")
        assert isinstance(data.x, streamed.Streamed) and data.x.dtype == np.float32
        np.testing.assert_array_equal(data.x[:], x[5:])
        np.testing.assert_array_equal(load_dataset(source, image_size=6).x[:], small)


def test_faults_in_streamed_data_are_named(tmp_path, little_memory):
    x, y = make_blobs()
    np.save(tmp_path / "x.npy", x)
    x[512, 3] = np.nan
    np.savez(tmp_path / "nan.npz", x=x, y=y)
    np.savez(tmp_path / "pickled.npz", x=x.astype(object), y=y)
    little_memory()
    with pytest.raises(InputError, match="NaN in row 512"):
        load_dataset(tmp_path / "nan.npz")
    with pytest.raises(InputError, match="pickled"):
        load_dataset(tmp_path / "pickled.npz")
    data = Dataset.from_arrays(np.load(tmp_path / "x.npy", mmap_mode="r"), y)
    written = (tmp_path / "x.npy").stat().st_mtime_ns
    with (tmp_path / "x.npy").open("r+b") as file:
        file.truncate(1000)
    with pytest.raises(InputError, match="has changed while"):
        data.x[:]
    os.utime(tmp_path / "x.npy", ns=(written, written))  # As if cut after that check.
    with pytest.raises(InputError, match="cut short"):
        data.x[:]


def test_a_streamed_sweep_and_audit_match_those_in_memory(tmp_path, little_memory):
    np.savez(tmp_path / "a.npz", **dict(zip("xy", make_pictures(400), strict=True)))
    grid = Grid(methods=["counted_q"], noise=["pair", "instance"], noise_levels=[0.3], seeds=[0, 1])
    options = {"training": Training(steps=20, batch_size=16, evaluations=2), "model": "mlp"}

    def results():
        swept = run_sweep(
            tmp_path / "a.npz", grid, ambiguity=Ambiguity(), progress=False, **options
        )
        return swept.runs, run_audit(tmp_path / "a.npz", folds=2, progress=False, **options).labels

    expected, labels = results()
    little_memory()
    runs, streamed_labels = results()
    assert streamed_labels.equals(labels)
    for run, twin in zip(runs, expected, strict=True):
        assert (run.run_id, run.test_accuracy) == (twin.run_id, twin.test_accuracy)
        np.testing.assert_equal([run.q, run.ambiguous], [twin.q, twin.ambiguous])
        np.testing.assert_allclose(run.curve["train_loss"], twin.curve["train_loss"], rtol=1e-5)
