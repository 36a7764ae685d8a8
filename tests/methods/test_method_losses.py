"""Each newer method's loss and gradient, beside a NumPy version that follows its paper.

The NumPy gradients are central differences, with what the paper holds constant held.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import log_softmax, softmax
from scipy.stats import norm

from noisyjax.methods import CoTeaching, DivideMix, Mixup, Sce, Sop, VolMinNet
from tests.one_step import Linear, batch_of

RANDOM = np.random.default_rng(0)
X, Y, WEIGHTS = (
    RANDOM.normal(size=(10, 4)),
    RANDOM.integers(3, size=10),
    RANDOM.normal(size=(2, 4, 3)),
)
HOT = np.eye(3)[Y]


def differences(function, point):
    steps = 1e-6 * np.eye(point.size).reshape(-1, *point.shape)
    return (
        np.reshape([function(point + h) - function(point - h) for h in steps], point.shape) / 2e-6
    )


def check(method, expected, batch=None, state=None, params=None):
    """`expected(weights, params)` is the sum over the networks of their mean losses."""
    batch = batch or batch_of(X, Y, 3)
    state = method.init(batch.run) if state is None else state
    as_own = (
        (lambda p: {"u": p[:, :1], "v": p[:, 1:]}) if isinstance(method, Sop) else (lambda p: p)
    )
    params = np.zeros(1) if params is None else params

    def ours(weights, params):
        return method.objective(Linear(weights, as_own(params)), state, batch)[0].mean(-1).sum()

    value, grads = jax.jit(jax.value_and_grad(ours, (0, 1)))(WEIGHTS, params)
    assert value == pytest.approx(expected(WEIGHTS, params), rel=1e-4)
    np.testing.assert_allclose(
        grads[0], differences(lambda w: expected(w, params), WEIGHTS), atol=2e-4
    )
    np.testing.assert_allclose(
        grads[1], differences(lambda p: expected(WEIGHTS, p), params), atol=2e-4
    )


def entropy(logits, targets):
    return -(targets * log_softmax(logits, 1)).sum(1)


def test_sce():
    def expected(w, _):
        reverse = -(softmax(X @ w[0], 1) * np.where(HOT, 0, -4)).sum(1)
        return np.mean(0.1 * entropy(X @ w[0], HOT) + reverse)

    check(Sce(), expected)


def blend(key, alpha, rows):
    share_key, order_key = jax.random.split(key)
    share = float(jax.random.beta(share_key, alpha, alpha))
    return share, np.asarray(jax.random.permutation(order_key, rows))


def test_mixup():
    share, other = blend(batch_of(X, Y, 3).key, 1.0, 10)
    x, targets = (share * side + (1 - share) * side[other] for side in (X, HOT))
    check(Mixup(), lambda w, _: entropy(x @ w[0], targets).mean())


@pytest.mark.parametrize(("step", "kept"), [(0, 10), (5, 7), (500, 5)])
def test_co_teaching(step, kept):
    def expected(w, _):
        first, second = (entropy(X @ own, HOT) for own in w)
        return first[second.argsort()[:kept]].mean() + second[first.argsort()[:kept]].mean()

    check(CoTeaching(forget_rate=0.5), expected, batch_of(X, Y, 3, step, steps=1000))


def test_sop():
    start = RANDOM.uniform(0.1, 0.6, (10, 4))
    top = np.eye(3)[(X @ WEIGHTS[0]).argmax(1)]

    def parts(p):
        return p[:, :1] ** 2 * HOT, p[:, 1:] ** 2 * (1 - HOT)

    def expected(w, params):
        (u, v), (held_u, held_v) = parts(params), parts(start)
        p = np.clip(softmax(X @ w[0], 1) + u - held_v, 1e-4, None)
        likelihood = (p / p.sum(1, keepdims=True))[np.arange(10), Y]
        return np.mean(-np.log(likelihood) + ((top + held_u - v - HOT) ** 2).sum(1))

    check(Sop(), expected, params=start)


def test_volminnet():
    def expected(w, params):
        q = np.eye(3) + (1 - np.eye(3)) / (1 + np.exp(-params))
        q /= q.sum(0)
        noisy = softmax(X @ w[0], 1) @ (0.9999 * q + 1e-4 / 3).T
        return -np.log(noisy[np.arange(10), Y]).mean() + 0.3 * np.log(np.linalg.det(q))

    check(VolMinNet(volume_weight=0.3), expected, params=RANDOM.normal(-1, 1, (3, 3)))


def test_dividemix():
    batch, clean = batch_of(X, Y, 3, step=18, steps=300), RANDOM.random((2, 10))
    x = np.concatenate([X, 0.5 * X])
    guesses = [(softmax(X @ own, 1) + softmax(0.5 * X @ own, 1)) / 2 for own in WEIGHTS]

    def one_network(w, i):
        labelled, trust = np.tile(clean[i] > 0.5, 2), clean[i][:, None]
        refined, guessed = trust * HOT + (1 - trust) * guesses[i], (guesses[0] + guesses[1]) / 2
        targets = (
            np.where(labelled[:, None], np.tile(refined, (2, 1)), np.tile(guessed, (2, 1))) ** 2
        )
        targets /= targets.sum(1, keepdims=True)
        share, other = blend(jax.random.split(batch.key, 3)[1 + i], 4.0, 20)
        share = max(share, 1 - share)
        mixed, targets = (share * side + (1 - share) * side[other] for side in (x, targets))
        p = softmax(mixed @ w, 1)
        supervised = entropy(mixed @ w, targets)[labelled].mean()
        unsupervised = ((p - targets)[~labelled] ** 2).mean()
        return supervised + 25 * (8 / 16) * unsupervised + np.sum(np.log(1 / 3 / p.mean(0)) / 3)

    state = DivideMix().init(batch.run)._replace(clean=jnp.asarray(clean), epochs=jnp.float32(18))
    check(DivideMix(), lambda w, _: one_network(w[0], 0) + one_network(w[1], 1), batch, state)


def test_dividemix_warms_up_on_cross_entropy():
    x, hot = np.concatenate([X, 0.5 * X]), np.tile(HOT, (2, 1))
    check(DivideMix(), lambda w, _: sum(entropy(x @ own, hot).mean() for own in w))


def test_dividemix_splits_each_networks_rows_by_the_others_losses():
    losses = np.abs(np.r_[RANDOM.normal(0.4, 0.2, 300), RANDOM.normal(2, 0.5, 200)]) + 0.01
    logits = np.log(np.stack([np.exp(-losses), 1 - np.exp(-losses)], 1))
    run = batch_of(np.zeros((500, 1)), np.zeros(500, int), 2).run
    both = jnp.stack([logits, logits[::-1]])
    clean = DivideMix().after_epoch(DivideMix().init(run), both, run).clean
    low, high = 0.6 * norm.pdf(losses, 0.41, 0.2), 0.4 * norm.pdf(losses, 2.01, 0.5)
    assert abs(clean[1] - low / (low + high)).mean() < 0.01
    np.testing.assert_allclose(clean[0], clean[1][::-1], atol=1e-4)
