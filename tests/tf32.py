"""A GPU's default precision, imitated on a CPU: `NOISYJAX_TF32=1 python -m pytest`.

Unless a product asks for the highest precision, a GPU rounds its operands to ten binary digits.
"""

import dataclasses

import jax
import numpy as np
from jax._src.interpreters import mlir
from jax._src.lib.mlir.dialects import hlo


def _rounding(rule):
    def lower(context, *operands, precision, **more):
        if "HIGHEST" not in str(precision):
            operands = [
                hlo.reduce_precision(x, mlir.i32_attr(8), mlir.i32_attr(10))
                if aval.dtype == np.float32
                else x
                for x, aval in zip(operands, context.avals_in, strict=True)
            ]
        return rule(context, *operands, precision=precision, **more)

    return lower


def imitate():
    """Changes how products and convolutions are lowered, for the rest of the process."""
    on_cpu = mlir._platform_specific_lowerings["cpu"]
    for primitive in (jax.lax.dot_general_p, jax.lax.conv_general_dilated_p):
        entry = on_cpu.get(primitive) or mlir._lowerings[primitive]
        on_cpu[primitive] = dataclasses.replace(entry, rule=_rounding(entry.rule))
    assert jax.jit(jax.numpy.dot)(np.float32([1 + 2**-13]), np.float32([1])) == 1
