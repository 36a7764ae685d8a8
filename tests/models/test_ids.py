"""Modules that look their inputs up as ids: which they are, and where their rows are blended."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from noisyjax.models.after_embedding import AfterEmbedding
from noisyjax.models.network import in_precision
from noisyjax.models.wrapping import as_network, lookups_of

IDS = np.array([[301, 7, 999, 0], [5, 515, 0, 0], [257, 1, 2, 3], [998, 0, 0, 0]], np.float32)


class Reads(nn.Module):
    """A dense layer on `read(table, x)`."""

    read: object

    @nn.compact
    def __call__(self, x):
        table = self.param("table", nn.initializers.normal(1), (1000, 4))
        return nn.Dense(3, name="head")(self.read(table, x).reshape(len(x), -1))


class NnxEmbedding(nnx.Module):
    def __init__(self, rngs):
        self.embed = nnx.Embed(1000, 4, rngs=rngs)
        self.head = nnx.Linear(4, 3, rngs=rngs)

    def __call__(self, x):
        return self.head(self.embed(x).mean(1))


def indexed(table, x):
    return table[x.astype(int)]


def masked_mean(table, x):
    mask = (x != 0)[..., None]
    return (indexed(table, x) * mask).sum(1) / mask.sum(1)


def time_major(table, x):
    return jnp.tanh(indexed(table, x.T)).sum(0)


def recurrent(table, x):
    def step(state, ids):
        return jnp.tanh(state + indexed(table, ids)), None

    return jax.lax.scan(step, jnp.zeros((len(x), 4)), x.T)[0]


LOOKS_UP = {
    "take": lambda table, x: jnp.take(table, x, axis=0),
    "cast": indexed,
    "one_hot": lambda table, x: jax.nn.one_hot(x.astype(int), 1000),
    "compared": lambda table, x: (x[..., None] == np.arange(1000)) @ table,
    "hashed": lambda table, x: indexed(table, (x - 1).round() % 100),
    "counted": lambda table, x: jax.vmap(lambda row: jnp.bincount(row, length=9))(x.astype(int)),
    "recurrent": recurrent,
    "remat": jax.checkpoint(masked_mean),
}
READS_NUMBERS = {
    "masked": lambda table, x: x * (x != 0),
    "sorted": lambda table, x: jnp.take_along_axis(x, x.argsort(1), 1),
    "routed": lambda table, x: table[jax.lax.top_k(x, 2)[1]] + table[x.argmax(1)][:, None],
    "learned_place": lambda table, x: indexed(table, x @ table[:4]),
    "binned": lambda table, x: table[jnp.digitize(x, jnp.arange(3.0))],
    "binned_at_once": lambda table, x: table[
        jnp.digitize(x, jnp.arange(3.0), method="compare_all")
    ],
    "rounded_and_binned": lambda table, x: table[jnp.digitize(x.astype(int), jnp.arange(3))],
    "searched": lambda table, x: table[jnp.searchsorted(jnp.arange(3.0), x)],
    "not_zero": lambda table, x: x * table[jnp.nonzero(x[0], size=1)[0]],
    "positions": lambda table, x: x[..., None] + table[jnp.arange(4)],
}


@pytest.mark.parametrize("method", ["scan", "compare_all"])
@pytest.mark.parametrize("dtype", [int, float])
def test_a_search_among_integers_may_map_ids_or_bin_measurements(method, dtype):
    def mapped(table, x):
        return table[jnp.searchsorted(2 * jnp.arange(500), x.astype(dtype), method=method)]

    assert lookups_of(Reads(mapped), (4,), 3).rescaled


@pytest.mark.parametrize("name", [*LOOKS_UP, *READS_NUMBERS])
def test_a_module_is_known_by_what_it_does_with_its_inputs(name):
    lookups = lookups_of(Reads((LOOKS_UP | READS_NUMBERS)[name]), (4,), 3)
    if name in LOOKS_UP:
        assert lookups is not None and not lookups.rescaled
    else:
        assert lookups is None


def test_a_module_that_rounds_down_may_be_sorting_measurements_into_bins():
    module = Reads(lambda table, x: indexed(table, jnp.floor(x).clip(-3, 3) + 3))
    assert lookups_of(module, (4,), 3).rescaled


def test_an_nnx_embedding_gets_integers():
    network = as_network(NnxEmbedding, (4,), 3)
    logits, _ = network.apply(network.init(jax.random.key(0), IDS), IDS, None)
    np.testing.assert_allclose(logits, NnxEmbedding(nnx.Rngs(jax.random.key(0)))(IDS.astype(int)))


def test_bfloat16_leaves_neighbouring_ids_apart(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")  # A CPU rounds no inputs.
    network = in_precision(as_network(Reads(indexed), (1,), 3), "bfloat16", takes_ids=True)
    x = np.arange(990, 1000, dtype=np.float32)[:, None]
    logits, _ = jax.jit(network.apply)(
        jax.jit(network.init)(jax.random.key(0), x), x, jax.random.key(0)
    )
    assert len(np.unique(logits, axis=0)) == 10


@pytest.mark.usefixtures("exact")
@pytest.mark.parametrize(
    ("read", "embedded"),
    [
        (indexed, lambda table, x: table[x]),
        (masked_mean, lambda table, x: np.stack([table[row[row > 0]].mean(0) for row in x])),
        (time_major, lambda table, x: np.tanh(table[x]).sum(1)),
    ],
)
def test_rows_are_changed_where_the_ids_are_last_needed(read, embedded):
    """The batch has as many rows as positions, so its shape does not tell them apart."""
    network = as_network(Reads(read), (4,), 3)
    variables = jax.jit(network.init)(jax.random.key(0), IDS)
    changed = AfterEmbedding(network, lambda rows: rows * rows[::-1])
    logits, _ = jax.jit(changed.apply)(variables, IDS, None)
    rows = embedded(np.asarray(variables.params["table"]), IDS.astype(int)).reshape(4, -1)
    expected = (rows * rows[::-1]) @ np.asarray(variables.params["head"]["kernel"])
    np.testing.assert_allclose(logits, expected, atol=1e-5)
