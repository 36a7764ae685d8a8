"""`Trainer`, under a user's own `jit`, `vmap`, `scan` and `grad`."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

import noisyjax
from noisyjax import METHODS, InputError, Trainer
from noisyjax.training.batches import traced_batch_positions
from tests.synthetic import make_blobs, make_pictures

KEY = jax.random.key(0)
X, Y = make_blobs(3000)
X_TEST, Y_TEST = make_blobs(1000, seed=1)
ON_THE_HOST = ("estimated_q", "two_model_q")


def trainer_for(method, module=None, optimizer=None, **sizes):
    sizes = {"classes": 3, "steps": 100} | sizes
    return Trainer(module or nn.Dense(3), method, optimizer or optax.adam(0.05), **sizes)


def train(trainer, key, x, labels, **known):
    state = trainer.init(key, x, labels, **known)
    return jax.lax.scan(
        lambda state, _: trainer.step(state, x, labels), state, length=trainer.steps
    )


def test_a_step_is_gradient_descent_on_the_batch_that_it_reports(exact):
    trainer = trainer_for("plain", optimizer=optax.sgd(0.5), batch_size=16)
    before = trainer.init(KEY, X, Y)
    after, info = jax.jit(trainer.step)(before, X, Y)

    x, labels = X[info.rows], np.eye(3)[Y[info.rows]]
    kernel = np.asarray(before.params["kernel"])
    p = np.exp(x @ kernel)
    p /= p.sum(1, keepdims=True)
    assert info.loss == pytest.approx(-np.log((p * labels).sum(1)).mean(), rel=1e-5)
    expected = kernel - 0.5 * x.T @ (p - labels) / 16
    np.testing.assert_allclose(after.params["kernel"], expected, atol=1e-5)
    logits = X_TEST[:5] @ expected + after.params["bias"]
    np.testing.assert_allclose(trainer.predict(after, X_TEST[:5]), logits, atol=1e-4)
    assert after.step == 1 and trainer.transition_matrix(after) is None


@pytest.mark.parametrize("rows", [1, 7, 64, 1000])
def test_each_epoch_has_every_row_once(rows):
    batch_size = min(rows, 48)
    draw = jax.vmap(lambda step: traced_batch_positions(np.uint32(3), rows, batch_size, step))
    positions = np.asarray(jax.jit(draw)(np.arange(70))).ravel()
    epochs = positions[: 3 * rows].reshape(3, rows)
    assert (np.sort(epochs) == np.arange(rows)).all()
    if rows == 1000:  # A row's place and its neighbour owe nothing to the epoch before.
        assert abs(np.corrcoef(epochs)[0, 1]) < 0.1
        assert abs(np.corrcoef(epochs[0, 1:], epochs[0, :-1])[0, 1]) < 0.1


@pytest.mark.parametrize("method", ["plain", "posterior_q"])
def test_a_users_own_sweep_is_within_a_point_of_the_engines(method):
    def accuracy(level, seed):
        noise_key, key = jax.random.split(jax.random.key(seed))
        q = noisyjax.noise_matrix("pair", level, classes=3)
        trainer = trainer_for(method, optimizer=optimizer, steps=250)
        state, _ = train(trainer, key, X, noisyjax.corrupt(noise_key, Y, q))
        right = trainer.predict(state, X_TEST).argmax(-1) == Y_TEST
        estimate = trainer.transition_matrix(state)
        return right.mean(), None if estimate is None else noisyjax.q_error(estimate, q)

    optimizer = optax.adam(optax.cosine_decay_schedule(0.02, 250))
    levels, seeds = [0.0, 0.3], [0, 1, 2, 3]
    sweep = jax.vmap(jax.vmap(accuracy, (None, 0)), (0, None))
    ours, q_error = jax.jit(sweep)(jnp.array(levels), jnp.array(seeds))

    table = noisyjax.run_sweep(
        noisyjax.Dataset.from_arrays(X, Y, X_TEST, Y_TEST),
        noisyjax.Grid(methods=[method], noise=["pair"], noise_levels=levels, seeds=seeds),
        noisyjax.Training(optimizer=optimizer, steps=250, standardise=False, evaluations=1),
        model=nn.Dense(3),
        progress=False,
    ).table()
    engines = table.groupby("noise_level")["test_accuracy"].mean()
    np.testing.assert_allclose(ours.mean(1), engines, atol=0.01)
    # The seeds differ. The default method may get every test row right, but never the same Q.
    assert len(np.unique(ours[1] if q_error is None else q_error[1])) > 1
    assert method == "plain" or q_error[1].mean() < 0.15  # The identity has 0.6.


@pytest.mark.parametrize("name", [name for name in METHODS if name not in ON_THE_HOST])
def test_every_pure_method_traces_under_vmap_and_scan(name):
    """`scan` refuses a state that changes its type."""
    trainer = trainer_for(name)

    def run(key):
        state, info = train(trainer, key, X, Y, true_labels=Y, trusted=np.arange(3000) < 30)
        return info.loss, trainer.predict(state, X_TEST)

    losses, logits = jax.eval_shape(jax.vmap(run), jax.random.split(KEY))
    assert (losses.shape, logits.shape) == ((2, 100), (2, 1000, 3))


def test_a_float_field_and_a_rate_may_be_traced_and_differentiated():
    def last_loss(exponent, rate):
        trainer = trainer_for(METHODS["gce"](q=exponent), optimizer=optax.sgd(rate), steps=3)
        return train(trainer, KEY, X, Y)[1].loss[-1]

    exponents = jnp.array([0.49, 0.5, 0.51])
    losses, slopes = jax.jit(jax.vmap(jax.value_and_grad(last_loss), (0, None)))(exponents, 0.1)
    assert losses[1] == pytest.approx(last_loss(0.5, 0.1).item(), rel=1e-5)
    assert slopes[1] == pytest.approx((losses[2] - losses[0]).item() / 0.02, rel=0.01)


@dataclasses.dataclass(frozen=True)
class CountsEpochs(METHODS["gce"]):
    """Its state is the number of epochs that have ended, and the accuracy at the last."""

    def init(self, run):
        return jnp.zeros(2)

    def after_epoch(self, state, logits, run):
        return jnp.stack([state[0] + 1, jnp.mean(logits[0].argmax(-1) == run.labels)])


def test_a_subclass_with_a_traced_field_gets_the_logits_after_each_epoch():
    def method_state(exponent):
        return train(trainer_for(CountsEpochs(exponent)), KEY, X, Y)[0].method_state

    epochs, accuracy = jax.jit(method_state)(0.5)
    assert epochs == 100 * 128 // 3000 and accuracy > 0.95
    with pytest.raises(InputError, match="needs a q above 0"):
        CountsEpochs(2.0)


def test_an_oracle_counts_the_noise_of_the_untrusted_rows():
    truth = np.array([0, 0, 0, 0, 1, 1, 2, 2])
    labels = np.array([0, 0, 1, 0, 1, 1, 2, 0])
    trainer = trainer_for("known_q")
    state = trainer.init(KEY, X[:8], labels, true_labels=truth, trusted=np.arange(8) < 2)
    expected = [[0.5, 0, 0.5], [0.5, 1, 0], [0, 0, 0.5]]
    np.testing.assert_allclose(trainer.transition_matrix(state), expected)
    assert state.true_noise_rate == pytest.approx(2 / 6)
    assert trainer_for("plain").init(KEY, X[:8], labels, true_labels=truth).true_q is None


def test_trusted_rows_lead_reweight_past_a_majority_of_wrong_labels():
    trusted = np.arange(3000) < 60
    labels = np.where(trusted | (np.arange(3000) % 5 < 2), Y, (Y + 1) % 3)
    trainer = trainer_for("reweight")
    state, _ = jax.jit(lambda: train(trainer, KEY, X, labels, trusted=trusted))()
    assert np.mean(trainer.predict(state, X_TEST).argmax(-1) == Y_TEST) > 0.9


class EndsInSoftmax(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        x = nn.BatchNorm(use_running_average=not train, momentum=0.5)(nn.Conv(4, (3, 3))(x))
        x = nn.Dropout(0.1, deterministic=not train)(nn.relu(x))
        return nn.softmax(nn.Dense(3)(x.reshape(len(x), -1)))


def test_bytes_train_a_convolutional_module_that_is_first_seen_inside_jit():
    x, y = make_pictures(200)
    x, y, x_test, y_test = x[:150], y[:150], x[150:], y[150:]

    @jax.jit
    def predictions(x, x_test):
        trainer = trainer_for("plain", EndsInSoftmax(), optax.adam(0.01), steps=40, batch_size=16)
        state, _ = train(trainer, KEY, x, y)
        return trainer.predict(state, x_test), trainer.predict(state, x_test / 255)

    logits, from_floats = predictions(x, x_test)
    assert np.mean(logits.argmax(-1) == y_test) > 0.9
    np.testing.assert_allclose(logits, from_floats, atol=1e-4)


class Bag(nnx.Module):
    def __init__(self, rngs):
        self.embed = nnx.Embed(200, 3, rngs=rngs)

    def __call__(self, ids):
        return self.embed(ids).mean(1)


def test_ids_reach_an_nnx_module_whole():
    ids = np.random.default_rng(0).integers(200, size=(2000, 1), dtype=np.uint8)
    trainer = trainer_for("mixup", Bag)
    state, _ = jax.jit(lambda: train(trainer, KEY, ids, ids[:, 0] % 3))()
    assert np.mean(trainer.predict(state, ids).argmax(-1) == ids[:, 0] % 3) > 0.95


def test_accumulated_gradients_move_given_weights_at_every_second_step():
    trainer = trainer_for("plain", optimizer=optax.MultiSteps(optax.sgd(0.1), 2))
    state = trainer.init(KEY, X, Y)
    state = state.with_params(jax.tree.map(jnp.zeros_like, state.params))
    step = jax.jit(trainer.step)
    state, info = step(state, X, Y)
    assert info.loss == pytest.approx(np.log(3)) and not state.params["kernel"].any()
    assert step(state, X, Y)[0].params["kernel"].all()


def test_work_between_epochs_traces_in_64_bit_mode_on_grey_images():
    trainer = trainer_for("dividemix", "small_cnn")
    with jax.enable_x64():
        state, _ = jax.eval_shape(lambda: train(trainer, KEY, np.zeros((9, 4, 4)), Y[:9]))
    assert state.method_state.p_right.shape == (2, 9)


class Misspelled(noisyjax.Method):
    def losss(self, logits, labels):
        return logits[:, 0]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: trainer_for("estimated_q"), "estimated_q works on the host"),
        (lambda: trainer_for("two_model_q"), "two_model_q works on the host"),
        (lambda: trainer_for("plain", optimizer=optax.adam), r"such as optax.adamw\(3e-3\)"),
        (lambda: trainer_for("known_q").init(KEY, X, Y), "known_q is an oracle"),
        (lambda: trainer_for("reweight").init(KEY, X, Y), "reweight needs rows"),
        (lambda: trainer_for(Misspelled).init(KEY, X, Y), "losss, which is no hook"),
        (lambda: trainer_for("plain").init(KEY, X[0], Y), r"give x\[None\]"),
        (lambda: trainer_for("plain").init(KEY, [[0.0], [np.nan]], Y[:2]), "finite, in row 1"),
        (lambda: trainer_for("plain").init(KEY, X, Y, trusted=Y), "must be a mask"),
        (lambda: trainer_for("plain").init(KEY, X, Y, trusted=Y < 0), "False in every row"),
        (lambda: trainer_for("plain").init(KEY, X, Y + 1), "run from 1 to 3"),
        (lambda: trainer_for("plain").init(KEY, X, Y[:9]), r"\(9,\), for 3000 rows"),
        (lambda: trainer_for("plain", nn.Dense(4)).init(KEY, X, Y), "logits of shape"),
        (
            lambda: trainer_for("plain").step(trainer_for("plain").init(KEY, X, Y), X[:9], Y[:9]),
            "draws its own batch",
        ),
        (
            lambda: jax.jit(lambda n: trainer_for(METHODS["ssr"](neighbours=n)).steps)(5),
            "neighbours of Ssr cannot be traced",
        ),
    ],
)
def test_a_mistake_is_named(call, words):
    with pytest.raises(InputError, match=words):
        call()


def test_a_trained_run_and_its_model_print_as_short_summaries():
    labels = np.array(["<b>", "cat", "dog"])
    [trained] = noisyjax.fit((X, labels[Y], X_TEST, labels[Y_TEST]), ["gce"], progress=False)
    accuracy = np.mean(trained.model.predict(X_TEST) == labels[Y_TEST])
    assert f"test accuracy  {accuracy:.1%}" in repr(trained)
    assert "<td>gce</td>" in trained._repr_html_()
    weights = (X.shape[1] + 1) * 256 + (256 + 1) * 3
    assert f"mlp, with {weights:,} weights" in repr(trained.model)
    assert "(&lt;b&gt;, cat, dog)" in trained.model._repr_html_()
