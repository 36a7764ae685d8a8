import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.optimize

import noisyjax
from noisyjax.core.ambiguity import top_two
from noisyjax.core.inputs import Inputs, random_crop, random_flip
from noisyjax.methods.correction.learned_q import project_columns
from noisyjax.training.engine.scores import classify, score_test_rows

P = np.array([[0.5, 0.3, 0.2]], np.float32)
LOGITS, LABEL = np.log(P) + 7, np.array([1])


def draw_columns(random, matrix, columns):
    """For each entry of `columns`, a row drawn with that column's probabilities."""
    return (random.random(len(columns)) > matrix.cumsum(0)[:-1, columns]).sum(0)


def test_losses_match_hand_calculations(lopsided_q):
    found = [
        noisyjax.q_loss(LOGITS, LABEL, lopsided_q),
        noisyjax.top_down_loss(LOGITS, LABEL, 0.4),
        noisyjax.gce_loss(LOGITS, LABEL),
        noisyjax.elr_loss(LOGITS, LABEL, np.array([[0.2, 0.0, 0.5]])),
    ]
    expected = [
        -np.log(0.3 * 0.5 + 0.8 * 0.3 + 0.35 * 0.2),
        -(0.2 * np.log(0.5) + 0.6 * np.log(0.3) + 0.2 * np.log(0.2)),
        (1 - 0.3**0.7) / 0.7,
        -np.log(0.3) + 3 * np.log(1 - 0.2),
    ]
    np.testing.assert_allclose(np.ravel(found), expected, atol=2e-4)


def test_an_off_diagonal_entry_has_a_gradient_at_the_identity():
    gradient = jax.grad(lambda q: noisyjax.q_loss(LOGITS, LABEL, q)[0])(jnp.eye(3))
    np.testing.assert_allclose(gradient, [[0, 0, 0], -P[0] / 0.3, [0, 0, 0]], rtol=1e-3)


def test_a_confidently_wrong_row_has_a_finite_loss_and_gradient():
    loss = jax.value_and_grad(lambda z: noisyjax.q_loss(z, LABEL, jnp.eye(3))[0])
    assert all(np.isfinite(part).all() for part in loss(jnp.array([[1e4, -1e4, 0.0]])))


def test_em_recovers_q_from_calibrated_beliefs_even_from_the_identity(lopsided_q):
    random = np.random.default_rng(0)
    p = random.dirichlet([0.3, 0.15, 0.1], 40_000)
    true = draw_columns(random, p.T, np.arange(len(p)))
    labels = draw_columns(random, lopsided_q, true)
    for start in (None, jnp.eye(3)):
        found = noisyjax.fit_q(jnp.asarray(p), labels, start, iterations=100)
        np.testing.assert_allclose(found, lopsided_q, atol=0.015)


def test_em_ignores_rows_of_no_weight():
    sure = jnp.eye(2)[jnp.array([0, 0, 1])]
    q = noisyjax.fit_q(sure, jnp.array([0, 1, 1]), weights=jnp.array([1, 0, 1]))
    np.testing.assert_allclose(q, np.eye(2))


def test_the_solve_matches_an_independent_one_in_every_lane():
    random = np.random.default_rng(0)
    c_clean = 0.6 * np.eye(6) + 0.4 * random.dirichlet(np.ones(6), 6).T
    c_noisy = random.dirichlet(np.full(6, 0.7), 6).T
    lambdas = np.array([0, 0.003, 0.03])
    lanes = jax.jit(jax.vmap(noisyjax.solve_r, (None, None, 0)))(c_clean, c_noisy, lambdas)
    assert lanes.converged.all()
    for r, residual, sparsity in zip(lanes.r, lanes.residual, lambdas, strict=True):
        # On r >= 0 the penalty is linear, so it folds into the target of a least squares.
        shifted = c_noisy - sparsity * np.linalg.solve(c_clean.T, np.ones((6, 1)))
        expected = np.array([scipy.optimize.nnls(c_clean, column)[0] for column in shifted.T]).T
        assert (expected == 0).any()
        np.testing.assert_allclose(r, expected, atol=5e-5)
        assert residual == pytest.approx(np.linalg.norm(c_clean @ expected - c_noisy), abs=1e-4)


def test_a_solve_that_is_cut_short_says_so(lopsided_q):
    assert not noisyjax.solve_r(lopsided_q, jnp.eye(3), max_iterations=2).converged


def test_q_is_estimated_through_a_weak_model_on_unbalanced_classes(lopsided_q):
    random = np.random.default_rng(0)
    confusion = np.array([[0.8, 0.2, 0.1], [0.15, 0.7, 0.1], [0.05, 0.1, 0.8]])
    clean, true = random.choice(3, (2, 60_000), p=[0.6, 0.3, 0.1])
    on_clean, on_noisy = (draw_columns(random, confusion, rows) for rows in (clean, true))
    noisy = draw_columns(random, lopsided_q, true)
    estimate = noisyjax.estimate_q(on_clean, clean, on_noisy, noisy, 3)
    np.testing.assert_allclose(estimate.q, lopsided_q, atol=0.025)


def test_the_runner_up_counts_on_either_side_of_the_winner():
    p = jnp.array([[0.3, 0.6, 0.1], [0.1, 0.6, 0.3], [0.2, 0.75, 0.05], [0.7, 0.15, 0.15]])
    found = top_two(0.7, 0.15, p)
    assert found.ambiguous.tolist() == [True, True, False, True]
    assert found.classes[:2].tolist() == [[1, 0], [1, 2]]
    assert not top_two(0.7, 0.35, p).ambiguous.any()


def test_noisy_labels_are_predicted_through_q(lopsided_q):
    p = jnp.array([[0.45, 0.25, 0.3], [0.1, 0.1, 0.8], [0.9, 0.05, 0.05]])
    found = score_test_rows(classify(jnp.log(p)[None], lopsided_q), np.array([1, 2, 0]), 3)
    # In the first row Q p is (0.34, 0.44, 0.22), which names the label where p does not.
    assert [*found["test_accuracy"], *found["noisy_test_accuracy"]] == pytest.approx([2 / 3, 1])
    assert found["confusion"][0, :, 1].tolist() == [1, 0, 0]


def test_inputs_are_scaled_and_clipped():
    inputs = Inputs(
        np.array([[0, 10], [250, 20]], np.uint8), np.array([10.0, 20]), np.array([5.0, 4]), 10
    )
    np.testing.assert_allclose(inputs.take(jnp.array([1, 0])), [[10, 0], [-2, -2.5]])


def test_augmentation_moves_a_pixel_to_every_allowed_place():
    images = jnp.zeros((200, 5, 5, 1)).at[:, 2, 1].set(1)

    def places(batch):
        return {tuple(place) for place in np.argwhere(np.asarray(batch))[:, 1:3]}

    key = jax.random.key(0)
    assert places(random_flip(key, images)) == {(2, 1), (2, 3)}
    assert places(random_crop(key, images, 1)) == {(i, j) for i in (1, 2, 3) for j in (0, 1, 2)}


@pytest.mark.parametrize("classes", [2, 10, 300])
def test_the_projection_matches_optaxs_and_lets_a_nan_through(classes):
    spreads = np.array([0, 1e-4, 0.05, 3, np.nan])[:, None, None]
    noise = np.random.default_rng(0).normal(size=(classes, classes))
    matrices = (np.eye(classes) + spreads * noise).astype(np.float32)
    expected = jax.jit(jax.vmap(jax.vmap(optax.projections.projection_simplex, 1, 1)))(matrices)
    np.testing.assert_allclose(jax.jit(jax.vmap(project_columns))(matrices), expected, atol=2e-6)
