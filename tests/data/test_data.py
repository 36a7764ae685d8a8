import gzip
import io
import struct
import zipfile

import numpy as np
import pandas as pd
import pytest

from noisyjax import Dataset, InputError, load_dataset
from noisyjax.data.formats.matrix import read_matrix
from tests.synthetic import idx_bytes

X = np.arange(24.0).reshape(6, 4)
Y = np.array([0, 1, 0, 1, 0, 1])
IMAGES = np.arange(6 * 5 * 7, dtype=np.uint8).reshape(6, 5, 7)


def archive(folder, **arrays):
    np.savez(folder / "data.npz", **arrays)
    return folder / "data.npz"


@pytest.fixture
def idx_folder(tmp_path):
    (tmp_path / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx_bytes(IMAGES)))
    (tmp_path / "train-labels.idx1-ubyte").write_bytes(idx_bytes(Y.astype(np.uint8)))
    return tmp_path


def test_the_embedded_sample_is_real_mnist(mnist_folder):
    sample, full = load_dataset("mnist_sample"), load_dataset(mnist_folder)
    assert (full.x.shape, full.x.dtype) == ((60_000, 28, 28, 1), np.uint8)
    assert full.y[:5].tolist() == [5, 0, 4, 1, 9]
    np.testing.assert_array_equal(sample.x, full.x[:8000])
    np.testing.assert_array_equal(sample.y_test, full.y_test[::5])


def test_idx_files_are_read_gzipped_or_not(idx_folder):
    (idx_folder / "._train-images-idx3-ubyte.gz").write_bytes(b"left by macOS")
    data = load_dataset(idx_folder, split="train[-4:]")
    np.testing.assert_array_equal(data.x[..., 0], IMAGES[2:])
    assert (data.y.tolist(), data.ids.tolist(), data.x_test) == ([0, 1, 0, 1], [2, 3, 4, 5], None)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("train-labels.idx1-ubyte", idx_bytes(Y.astype(np.uint8))[:-2], "truncated, at 4 bytes"),
        ("train-labels.idx1-ubyte", b"\0\0\x08\1\0", "truncated"),
        ("train-labels.idx1-ubyte", b"<html>Not found</html>", "not an IDX file"),
        ("train-labels.idx1-ubyte", struct.pack(">HBB2I", 0, 8, 2, 10**6, 10**6), "limit of 8 GiB"),
        ("train-images-idx3-ubyte.gz", gzip.compress(idx_bytes(IMAGES))[:-30], "truncated"),
        ("other-train-images-idx3-ubyte", idx_bytes(IMAGES), "more than one data set"),
        ("t10k-images-idx3-ubyte", idx_bytes(IMAGES), "no array y_test"),
    ],
    ids=range(7),
)
def test_bad_idx_files_are_refused(idx_folder, name, content, message):
    (idx_folder / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        load_dataset(idx_folder)


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (np.array([-7, 10**12])[Y], ("-7", "1000000000000")),
        (np.array([9.0, 10.0])[Y], ("9", "10")),
        (np.array(["NA", "猫"])[Y], ("NA", "猫")),
        (np.array([b"a", "é".encode()])[Y], ("a", "é")),
        (np.float32([0.1, 2])[Y], ("0.1", "2")),
        (Y.astype(bool), ("False", "True")),
        (Y[:, None], ("0", "1")),
        (np.eye(2)[Y], ("0", "1")),
    ],
)
def test_labels_may_be_any_integers_or_text(tmp_path, labels, classes):
    data = load_dataset(archive(tmp_path, X=X, y=labels))
    assert (data.classes, data.y.tolist()) == (classes, Y.tolist())


def test_a_data_frame_and_a_series_do():
    data = Dataset.from_arrays(pd.DataFrame(X).assign(flag=True), pd.Series(list("ababab")))
    assert (data.x.shape, data.classes) == ((6, 5), ("a", "b"))


def test_test_labels_share_the_training_classes():
    data = Dataset.from_arrays(X, [5, 7, 9, 5, 7, 9], X[:2], ["9", "7"])
    assert data.y_test.tolist() == [2, 1]


def test_channels_may_come_first():
    images = np.random.default_rng(0).random((6, 8, 9, 3), np.float32)
    np.testing.assert_array_equal(Dataset.from_arrays(images.transpose(0, 3, 1, 2), Y).x, images)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": X, "y": Y[:4]}, "4 labels for 6 rows"),
        ({"x": np.where(X == 9, np.nan, X), "y": Y}, "NaN in row 2"),
        ({"x": np.where(X == 9, 1e300, X), "y": Y}, r"1e\+300 in row 2"),
        ({"x": np.zeros(90), "y": np.arange(90)}, "looks continuous, or like an id"),
        ({"x": X, "y": Y, "x_test": X, "y_test": np.where(Y, np.nan, 0)}, "missing label in row 1"),
        ({"x": X, "y": Y, "id": Y}, "duplicate ids: '0', '1'"),
        ({"x": X, "y": Y.astype(object)}, "pickled"),
        ({"x": X.astype(str), "y": Y}, "must hold numbers"),
        ({"x": X[:0], "y": Y[:0]}, r"shape \(0, 4\)"),
        ({"images": X, "y": Y}, "no array x_train or x. It has: images, y"),
        ({"x": X, "y": Y, "x_train": X, "X_train": X, "y_test": Y}, "no array x_test"),
        ({"x": X, "y": Y, "x_test": X[:, :3], "y_test": Y}, r"test rows of shape \(3,\)"),
        ({"x": X, "y": Y, "x_test": X, "y_test": Y + 2}, "shares no class"),
        ({"x": np.zeros(200_002), "y": np.arange(200_002) // 2}, "100,001 classes, past the"),
    ],
)
def test_bad_archives_are_refused(tmp_path, arrays, message):
    with pytest.raises(InputError, match=message):
        load_dataset(archive(tmp_path, **arrays))


def test_damaged_archives_are_refused(tmp_path):
    path = archive(tmp_path, x=X, y=Y)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(InputError, match="truncated"):
        load_dataset(path)
    member = io.BytesIO()
    np.save(member, X)
    with zipfile.ZipFile(path, "w") as file:
        file.writestr("x.npy", member.getvalue()[:-8])
    with pytest.raises(InputError, match=r"x in .* is damaged"):
        load_dataset(path)


def test_label_columns_say_what_is_known(tmp_path):
    path = archive(tmp_path, x=X, y=Y, crowd=[1, 1, 0, 1, 0, 1], unused=np.array([{}]))
    plain = load_dataset(path)
    noisy = load_dataset(path, label_column="crowd")
    both = load_dataset(path, label_column="crowd", clean_column="y")
    assert [data.noisy for data in (plain, noisy, both)] == [False, True, True]
    assert (noisy.y[0], noisy.y_clean, both.y[0], both.y_clean[0]) == (1, None, 1, 0)


def test_classes_are_selected_in_both_splits(tmp_path):
    path = archive(tmp_path, x_train=X, y_train=[3, 4, 5] * 2, x_test=X[:3], y_test=[5, 4, 3])
    data = load_dataset(path, classes=[5, 3])
    assert (data.classes, data.y.tolist(), data.y_test.tolist()) == (
        ("3", "5"),
        [0, 1, 0, 1],
        [1, 0],
    )
    assert (data.ids.tolist(), data.test_ids.tolist()) == ([0, 2, 3, 5], [0, 2])
    with pytest.raises(InputError, match="no class 6"):
        load_dataset(path, classes=[3, 6])


def test_images_are_cropped_to_a_square_and_scaled(tmp_path):
    wide = np.zeros((6, 8, 24), np.uint8)
    wide[:, :, 6:18] = 200
    data = load_dataset(archive(tmp_path, x=wide, y=Y), image_size=4)
    np.testing.assert_array_equal(data.x, np.full((6, 4, 4, 1), 200, np.uint8), strict=True)


@pytest.mark.parametrize(
    "text",
    [
        "0.9,0.25\n0.1,0.75",
        "\ufeff0,9;0,25\r\n;\r\n0,1;0,75\r\n",
        "My noise, version 2\n\n0.9\t0.25\n0.1\t0.75\n",
        "# saved by NumPy\n9e-01  2.5e-01\n1e-01  7.5e-01\n",
        ",0,1\n0,0.9,0.25\n1,0.1,0.75\n",
        "# dog cat\n0.75 0.1\n0.25 0.9\n",
        "Dog,Cat\n0.75,0.1\n0.25,0.9\n",
        'noisy,"dog","cat"\ncat,0.25,0.9\ndog,0.75,0.1\n',
    ],
)
def test_a_matrix_reads_alike_however_it_was_saved(tmp_path, text):
    (tmp_path / "m.csv").write_text(text, "utf-8")
    np.testing.assert_allclose(
        read_matrix(tmp_path / "m.csv", ["cat", "dog"]), [[0.9, 0.25], [0.1, 0.75]]
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"0.9,0.1\n0.25,0.75", "'cat' sums to 1.15. Its rows do sum to 1"),
        (b"0.9,0.2\n0.2,0.7", "sums to 1.1. A column is a true class"),
        (b"1,0,0\n0,1,0\n0,0,1", "is not 2 x 2"),
        (b"1,0\n0", "needs a 2 x 2 matrix"),
        (b"", "needs a 2 x 2 matrix"),
        (b"1.2,0\n-0.2,1", "entry '1.2'"),
        (b"nan,0\n0,1", "entry 'nan'"),
        (b"cat,fox\n1,0\n0,1", "does not name the classes"),
    ],
)
def test_bad_matrices_are_refused(tmp_path, content, message):
    (tmp_path / "m.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_matrix(tmp_path / "m.csv", ["cat", "dog"])
