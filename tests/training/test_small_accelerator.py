"""What an accelerator does when it lacks room, forced on whatever device is here."""

import jax
import numpy as np
import pytest

from noisyjax.core.inputs import Inputs
from noisyjax.training.engine import sizing
from noisyjax.training.engine.feed import BatchSource


@pytest.mark.parametrize(("free_bytes", "rows_sent"), [(10_000, 100), (3_000, 3)])
def test_data_in_memory_streams_if_it_would_fill_the_device(monkeypatch, free_bytes, rows_sent):
    mesh = sizing._mesh_of(jax.devices()[:1])
    monkeypatch.setattr(sizing, "is_cpu", lambda _: False)
    monkeypatch.setattr(sizing, "_free_bytes", lambda _: free_bytes)
    x = np.arange(1000, dtype=np.float32).reshape(100, 10)  # It takes 4,000 bytes.

    inputs, places = BatchSource(mesh, Inputs(x, 0.0, 1.0)).fetch(np.array([70, 3, 70]))

    assert len(inputs.x) == rows_sent
    np.testing.assert_array_equal(np.asarray(inputs.x)[places], x[[70, 3, 70]])
