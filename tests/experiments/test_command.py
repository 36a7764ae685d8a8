"""The command line: its refusals, its presets and TFDS."""

import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from noisyjax import InputError, load_dataset, load_model, load_results
from noisyjax.cli import predict, sweep
from noisyjax.cli.presets import PRESETS
from noisyjax.data import streamed
from noisyjax.sweep.report import sweep_files
from tests.conftest import ROOT, TINY_ENCODER
from tests.processes import Process
from tests.synthetic import make_blobs, make_pictures


def command(*words):
    sweep.COMMAND.run(words)


def process(*words):
    arguments = [sys.executable, "-m", "experiments.sweep", *words]
    return subprocess.run(arguments, cwd=ROOT, capture_output=True, text=True, check=False)


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, y = make_blobs(200)
    np.savez("blobs.npz", x=x, y=y)
    np.savez("short.npz", x=x, y=y[:150])
    np.savez("one.npz", x=x, y=["cat"] * 200)
    np.savez("pictures.npz", **dict(zip("xy", make_pictures(), strict=True)))
    np.savez("extra.npz", **dict(zip("xy", make_pictures(240, 6, seed=1), strict=True)))
    x, y = make_pictures()
    np.savez("crowd.npz", x=x, y_train=y, aggregate=(y + (np.arange(120) < 9)) % 3)
    (tmp_path / "broken.py").write_text("import math\nmath.pi / 0\n")
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/config.json").write_text("{}")
    return tmp_path


@pytest.fixture(scope="module")
def tfds_sets(tmp_path_factory):
    """Tiny prepared sets with the splits and features of SVHN and of ImageNet."""
    tfds = pytest.importorskip("tensorflow_datasets")
    folder = tmp_path_factory.mktemp("tfds")

    class Tiny(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            image, label = (
                tfds.features.Image(shape=self.shape),
                tfds.features.ClassLabel(names=self.names),
            )
            crowd = tfds.features.ClassLabel(num_classes=3)  # Unnamed, as cifar10_n's are.
            features = tfds.features.FeaturesDict({"image": image, "label": label, "crowd": crowd})
            return tfds.core.DatasetInfo(
                builder=self, features=features, supervised_keys=("image", "label")
            )

        def _split_generators(self, _):
            return {part: self._generate_examples(i, part) for i, part in enumerate(self.parts)}

        def _generate_examples(self, seed, part):
            for row, (x, y) in enumerate(zip(*make_pictures(60, seed=10 + seed), strict=True)):
                image = Image.fromarray(x).resize((self.shape[1] or 8 + row % 5, 8))
                hidden = part == "test" and "validation" in self.parts
                crowd = (y + (row < 6)) % 3 if part == "train" else -1
                yield row, {"image": image, "label": -1 if hidden else y, "crowd": crowd}

    class TinySvhn(Tiny):
        shape, names, parts = (8, 8, 3), ("zero", "one", "two"), ("train", "extra", "test")

    class TinyImagenet(Tiny):
        shape, names, parts = (None, None, 3), ("0", "1", "2"), ("train", "validation", "test")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tfds.core.constants, "DATA_DIR", str(folder))
        patch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)
        for builder in (TinySvhn, TinyImagenet):
            builder(data_dir=folder).download_and_prepare(file_format="parquet")
        yield


def test_a_sweep_of_real_digits_from_end_to_end(tmp_path, monkeypatch):
    monkeypatch.delenv("XLA_FLAGS")  # Compiled as it is for users.
    done = process(
        "--methods=plain", "--noise=pair", "--noise_levels=0,0.7", "--seeds=0", f"--out={tmp_path}"
    )
    assert done.returncode == 0, done.stderr
    clean, broken = pd.read_csv(tmp_path / "results.csv")["test_accuracy"]
    assert clean > 0.95 > 0.1 > broken
    breaking_point = 0.7 * 0.1 * clean / (clean - broken)
    assert f"{breaking_point:.1f} (between" in done.stdout
    assert str(tmp_path / "report.html") in done.stdout
    assert "left" in done.stderr


@pytest.mark.parametrize("word", ["--noise_level=0.2", "--noise_levels=2", "--train_size=99999"])
def test_the_process_prints_nothing_but_the_mistake(word):
    done = process(word)
    assert done.returncode == 1
    assert word[2:].split("=")[0] in done.stderr
    assert len(done.stderr.splitlines()) <= 2


@pytest.mark.parametrize("words", [["experiments.sweep"], ["noisyjax", "audit"]])
def test_ctrl_c_during_start_up_prints_no_traceback(words):
    arguments = [sys.executable, "-X", "importtime", "-m", *words]
    # A shell's background job inherits an ignored Ctrl-C, but not one that has a handler.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen(arguments, cwd=ROOT, stderr=subprocess.PIPE, text=True) as started:
        signal.signal(signal.SIGINT, before)
        next(line for line in started.stderr if " jax." in line)
        started.send_signal(signal.SIGINT)
        rest = started.stderr.read()
    assert started.returncode == 130 and rest.endswith("Stopped.\n") and "Traceback" not in rest


def test_a_cut_off_cache_of_programs_is_rebuilt(tmp_path, monkeypatch):
    (tmp_path / "job.py").write_text(
        "import jax; from noisyjax.cli.running import run_job; "
        "run_job(lambda: jax.jit(jax.numpy.sin)(1.0))"
    )
    monkeypatch.syspath_prepend(tmp_path)

    def errors():
        done = Process("job", XDG_CACHE_HOME=str(tmp_path)).wait()
        assert done.returncode == 0, done.stderr
        return done.stderr

    errors()
    [entry] = tmp_path.glob("noisyjax/programs/*-cache")
    entry.write_bytes(entry.read_bytes()[:20])
    assert errors().endswith("starts afresh.\n") and entry.stat().st_size > 20


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--noise_levels=0,1.5", "from 0 to 1, not 1.5"),
        ("--noise_levels=nan", "not nan"),
        ("--noise_levels=20%", "not '20%'"),
        ("--noise_levels=", "must list"),
        ("--seeds=0 1", "Unexpected argument '1'"),
        ("--seeds=-1", "not -1"),
        ("--methods=plain,counted", "Did you mean 'counted_q'?"),
        ("--noise=unifrom", "Did you mean 'uniform'?"),
        ("--noise=symmetric", "Did you mean 'uniform'?"),
        ("--noise=gone.csv", "gone.csv: No such file"),
        ("--model=resnet", "Unknown model 'resnet'"),
        ("--model=mine.py", "Name a class of that file"),
        ("--methods=gone.py:Mine", "Cannot import Mine from gone.py"),
        ("--methods=broken.py:Mine", "broken.py, line 2. ZeroDivisionError"),
        ("--methods=json:Mine", "json has no Mine"),
        ("--param=beta=1", "No chosen method has the field beta"),
        ("--param=beta", "has no values"),
        ("--optimizer=adam", "Did you mean 'adamw'?"),
        ("--milestones=100,150", "from 0 to 1, not 100"),
        ("--model=small_cnn", "needs images"),
        ("--flip", "need images"),
        ("--epochs=0", "epochs must be"),
        ("--epochs=1 --steps=5", "not both"),
        ("--release=soon", "not 'soon'"),
        ("--experiment=web_images", "Give --extra_dataset"),
        ("--experiment=cifar_noisy", "take 50,000 training rows, but blobs.npz has about 160"),
        ("--experiment=cifar10n", "needs 8-bit images, and labels that people gave them"),
        ("--dataset=short.npz", "150 labels for 200 rows"),
        ("--dataset=one.npz", "only one class, 'cat'"),
        ("--dataset=./gone", "no file or folder './gone'"),
        ("--dataset=mine", "no IDX or .npy files"),
        ("--label_column=crowd", "no array crowd. It has: x, y"),
        ("--split=test", "no split 'test'"),
        ("--out=mine", "not a noisyjax sweep file"),
        ("--out=.", "no readable config.json"),
        ("--out=one.npz", "is a file"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_nothing(files, capsys, words, message):
    before = {path: path.stat().st_mtime_ns for path in files.rglob("*")}
    with pytest.raises(SystemExit, match="1"):
        command("--dataset=blobs.npz", *words.split())
    [line] = capsys.readouterr().err.splitlines()
    assert message in line
    assert {path: path.stat().st_mtime_ns for path in files.rglob("*")} == before


@pytest.mark.usefixtures("tfds_sets")
def test_tfds_sets_are_read_by_name():
    data = load_dataset("tiny_svhn", split="train+extra")
    assert (data.x.shape, data.classes) == ((120, 8, 8, 3), ("zero", "one", "two"))
    np.testing.assert_array_equal(data.x.mean((2, 3)).argmax(1), data.y)
    data = load_dataset("tiny_imagenet", image_size=8)
    np.testing.assert_array_equal(data.x_test.mean((2, 3)).argmax(1), data.y_test)
    crowd = load_dataset("tiny_svhn", label_column="crowd", clean_column="label")
    assert crowd.classes == ("zero", "one", "two") and (crowd.y != crowd.y_clean).sum() == 6
    assert len(load_dataset("tiny_svhn", label_column="crowd").y_test) == 60
    everything = load_dataset("tiny_svhn", split="all")
    assert len(everything.x) == 120
    assert not {x.tobytes() for x in everything.x} & {x.tobytes() for x in everything.x_test}
    for name, options, message in [
        ("tiny_imagenet", {}, "differ in size"),
        ("tiny_svhn", {"split": "valid"}, "no split 'valid'"),
    ]:
        with pytest.raises(InputError, match=message):
            load_dataset(name, **options)


@pytest.mark.usefixtures("tfds_sets")
def test_a_large_tfds_set_is_decoded_once_and_streamed(monkeypatch):
    expected = load_dataset("tiny_imagenet", image_size=8)
    monkeypatch.setattr(streamed, "RESIDENT_BYTES", 0)
    first = load_dataset("tiny_imagenet", image_size=8)
    monkeypatch.delattr("noisyjax.data.formats.arrays.tfds.resize")
    for data in (first, load_dataset("tiny_imagenet", image_size=8)):
        assert isinstance(data.x, streamed.Streamed)
        np.testing.assert_equal(
            [data.x[:], data.y, data.x_test[:]], [expected.x, expected.y, expected.x_test]
        )


BLOBS = "--dataset=blobs.npz --learning_rate=0.02"
TINY = {
    "wang_sweep": ("--dataset=pictures.npz", 23),
    "wang_ambiguity": ("--dataset=pictures.npz", 1),
    "svhn_noisy": (
        "--dataset=tiny_svhn --split=train+extra --train_size=40,80 --methods=learned_q",
        10,
    ),
    "cifar_noisy": (f"{BLOBS} --train_size=40,100 --noise_levels=0,0.3", 16),
    "clean_noisy": (f"{BLOBS} --clean_size=60 --train_size=100", 8),
    "outside_images": ("--dataset=pictures.npz --extra_dataset=extra.npz --model=mlp", 37),
    "web_images": ("--dataset=tiny_imagenet --image_size=8 --extra_dataset=extra.npz", 5),
    "cifar10n": (f"--dataset=crowd.npz --encoder={TINY_ENCODER} --image_size=14 --methods=gce", 1),
}


@pytest.mark.parametrize("name", PRESETS)
def test_every_preset_runs_on_tiny_data(name, files, request, monkeypatch):
    words, runs = TINY[name]
    save = sweep_files._save

    def save_its_own(figure, stem):  # All figures are built, but drawing them is slow.
        shown = PRESETS[name].main_picture in ("report.html", f"plots/{stem.name}.png")
        return save(figure, stem) if shown else b""

    monkeypatch.setattr(sweep_files, "_save", save_its_own)
    if "tiny_" in words:
        request.getfixturevalue("tfds_sets")
    command(f"--experiment={name}", "--steps=4", "--seeds=0", "--evaluations=2", *words.split())
    [folder] = (files / "results").iterdir()
    result = load_results(folder)
    assert result.table()["status"].tolist() == ["ok"] * runs
    assert result.config["setup"]["steps"] == 4
    assert (folder / PRESETS[name].main_picture).stat().st_size > 10_000
    assert (result.config["setup"]["optimizer"] == "convnet_sgd") == (name == "svhn_noisy")
    if name == "cifar10n":
        assert len(pd.read_csv(folder / "audit/labels.csv")) == 120
        assert load_model(folder / "model.npz").classes == ("0", "1", "2")


@pytest.mark.usefixtures("no_plots")
def test_a_replay_and_a_prediction_read_the_file_as_the_sweep_did(files, capsys):
    cities = np.array(["Łódź", "Świdnica", "Żory", "Piła", "Ełk", "Łeba"])[np.arange(60) % 6]
    labels = np.array(["cat|dog", "dog", "dog|cat"])[np.arange(60) % 3]
    pd.DataFrame({"city": cities, "label": labels}).to_csv("t.csv", index=False, encoding="cp1250")
    reading = ["--dataset=t.csv", "--encoding=cp1250"]
    grid = ["--methods=plain", "--noise_levels=0", "--seeds=0", "--steps=30"]
    command(*reading, *grid, "--task=classes", "--save_models", "--out=first")
    command("--config=first/config.json", "--out=again")
    assert load_results("again").runs[0].run_id == load_results("first").runs[0].run_id

    [model] = files.glob("first/models/*.npz")
    predict.COMMAND.run([*reading, f"--model={model}", "--out=p.csv"])
    predictions = pd.read_csv("p.csv")
    assert predictions["label"].tolist() == labels.tolist()
    assert predictions["problem"].isna().all()
