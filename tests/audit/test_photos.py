"""Folders and tables of images: reading them, auditing them, and the way back."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from noisyjax import (
    Dataset,
    Grid,
    InputError,
    Training,
    load_dataset,
    load_model,
    run_audit,
    run_sweep,
)
from noisyjax.audit.duplicates import find_near_copies
from tests.conftest import TINY_ENCODER
from tests.processes import Process
from tests.synthetic import make_photo, make_pictures, save_photo

NAMES = ["=red", "緑", "blue"]


def tree(root, *paths):
    for seed, path in enumerate(paths):
        save_photo(root / path, 0, seed)
    return root


def pixels(source, **options):
    return load_dataset(source, encoder="none", progress=False, **options)


def labels(data):
    return {
        id_: data.classes[k] if k >= 0 else None for id_, k in zip(data.ids, data.y, strict=True)
    }


def test_a_folder_as_people_keep_it(tmp_path):
    hidden = [".git/a.png", "猫/.a.png", "__MACOSX/猫/a.png", "dog/.thumbs/a.png"]
    tree(tmp_path, "猫/ü.PNG", "dog/2024/a.jpg", "loose.png", *hidden)
    (tmp_path / "dog/broken.jpg").write_text("no image")
    (tmp_path / "dog/notes.txt").write_text("no image")
    (tmp_path / "dog/scan.dcm").write_text("no image")
    (tmp_path / "dog/loop").symlink_to(tmp_path)
    data = pixels(tmp_path)
    assert labels(data) == {"dog/2024/a.jpg": "dog", "loose.png": None, "猫/ü.PNG": "猫"}
    assert data.x.shape == (3, 32, 32, 3)
    assert [id_ for id_, _ in data.source.images.skipped] == ["dog/scan.dcm", "dog/broken.jpg"]


def test_splits_and_numbered_classes(tmp_path):
    data = pixels(
        tree(tmp_path, "Training/10/a.png", "Training/9/a.png", "val/9/b.png", "test/c.png")
    )
    assert (data.classes, data.y.tolist()) == (("9", "10"), [1, 0])
    assert (data.test_ids.tolist(), data.y_test.tolist()) == (["val/9/b.png"], [0])
    assert "test/c.png" in data.source.notes[0]
    run_audit(data, probabilities=np.eye(2)[[1, 0]], corrected_folder=tmp_path.with_name("copy"))
    copied = {
        p.as_posix().rpartition("copy/")[2] for p in tmp_path.with_name("copy").rglob("*.png")
    }
    assert copied == {"Training/10/a.png", "Training/9/a.png", "val/9/b.png", "test/c.png"}


def test_classes_that_look_like_splits_get_a_note(tmp_path):
    data = pixels(
        tree(tmp_path, "may/cat/a.png", "may/dog/a.png", "june/cat/a.png", "june/dog/a.png")
    )
    assert "If those are the classes" in data.source.notes[0]


def test_train_may_be_a_class(tmp_path):
    assert pixels(tree(tmp_path, "train/a.png", "bus/a.png")).classes == ("bus", "train")


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        ([], "holds no class folders"),
        (["a.png"], "no class folders"),
        (["train/a.png", "test/a.png"], "no class folders"),
        (["train/old/a.png", "bus/a.png"], "and beside it bus"),
        (["cat/a.png"], "only one class"),
    ],
)
def test_an_unclear_folder_is_refused(tmp_path, paths, message):
    with pytest.raises(InputError, match=message):
        pixels(tree(tmp_path, *paths))


def test_a_table_of_paths_reads_like_the_folder(tmp_path):
    folder = pixels(tree(tmp_path, "a/0.png", "b/1.png"))
    (tmp_path / "t.csv").write_text("Path;size;Label\na/0.png;1;a\nb\\1.png;2;b\nc/2.png;3;b\n")
    table = pixels(tmp_path / "t.csv")
    assert (table.x == folder.x).all() and labels(table) == {"a/0.png": "a", "b\\1.png": "b"}
    assert table.source.images.skipped == [("c/2.png", "there is no such file")]


def test_a_sweep_takes_photos_as_its_extra_set(tmp_path):
    x, y = make_pictures(60)
    for row, image in enumerate(make_pictures(30, seed=1)[0]):
        (folder := tmp_path / str(row % 3)).mkdir(exist_ok=True)
        Image.fromarray(image).resize((24, 24)).save(folder / f"{row}.png")
    grid, data = Grid(methods=["plain"], seeds=[0]), Dataset.from_arrays(x[..., :1], y)
    options = {"model": "mlp", "extra_dataset": tmp_path, "progress": False}
    [run] = run_sweep(data, grid, Training(steps=40, evaluations=1), **options).runs
    assert (run.spec.train_size, run.test_accuracy) == (30, 1)


def test_copies_and_outliers_among_embeddings():
    random = np.random.default_rng(0)
    y = np.arange(300) % 3
    x = np.pad(4 * np.eye(3, 40)[y] + random.normal(size=(300, 40)), [(0, 0), (0, 8)])
    x[[10, 20]] = x[0] + 0.1 * random.normal(size=(2, 48))
    x[50, 40:] = 3
    found = find_near_copies(Dataset.from_arrays(x, y, x[[7]] * 1.05, y[[7]]), np.arange(300))
    assert np.flatnonzero(np.bincount(found.groups)[found.groups] > 1).tolist() == [0, 10, 20]
    assert np.flatnonzero(found.test_twin == 0).tolist() == [7]
    assert found.remoteness.argmax() == 50 and 1 <= found.outlier.sum() <= 3


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    root = tmp_path_factory.mktemp("photos")
    train = root / "photos/train"
    for seed in range(120):
        save_photo(train / NAMES[(seed + (seed < 9)) % 3] / f"{seed}.png", seed % 3, seed)
    make_photo(0, 30).resize((60, 60)).save(train / "blue/30.png")  # Its name is taken in =red.
    save_photo(root / "photos/test/blue/leak.png", 2, 32)
    (train / "blue/broken.png").write_text("no image")
    data = load_dataset(root / "photos", encoder=TINY_ENCODER, image_size=42, progress=False)
    options = {"save_corrected": True, "corrected_folder": root / "new", "save_model": True}
    result = run_audit(data, out=root / "out", corrections="all", progress=False, **options)
    return result, data, root


def test_the_audit_of_a_folder(audited):
    result, _, root = audited
    rows = result.labels.set_index("id")
    wrong = {f"train/{NAMES[(seed + 1) % 3]}/{seed}.png" for seed in range(9)}
    assert set(rows.index[rows["flagged"] == 1]) == wrong | {"train/blue/30.png"}
    twins = rows.loc[["train/blue/30.png", "train/=red/30.png"]]
    assert twins["conflict"].all() and twins["duplicate_group"].nunique() == 1
    assert rows.loc["train/blue/32.png", "test_duplicate"] == "test/blue/leak.png"
    assert pd.read_csv(root / "out/skipped.csv")["id"].tolist() == ["train/blue/broken.png"]


def test_the_way_back_leaves_the_originals(audited):
    _, before, root = audited
    assert labels(pixels(root / "photos")) == labels(before)
    for source in (root / "new", root / "out/corrected.csv"):
        after = pixels(source)
        tints = after.x.mean((1, 2)).argmax(1)
        assert len(tints) == 121 and len(after.y_test) == 1
        assert [after.classes[k] for k in after.y] == [NAMES[tint] for tint in tints]
    for folder, message in [(root / "new", "not empty"), (root / "photos/new", "lies inside")]:
        with pytest.raises(InputError, match=message):
            run_audit(before, corrected_folder=folder)


def test_only_verified_corrections_and_a_class_that_is_no_folder_name(tmp_path):
    paths = [f"{i}.png" for i in range(4)]
    frame = pd.DataFrame(
        {"path": [tree(tmp_path, *paths) / p for p in paths], "label": ["../up", "b"] * 2}
    )
    verified = pd.DataFrame({"id": [str(tmp_path / "1.png")], "label": "../up", "sample": "chosen"})
    options = {
        "verified": verified,
        "corrections": "verified",
        "corrected_folder": tmp_path / "new",
    }
    run_audit(frame, probabilities=np.full((4, 2), 0.5), progress=False, **options)
    found = sorted(str(p.relative_to(tmp_path / "new")) for p in (tmp_path / "new").glob("*/*"))
    assert found == [*(f"%2E.%2Fup/{i}.png" for i in range(3)), "b/3.png"]


def test_the_saved_model_labels_new_images(audited, tmp_path):
    model = audited[2] / "out/model.npz"
    for kind in range(3):
        save_photo(tmp_path / "new" / f"{kind}.jpg", kind, 500 + kind)
    (tmp_path / "new/3.jpg").write_text("no image")
    flags = [f"--model={model}", f"--dataset={tmp_path / 'new'}", f"--out={tmp_path / 'p.csv'}"]
    done = Process("experiments.predict", *flags).wait()
    assert done.returncode == 0, done.stderr
    table = pd.read_csv(tmp_path / "p.csv", keep_default_na=False)
    assert (
        table["label"].tolist() == ["'=red", "緑", "blue", ""] and "no JPEG" in table["problem"][3]
    )
    own = load_model(model).predictions(audited[2] / "photos/train", progress=False).set_index("id")
    assert own["label"]["緑/0.png"] == "=red"  # Its wrong label was not learned.
    with pytest.raises(InputError, match="lacks the weights"):
        load_model(model, encoder=TINY_ENCODER.with_name("resnet")).predictions(tmp_path / "new")


def test_an_empty_class_folder_is_named(tmp_path):
    (tree(tmp_path, "cat/a.png", "dog/a.png") / "bird/2024").mkdir(parents=True)
    assert pixels(tmp_path).source.notes == [
        "These folders hold no image, so they form no class: bird."
    ]


def test_the_consensus_of_votes_on_photos_leaves_a_tables_own_labels(tmp_path):
    paths = [f"{number}.png" for number in range(12)]
    tree(tmp_path, *paths)
    voted = ["cat", "dog"] * 6
    table = pd.DataFrame({"path": paths, "ann": voted, "bo": voted, "label": "from the shop"})
    table.to_csv(tmp_path / "photos.csv", index=False)
    data = pixels(tmp_path / "photos.csv", annotator_columns=["ann", "bo"])
    probabilities = np.resize([[0.9, 0.1], [0.1, 0.9]], (12, 2))
    out = tmp_path / "out"
    run_audit(data, probabilities=probabilities, out=out, save_corrected=True, progress=False)
    corrected = pd.read_csv(out / "corrected.csv")
    assert set(corrected["label"]) == {"from the shop"}
    assert corrected["consensus_label"].tolist() == voted
