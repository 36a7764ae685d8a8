"""The pretrained encoders, and their cache."""

import shutil

import numpy as np
import pytest

from noisyjax import InputError, load_dataset
from noisyjax.data.encoders.pretrained import DEFAULT_ENCODER, Encoder
from tests.conftest import TINY_ENCODER
from tests.encoders.make import CASES, HERE, picture
from tests.processes import Process
from tests.synthetic import make_pictures, save_photo


@pytest.mark.parametrize("name", ["dinov2", "resnet", DEFAULT_ENCODER])
@pytest.mark.usefixtures("exact")
def test_it_matches_transformers(name):
    try:
        encoder = Encoder(name if "/" in name else str(HERE / name), CASES[name])
    except InputError as error:
        pytest.skip(str(error))
    encode, batch = encoder.compile()
    with np.load(HERE / "expected.npz") as expected:
        found = encode(np.stack([picture(CASES[name])] * batch))[-1]
        np.testing.assert_allclose(found, expected[name], atol=1e-3, rtol=1e-3)


def test_moved_files_are_not_encoded_again(tmp_path, monkeypatch):
    for seed in range(6):
        save_photo(tmp_path / "ab"[seed % 2] / f"{seed}.png", 0, 7000 + seed)
    options = {"encoder": TINY_ENCODER, "image_size": 21, "progress": False}
    before = load_dataset(tmp_path, **options)
    shutil.move(tmp_path / "a/0.png", tmp_path / "b/renamed.png")
    monkeypatch.delattr(Encoder, "compile")
    after = load_dataset(tmp_path, **options)
    assert after.ids[-1] == "b/renamed.png" and (after.x == np.roll(before.x, -1, 0)).all()
    with pytest.raises(AttributeError):  # Another size is another cache.
        load_dataset(tmp_path, **options | {"image_size": 28})


def test_an_array_of_images_can_be_encoded(tmp_path):
    x, y = make_pictures(12)
    np.savez(tmp_path / "a.npz", x_train=x[:9], y_train=y[:9], x_test=x[:3], y_test=y[:3])
    data = load_dataset(tmp_path / "a.npz", encoder=TINY_ENCODER, image_size=21, progress=False)
    assert data.x.shape == (9, 16) and (data.x_test == data.x[:3]).all()


def test_a_broken_encoder_is_refused(tmp_path):
    folder = shutil.copytree(TINY_ENCODER, tmp_path / "encoder")
    (folder / "model.safetensors").write_bytes(b"not weights")
    with pytest.raises(InputError, match="Cannot use the encoder"):
        Encoder(str(folder), 21).compile()
    (folder / "model.safetensors").unlink()
    with pytest.raises(InputError, match=r"lacks model\.safetensors"):
        Encoder(str(folder), 21)


def test_with_no_network_and_no_cache_it_says_what_to_do(tmp_path, monkeypatch):
    for name in "ab":
        save_photo(tmp_path / "photos" / name / "0.png", 0, 0)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "empty"))
    done = Process("experiments.audit", f"--dataset={tmp_path / 'photos'}").wait()
    assert done.returncode == 1 and done.stderr.count("\n") == 1
    assert "put config.json" in done.stderr and "encoder none" in done.stderr
