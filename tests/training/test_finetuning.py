"""Fine-tuning an encoder: beside PyTorch, in a sweep and an audit, and as a saved model."""

import functools
import json
import operator
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

from noisyjax import (
    METHODS,
    Grid,
    InputError,
    Run,
    Training,
    fit,
    load_dataset,
    load_model,
    run_audit,
    run_sweep,
)
from noisyjax.cli import replay
from noisyjax.cli.sweep import COMMAND
from noisyjax.core.packing import TextLengths
from noisyjax.data.encoders.pretrained import Encoder
from noisyjax.data.encoders.sentence_encoder import TextEncoder
from noisyjax.data.encoders.text import encode_texts
from noisyjax.fitting.finetuning import TunedData, Tuning
from noisyjax.fitting.job import Job
from noisyjax.storage.atomic import cache_folder
from noisyjax.sweep import execution
from noisyjax.training.plan import BatchIndices
from noisyjax.training.step import differentiate, init_state, init_variables
from tests.encoders.make import CASES, GRADIENTS, HERE, MEAN, READOUT, SPREAD, TEXTS, picture
from tests.processes import Process
from tests.synthetic import make_pictures

BERT = str(HERE / "bert")
NEED_TRUE_LABELS = {"known_q", "estimated_q", "two_model_q", "reweight"}
RECIPE = Training(finetune=2, steps=60, batch_size=16, learning_rate=0.02, evaluations=1)


def orders(rows=200):
    """Texts of letters, of which a third are the label."""
    random = np.random.default_rng(0)
    labels = np.resize(["a", "b"], rows)
    letters = [random.choice([label, "c", "d"], random.integers(12, 30)) for label in labels]
    texts = [" ".join(row) for row in letters]
    return pd.DataFrame({"body": texts, "hours": np.arange(rows) % 7, "label": labels})


@pytest.fixture(scope="module")
def texts():
    return load_dataset(orders(), text_column="body", encoder=BERT, progress=False)


def network_and_rows(name, finetune, lengths=None):
    """Returns a tiny encoder's fine-tuned network, and its rows for the inputs of `make.py`."""
    if name == "bert":
        encoding = encode_texts(np.array(TEXTS, object), BERT, progress=False).encoding
        tuning = Tuning(finetune=finetune, reads="text", encoding=encoding, lengths=lengths)
        rows = tuning.text_rows(np.zeros((len(TEXTS), 0)), np.array(TEXTS, object), keep=True)
        rows.compute(False)
        return tuning.network(classes=2), rows.x[:].astype(np.float32)
    encoding = Encoder(str(HERE / name), CASES[name]).encoding
    network = Tuning(finetune=finetune, reads="pixels", encoding=encoding).network(classes=2)
    return network, np.float32((picture(CASES[name]) / 255 - MEAN) / SPREAD)[None]


def embeddings_and_gradients(network, x, train=True):
    def readout(changes):
        embeddings, _ = network._head_inputs(network.frozen, changes, x, train)
        return (embeddings * READOUT[None, : embeddings.shape[1]]).sum(), embeddings

    changes = jax.jit(network.init)(jax.random.key(0), x).params["backbone"]
    gradients, embeddings = jax.jit(jax.grad(readout, has_aux=True))(changes)
    return embeddings, gradients, changes


# The four texts have 19, 2, 4 and 40 tokens. Those lengths give room for 96 of the 4 x 48.
@pytest.mark.usefixtures("exact")
@pytest.mark.parametrize(
    ("name", "lengths", "tolerance"),
    [("bert", TextLengths(24, 0), 3e-3), ("dinov2", None, 1e-4), ("resnet", None, 1e-4)],
)
def test_outputs_and_gradients_are_those_of_pytorch(name, lengths, tolerance):
    network, x = network_and_rows(name, 2, lengths)
    embeddings, gradients, _ = embeddings_and_gradients(network, x)
    with np.load(HERE / "expected_gradients.npz") as expected:
        np.testing.assert_allclose(embeddings, expected[name], atol=tolerance)
        for place, source in GRADIENTS[name].items():
            wanted = expected[f"{name} {source}"].T
            found = functools.reduce(operator.getitem, place, gradients)
            np.testing.assert_allclose(found, wanted, atol=tolerance * abs(wanted).max())


@pytest.mark.usefixtures("exact")
def test_an_adapter_gets_the_gradient_of_its_kernel_through_its_other_factor():
    network, x = network_and_rows("bert", "lora", TextLengths(24, 0))
    _, gradients, adapters = embeddings_and_gradients(network, x)
    with np.load(HERE / "expected_gradients.npz") as expected:
        for block, layer in [(0, "query"), (1, "value")]:
            of_kernel = expected[f"bert encoder.layer.{block}.attention.self.{layer}.weight"].T
            wanted = adapters[block][layer]["down"].T @ of_kernel
            found = gradients[block][layer]["up"]
            np.testing.assert_allclose(found, wanted, atol=3e-3 * abs(wanted).max())


@pytest.mark.usefixtures("exact")
def test_a_batch_over_the_capacity_is_predicted_whole_and_trained_without_its_longest_end():
    network, x = network_and_rows("bert", 2, TextLengths(16, 0))  # Room for 64 of the 65 tokens.
    expected = np.load(HERE / "expected_gradients.npz")["bert"]
    top = functools.partial(network.top, network.frozen["top"], jnp.asarray(x))
    np.testing.assert_allclose(jax.jit(lambda: top(train=False))(), expected, atol=3e-3)
    errors = abs(jax.jit(lambda: top(train=True))() - expected).max(axis=1)
    assert (errors[:3] < 3e-3).all() and 3e-3 < errors[3] < 0.5


@pytest.mark.usefixtures("no_plots")
def test_a_sweep_learns_shares_the_frozen_part_and_saves_only_what_it_trained(
    tmp_path, monkeypatch
):
    folder = shutil.copytree(BERT, tmp_path / "encoder")
    orders().to_csv(tmp_path / "orders.csv", index=False)
    data = load_dataset(tmp_path / "orders.csv", text_column="body", encoder=folder)
    grid = Grid(methods=["posterior_q"], noise_levels=[0.1], seeds=[0, 1])
    result = run_sweep(data, grid, RECIPE, out=tmp_path / "out", save_models=True, progress=False)
    assert min(run.test_accuracy for run in result.runs) >= 0.9
    assert any("backbone_rate is" in note for note in result.notes)

    with monkeypatch.context() as patch:  # The frozen blocks' output now comes from the cache.
        patch.setattr(TextEncoder, "token_vectors", lambda _, windows: iter(1 / 0 for _ in windows))
        more = Grid(methods=["posterior_q"], noise_levels=[0.1], seeds=[2])
        assert len(run_sweep(data, more, RECIPE, out=tmp_path / "out", progress=False).runs) == 3
    with pytest.raises(InputError, match="another model"):
        run_sweep(data, grid, Training(steps=60), out=tmp_path / "out")
    words = replay.flag_words(replay.read(str(tmp_path / "out")), COMMAND.parse([]))
    assert "--finetune=2" in words and not any(word.startswith("--model") for word in words)

    path = tmp_path / f"out/models/{result.runs[0].run_id}.npz"
    names = np.load(path).files
    assert any("backbone" in name for name in names) and not any("frozen" in n for n in names)
    new = pd.DataFrame({"hours": [1, 2], "body": ["b c b d", "a c " * 30]})
    cached_files = set(cache_folder("").rglob("*.sqlite"))
    assert load_model(path).predict(new).tolist() == ["b", "a"]
    assert set(cache_folder("").rglob("*.sqlite")) == cached_files
    moved = folder.rename(tmp_path / "moved")
    assert load_model(path, encoder=moved).predictions(new)["label"].tolist() == ["b", "a"]
    with pytest.raises(InputError, match=r"cannot start from a fine-tuned"):
        fit(data, ["plain"], model=load_model(path, encoder=moved))


def test_new_texts_pass_through_the_encoder_once(tmp_path, monkeypatch):
    frame = orders(40)
    frame.loc[0, "body"] = "a b c d " * 40  # It has several windows.

    def load_and_tune(cache, **keywords):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / cache))
        data = load_dataset(frame, text_column="body", encoder=BERT, progress=False, **keywords)
        return data, TunedData(data, Training(finetune=1))

    data, twice = load_and_tune("twice")
    twice.compute(progress=False)
    expected = twice.data.x[:]

    same_data, once = load_and_tune("once", for_finetune=1)
    monkeypatch.setattr(TextEncoder, "token_vectors", lambda _, windows: (1 / 0 for _ in windows))
    once.compute(progress=False)
    np.testing.assert_allclose(same_data.x, data.x, atol=1e-6)
    np.testing.assert_allclose(once.data.x[:], expected, atol=4e-3)  # They are float16.


def test_the_backbone_moves_at_its_own_rate(texts):
    # Adam's first step moves each weight by just its rate.
    training = Training(
        finetune=1, steps=1, schedule="constant", learning_rate=0.01, backbone_rate=0.002
    )
    [trained] = fit(texts, ["plain"], training, progress=False)
    params = trained.model._variables.params
    np.testing.assert_allclose(abs(params["head"]["output"]["bias"]), 0.01, rtol=1e-3)
    moved = abs(params["backbone"]["blocks"][0]["norm2"]["bias"])
    np.testing.assert_allclose(np.median(moved), 0.002, rtol=1e-2)


def test_every_method_takes_the_shared_weights_as_an_argument(texts):
    """Tracing shows both that a method can train, and that no weights become constants."""
    job = Job(texts, Training(finetune=1, batch_size=16, steps=10), model=None)
    job.prepare_inputs(progress=False)
    inputs = job.inputs._replace(x=job.inputs.x[:])
    indices = BatchIndices(np.arange(16), np.arange(16))
    for name in sorted(set(METHODS) - NEED_TRUE_LABELS):
        run = Run(name)
        plan = job.plan(run)
        draw = job.draw(run)
        [prepared] = job.method(run).prepare([job.sample(run, draw)], job._fit_nothing)

        def loss(inputs, lane, plan=plan):
            state = init_state(plan, lane, init_variables(plan.network, inputs, lane.seed))
            return differentiate(plan, inputs, lane, state, jnp.int32(0), indices).loss

        program = jax.make_jaxpr(loss)(inputs, job.lane(plan, run, draw, prepared))
        assert not any(np.shape(constant) == (16, 24) for constant in program.consts), name


@pytest.mark.parametrize("augmentation", [{}, {"flip": True, "crop": 1}])
def test_photos_are_tuned_and_predicted_from_their_pixels(augmentation, tmp_path):
    x, y = make_pictures(96)
    np.savez(tmp_path / "a.npz", x_train=x[:64], y_train=y[:64], x_test=x[64:], y_test=y[64:])
    data = load_dataset(tmp_path / "a.npz", encoder=HERE / "dinov2", image_size=14, progress=False)
    training = Training(
        finetune=1, steps=40, batch_size=16, learning_rate=0.03, evaluations=1, **augmentation
    )
    [trained] = fit(data, ["plain"], training, progress=False)
    trained.model.save(tmp_path / "model.npz")
    model = load_model(tmp_path / "model.npz")
    accuracy = np.mean(model.predict(x[64:]) == y[64:])
    assert accuracy == trained.curve["test_accuracy"][-1] >= 0.8
    with pytest.raises(InputError, match="images themselves"):
        model.predict(data.x)


def test_an_audit_tunes_its_members_and_its_saved_model(tmp_path):
    frame = orders()
    frame.loc[20, "body"] *= 5
    frame.loc[:9, "label"] = frame["label"][1:11].to_numpy()
    options = {"text_column": "body", "encoder": BERT, "folds": 2, "progress": False}
    result = run_audit(frame, training=RECIPE, out=tmp_path, save_model=True, **options)
    assert sorted(result.labels.index[:10]) == list(range(10))
    assert any("1 of 200 texts have more" in warning for warning in result.summary["warnings"])
    assert json.loads((tmp_path / "config.json").read_text())["setup"]["finetune"] == 2
    assert load_model(tmp_path / "model.npz").predict(frame[:2]).tolist() == ["a", "b"]


def test_another_model_is_refused_before_the_data_is_read(tmp_path):
    missing = str(tmp_path / "missing.csv")
    for job in (run_sweep, run_audit):
        with pytest.raises(InputError, match="Leave out model"):
            job(missing, training=Training(finetune=1), model="mlp")
    for command in ("sweep", "audit"):
        flags = [f"--dataset={missing}", "--finetune=1", "--model=mlp"]
        assert "Leave out model" in Process("noisyjax", command, *flags, cwd=tmp_path).wait().stderr


def test_finetune_replaces_the_model_and_the_recipe_of_a_repeated_sweep(tmp_path, monkeypatch):
    orders().to_csv(tmp_path / "orders.csv", index=False)
    flags = [f"--dataset={tmp_path / 'orders.csv'}", "--text_column=body", f"--encoder={BERT}"]
    flags += ["--methods=plain", "--noise_levels=0.1", "--seeds=3", "--noplots", "--noprogress"]
    COMMAND.job(COMMAND.parse([*flags, "--steps=2", f"--out={tmp_path / 'frozen'}"]))

    def stop_at_layout(layout, *_, **__):
        raise LookupError(layout.job.describe(), [*layout.runs])

    def planned(*words):
        options = COMMAND.parse([*words, "--finetune=1", f"--out={tmp_path / 'new'}"])
        with pytest.raises(LookupError) as stop:
            COMMAND.job(options)
        shutil.rmtree(tmp_path / "new")
        return stop.value.args

    monkeypatch.setattr(execution, "_train", stop_at_layout)
    recipe, runs = planned(f"--config={tmp_path / 'frozen'}")
    assert (recipe["batch_size"], recipe["jitter"], runs[0].learning_rate) == (32, 0, 0.001)
    assert (recipe, runs) == planned(*flags)


def test_what_cannot_be_tuned_is_refused(texts, blobs, monkeypatch):
    for settings, cause in [
        ({"finetune": "some"}, "number of blocks, all or lora"),
        ({"finetune": 0}, "finetune"),
        ({"backbone_rate": 1e-4}, "needs finetune"),
    ]:
        with pytest.raises(InputError, match=cause):
            Training(**settings)
    for data, settings, model, cause in [
        (blobs, {"finetune": 1}, None, "photos or text"),
        (texts, {"finetune": 3}, None, "only 2 blocks"),
        (texts, {"finetune": 1}, "mlp", "Leave out model"),
        (texts, {"finetune": 1, "flip": True}, None, "need images"),
    ]:
        with pytest.raises(InputError, match=cause):
            fit(data, ["plain"], Training(**settings), model=model)
    votes = pd.DataFrame({"id": [0, 0, 1, 1], "annotator": [*"abab"], "label": [*"xxyy"]})
    for keywords in (
        {"votes": votes},
        {"labels": [0, 1] * 5, "probabilities": np.eye(2)[[0] * 10]},
    ):
        with pytest.raises(InputError, match="finetune would have no effect"):
            run_audit(training=Training(finetune=1), **keywords)
    with pytest.raises(InputError, match="number of blocks, all or lora"):
        load_dataset(orders(), text_column="body", encoder=BERT, for_finetune="some")
    with pytest.raises(InputError, match="adapts a transformer"):
        network_and_rows("resnet", "lora")

    monkeypatch.setattr("noisyjax.training.engine.sizing._free_bytes", lambda device: 1000)
    monkeypatch.delattr(TextEncoder, "token_vectors")  # The refusal comes before any encoding.
    with pytest.raises(InputError, match="GiB"):
        fit(texts, ["plain"], Training(finetune=1))
