"""Flax networks and their fast layers. The rest of the package sees only `Network`.

Begin with network.py, and then wrapping.py, which makes a `Network` of any module. Shapes are
written with B for the rows of a batch and K for the classes.

Several modules read or change a jaxpr, which is JAX's record of a traced function. A jaxpr is a
list of equations. Each applies one primitive, such as `add`, to its `invars` and gives its
`outvars`. An entry of `invars` is a variable or a `Literal`, and its `aval` has its shape and type.
"""
