"""Each newer method's loss and gradient, beside a NumPy version that follows its paper.

The NumPy gradients are central differences, with what the paper holds constant held.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
from scipy.special import log_softmax, softmax
from scipy.stats import norm
from sklearn.neighbors import KNeighborsClassifier

from noisyjax import CleanBatch, mixup_share
from noisyjax.methods import (
    CoTeaching,
    DivideMix,
    ElrPlus,
    Mixup,
    PosteriorQ,
    Reweight,
    Sce,
    Sop,
    SopPlus,
    Ssr,
    VolMinNet,
)
from tests.one_step import Linear, batch_of

pytestmark = pytest.mark.usefixtures("exact")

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
    params = np.zeros(1) if params is None else params

    def ours(weights, params):
        return method.objective(Linear(weights, params), state, batch)[0].mean(-1).sum()

    value, grads = jax.jit(jax.value_and_grad(ours, (0, 1)))(WEIGHTS, params)
    assert value == pytest.approx(expected(WEIGHTS, params), rel=1e-4)
    np.testing.assert_allclose(
        grads[0], differences(lambda w: expected(w, params), WEIGHTS), atol=2e-4
    )
    np.testing.assert_allclose(
        grads[1], differences(lambda p: expected(WEIGHTS, p), params), atol=2e-4
    )


def check_sop(method, expected, start):
    """The network's gradient, and the step on u and v at the paper's batch of 128."""
    check(method, lambda w, _: expected(w, start), state=jnp.asarray(start))
    _, moved = jax.jit(
        lambda w: method.objective(Linear(w), jnp.asarray(start), batch_of(X, Y, 3))
    )(WEIGHTS)
    slopes = differences(lambda own: expected(WEIGHTS, own), start) * len(X) / 128
    np.testing.assert_allclose(
        moved, start - [method.u_rate, *[method.v_rate] * 3] * slopes, atol=1e-4
    )


def entropy(logits, targets):
    return -(targets * log_softmax(logits, 1)).sum(1)


def test_sce():
    def expected(w, _):
        reverse = -(softmax(X @ w[0], 1) * np.log(np.clip(HOT, 1e-4, 1))).sum(1)
        return np.mean(0.1 * entropy(X @ w[0], HOT) + reverse)

    check(Sce(), expected)


def blend(key, alpha, rows):
    share_key, order_key = jax.random.split(key)
    share = float(mixup_share(share_key, alpha))
    return share, np.asarray(jax.random.permutation(order_key, rows))


@pytest.mark.parametrize("alpha", [0.3, 1, 4])
def test_mixups_share_has_the_beta_distribution(alpha):
    shares = jax.vmap(mixup_share, (0, None))(jax.random.split(jax.random.key(0), 20_000), alpha)
    assert scipy.stats.kstest(shares, scipy.stats.beta(alpha, alpha).cdf).statistic < 0.012


def test_a_row_that_comes_twice_is_written_once():
    batch = batch_of(X[:4], Y[:4], 3, rows=5)._replace(rows=jnp.array([3, 1, 3, 4]))
    assert batch.slots.tolist() == [5, 1, 3, 4]
    assert jnp.zeros(5).at[batch.slots].add(jnp.arange(1.0, 5)).tolist() == [0, 2, 0, 3, 4]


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

    check_sop(Sop(v_rate=3), expected, start)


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

    state = DivideMix().init(batch.run)._replace(p_right=jnp.asarray(clean), epochs=jnp.float32(18))
    check(DivideMix(), lambda w, _: one_network(w[0], 0) + one_network(w[1], 1), batch, state)


def test_dividemix_warms_up_on_cross_entropy():
    x, hot = np.concatenate([X, 0.5 * X]), np.tile(HOT, (2, 1))
    check(DivideMix(), lambda w, _: sum(entropy(x @ own, hot).mean() for own in w))


def test_dividemix_splits_each_networks_rows_by_the_others_losses():
    losses = np.abs(np.r_[RANDOM.normal(0.4, 0.2, 300), RANDOM.normal(2, 0.5, 200)]) + 0.01
    logits = np.log(np.stack([np.exp(-losses), 1 - np.exp(-losses)], 1))
    run = batch_of(np.zeros((500, 1)), np.zeros(500, int), 2).run
    both = jnp.stack([logits, logits[::-1]])
    clean = jax.jit(lambda z: DivideMix().after_epoch(DivideMix().init(run), z, run))(both).p_right
    low, high = 0.6 * norm.pdf(losses, 0.41, 0.2), 0.4 * norm.pdf(losses, 2.01, 0.5)
    assert abs(clean[1] - low / (low + high)).mean() < 0.01
    np.testing.assert_allclose(clean[0], clean[1][::-1], atol=1e-4)


def kept_rows(losses):
    return np.flatnonzero(np.asarray(losses)).tolist()


@pytest.mark.parametrize(("gap", "strength"), [(0, 0), (0.025, 0.5), (0.2, 1)])
def test_posterior_q(gap, strength, lopsided_q):
    """At this step no row is held out. The asymmetric noise is 0.425 of labels at random."""
    method, batch = PosteriorQ(), batch_of(X, Y, 3, step=90)
    state, earlier = method.init(batch.run), np.log(RANDOM.dirichlet(np.ones(3), 10))
    prior = np.array([0.6, 0.3, 0.1])
    estimate = state.estimate._replace(
        asymmetric_q=jnp.asarray(lopsided_q), uniform_share=jnp.float32(0.2), gap=jnp.float32(gap)
    )
    state = state._replace(estimate=estimate, log_teacher=jnp.asarray(earlier), prior=prior)

    u = 0.2 * strength
    q = lopsided_q + u * (1 / 3 - np.eye(3))  # The uniform noise takes its share from the diagonal.
    noise = 0.425 + u
    memory = 0.3 * strength**2
    p = softmax(memory * earlier + (1 - memory) * X @ WEIGHTS[0], 1)
    prior = 0.9 * prior + 0.1 * p.mean(0)
    targets = p * (p / prior) ** strength**2 * (0.9999 * q + 1e-4 / 3)[Y]
    targets /= targets.sum(1, keepdims=True)
    blend_draws, share_draws = np.asarray(jax.random.uniform(batch.key, (2, 10)))[..., None]
    shares = (blend_draws < (strength * noise / 0.4) ** 2) * (0.3 + 0.2 * share_draws)
    x, targets = ((1 - shares) * z + shares * np.roll(z, 1, 0) for z in (X, targets))
    check(method, lambda w, _: entropy(x @ w[0], targets).mean() / (1 - noise), batch, state)


def test_sop_plus():
    start = RANDOM.uniform(0.1, 0.6, (10, 4))
    top, teacher = np.eye(3)[(X @ WEIGHTS[0]).argmax(1)], softmax(X @ WEIGHTS[0], 1)

    def expected(w, params):
        u, v = params[:, :1] ** 2 * HOT, params[:, 1:] ** 2 * (1 - HOT)
        p = np.clip(softmax(X @ w[0], 1) + u - start[:, 1:] ** 2 * (1 - HOT), 1e-4, None)
        p = np.clip(p / p.sum(1, keepdims=True), 1e-4, 1)
        error = ((top + start[:, :1] ** 2 * HOT - v - HOT) ** 2).sum(1)
        divergence = (teacher * (np.log(teacher) - log_softmax(0.5 * X @ w[0], 1))).sum(1)
        balance = -np.log(p.mean(0)).sum() / 3
        return np.mean(-np.log(p[np.arange(10), Y]) + error + 0.9 * divergence) + 0.1 * balance

    check_sop(SopPlus(), expected, start)


def test_elr_plus():
    batch, history = batch_of(X, Y, 3, step=25), RANDOM.dirichlet(np.ones(3), (2, 10))
    before, kept = RANDOM.normal(size=(2, 4, 3)), 0.997 * np.exp(-5 * 0.5**2)
    averages = kept * before + (1 - kept) * WEIGHTS

    def one_network(w, i):
        share, other = blend(jax.random.split(batch.key)[i], 1.0, 10)
        share, targets = (
            max(share, 1 - share),
            0.7 * history[i] + 0.3 * softmax(X @ averages[1 - i], 1),
        )
        x, labels, targets = (share * z + (1 - share) * z[other] for z in (X, HOT, targets))
        agreement = 0.9999 * (targets * softmax(x @ w, 1)).sum(1)
        return np.mean(entropy(x @ w, labels) + 3 * np.log(1 - agreement))

    state = ElrPlus().init(batch.run)._replace(targets=jnp.asarray(history), averages=before)
    check(ElrPlus(), lambda w, _: one_network(w[0], 0) + one_network(w[1], 1), batch, state)


def test_reweight():
    """To first order, a row's weight is its gradient's product with the clean batch's."""
    clean = CleanBatch(RANDOM.normal(size=(10, 4)), Y[::-1])
    each = X[:, :, None] * (softmax(X @ WEIGHTS[0], 1) - HOT)[:, None]
    wanted = clean.x.T @ (softmax(clean.x @ WEIGHTS[0], 1) - np.eye(3)[clean.labels])
    gains = np.maximum((each * wanted).sum((1, 2)), 0)
    assert 0 < np.count_nonzero(gains) < 10

    class One(Linear):
        def __call__(self, x, weights=None):
            return x @ (self.weights if weights is None else weights)

    batch = batch_of(X, Y, 3)._replace(draw_clean=lambda: clean)
    objective = jax.jit(lambda w: Reweight().objective(One(w), jnp.ones(10, bool), batch))
    losses, kept = objective(WEIGHTS[0])
    np.testing.assert_allclose(
        losses / 10, gains / gains.sum() * entropy(X @ WEIGHTS[0], HOT), atol=1e-5
    )
    assert kept.tolist() == (gains > 0).tolist()


def test_ssr_relabels_the_sure_and_keeps_what_wins_a_balanced_vote():
    x, y = RANDOM.normal(size=(40, 4)), RANDOM.choice(3, 40, p=[0.6, 0.3, 0.1])
    p = softmax(x @ WEIGHTS[0], 1)
    labels = np.where(p.max(1) > 0.9, p.argmax(1), y)
    votes = KNeighborsClassifier(5, metric="cosine").fit(x, labels).predict_proba(x)
    votes /= np.bincount(labels)
    kept = votes[np.arange(40), labels] >= votes.max(1)
    assert (labels != y).any() and not kept.all()

    batch, method = batch_of(x, y, 3), Ssr(neighbours=5)
    run = batch.run._replace(count_features=lambda: 4)
    losses, state = jax.jit(lambda w: method.objective(Linear(w), method.init(run), batch))(WEIGHTS)
    assert kept_rows(losses) == kept_rows(state.kept) == kept_rows(kept)
    scores = method.metrics(state, None, run, jnp.asarray(y))
    assert scores["precision"] == pytest.approx(np.mean(labels[kept] == y[kept]))


def test_volminnet_decays_its_rate():
    rule, rates = VolMinNet().optimizer(batch_of(X, Y, 3, steps=8).run), []
    state = rule.init(jnp.zeros(()))
    for _ in range(8):
        step, state = rule.update(jnp.float32(-3), state)
        rates.append(step)
    np.testing.assert_allclose(rates, [1e-2] * 3 + [1e-3] * 3 + [1e-4] * 2, rtol=1e-3)


def test_dividemix_takes_its_warm_up_as_given_and_guesses_in_training_mode():
    calls = []

    class Noting(Linear):
        def __call__(self, x, network=0, train=True, blend=None):
            calls.append((network, train))
            return super().__call__(x, network, blend=blend)

    method, batch = DivideMix(warm_up_epochs=30), batch_of(X, Y, 3, step=20, steps=60)
    state = method.init(batch.run)._replace(epochs=jnp.float32(20))
    x, hot = np.concatenate([X, 0.5 * X]), np.tile(HOT, (2, 1))
    check(method, lambda w, _: sum(entropy(x @ own, hot).mean() for own in w), batch, state)
    jax.eval_shape(lambda w: method.objective(Noting(w), state, batch), WEIGHTS)
    assert calls == [(0, True), (1, False), (0, True), (1, True), (0, False), (1, True)]
