"""Free text: its encoders, and an audit of it."""

import shutil

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file, save_file

from noisyjax import InputError, Training, load_dataset, load_model, run_audit
from noisyjax.data.encoders import text
from tests.encoders.make import HERE, TEXTS

TOPICS = {
    "money": ["refund", "invoice", "返金", "charged"],
    "parcel": ["late", "courier", "配達", "box"],
}


def tickets(rows=160):
    random, labels = np.random.default_rng(0), np.resize(list(TOPICS), rows)
    bodies = [
        " ".join([*random.choice(TOPICS[x], 3), f"order {i}, please help"])
        for i, x in enumerate(labels)
    ]
    return pd.DataFrame({"body": bodies, "label": labels})


@pytest.mark.usefixtures("exact")
def test_the_encoder_matches_transformers_and_is_cached(monkeypatch):
    expected, texts = np.load(HERE / "expected_text.npz")["bert"], np.array(TEXTS, object)
    np.testing.assert_allclose(
        text.encode_texts(texts, str(HERE / "bert"), False)[0], expected, atol=1e-5
    )
    monkeypatch.delattr(text, "TextEncoder")
    np.testing.assert_allclose(
        text.encode_texts(texts[::-1], str(HERE / "bert"), False)[0], expected[::-1], atol=1e-5
    )


def test_text_is_used_if_named_or_alone():
    alone = load_dataset(tickets(), encoder=HERE / "bert")
    assert alone.x.shape == (160, 16)
    mixed = tickets().assign(hours=np.arange(160) % 7)
    assert "give it as text_column" in load_dataset(mixed).columns[0].warning
    both = load_dataset(mixed, text_column="Body", encoder=HERE / "bert")
    np.testing.assert_array_equal(both.x, np.hstack([load_dataset(mixed).x, alone.x]))
    with pytest.raises(InputError, match="no column subject"):
        load_dataset(mixed, text_column="subject")


def test_a_failed_download_names_the_way_on(monkeypatch):
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_: 1 / 0)
    with pytest.raises(InputError, match=r"Cannot get config\.json .* n-grams with encoder none"):
        load_dataset(tickets(), encoder="nobody/nothing")


def test_tickets_are_audited_with_no_download(tmp_path):
    frame = tickets()
    frame.loc[:11, "label"] = frame["label"][1:13].to_numpy()
    result = run_audit(
        frame,
        encoder="none",
        folds=2,
        training=Training(steps=40, batch_size=32),
        out=tmp_path,
        save_model=True,
        progress=False,
    )
    assert sorted(result.labels.index[:12]) == list(range(12))
    assert result.summary["flagged"] in (11, 12)
    assert frame["body"][3] in (tmp_path / "report.html").read_text("utf-8")
    new = pd.DataFrame({"body": ["返金 invoice, please help", "courier late, please help"]})
    assert load_model(tmp_path / "model.npz").predict(new).tolist() == ["money", "parcel"]


def test_the_end_of_a_long_text_is_read_and_the_limit_is_stated():
    filler = "a " * 200
    frame = pd.DataFrame(
        {"body": [filler + "b", filler + "zz zz", filler * 20], "label": [0, 1, 0]}
    )
    data = load_dataset(frame, text_column="body", encoder=HERE / "bert")
    assert not np.allclose(data.x[0], data.x[1], atol=1e-5)
    assert "1 of 3 texts are read only up to the limit" in data.source.notes[-1]


@pytest.mark.usefixtures("exact")
def test_a_checkpoint_may_name_gamma_and_beta(tmp_path):
    path = shutil.copytree(HERE / "bert", tmp_path / "bert") / "model.safetensors"
    weights = load_file(path)
    names = (
        k.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta") for k in weights
    )
    save_file(dict(zip(names, weights.values(), strict=True)), path)
    found = text.encode_texts(np.array(TEXTS, object), str(path.parent), False)[0]
    np.testing.assert_allclose(found, np.load(HERE / "expected_text.npz")["bert"], atol=1e-5)
