"""A method's fields, split into a static part that is compiled and floats that are data.

Runs whose methods differ only in their float fields share one compiled program.
"""

import dataclasses
import inspect
import math
import numbers
import re
from collections.abc import Hashable, Mapping
from typing import Any

import jax

from noisyjax.errors import InputError, check_choice, listing
from noisyjax.methods import METHODS, Method

MethodLike = str | Method | type[Method]


@dataclasses.dataclass(frozen=True)
class MethodKind:
    """All of a method that its compiled program depends on: everything but its float fields."""

    cls: type[Method]
    static: tuple[tuple[str, Any], ...]  # The name and the value of each other field.
    code: str | None = None  # A hash of what a user's method computes.

    @classmethod
    def of(cls, method: Method) -> "MethodKind":
        """Returns the kind of this method."""
        static = [(name, value) for name, value in fields(method).items() if not _is_float(value)]
        return cls(type(method), tuple(static))

    @property
    def built_in(self) -> bool:
        """Whether it belongs to this package, so that its code changes only with a release."""
        return self.cls.__module__.startswith("noisyjax.")

    @property
    def name(self) -> str:
        """The method's name in `METHODS` or, if it has none, the name of its class."""
        for name, cls in METHODS.items():
            if cls is self.cls:
                return name
        return self.cls.__name__

    @property
    def label(self) -> str:
        """A text that tells this kind from all others, and is the same in every process."""
        static = [(name, plain_value(value)) for name, value in self.static]
        return f"{self.name} {static} {self.code}"

    @property
    def networks(self) -> int:
        """How many networks the method trains."""
        without_floats = self.build({})  # The number may depend on the static fields.
        return without_floats.networks

    def build(self, floats: Mapping[str, Any]) -> Method:
        """Returns a method with these floats. They may be traced, so `__init__` is bypassed."""
        method = object.__new__(self.cls)
        vars(method).update(self.static)
        vars(method).update(floats)
        return method

    def overrides(self, hook: str) -> bool:
        """Returns whether the method has its own version of a hook."""
        return getattr(self.cls, hook) is not getattr(Method, hook)


def as_method(method: MethodLike, **changes: Any) -> Method:
    """Returns the method that a name, a class or an instance stands for, with changed fields."""
    cls = method_class(method)
    try:
        if not isinstance(method, Method):
            instance = cls(**changes)
        elif changes:
            instance = dataclasses.replace(method, **changes)
        else:
            instance = method
    except InputError:
        raise
    except Exception as error:  # The user's own __post_init__ may raise anything.
        raise InputError(f"Cannot build the method {cls.__name__}: {error}") from error
    _refuse_undeclared_constants(instance, changes)
    return instance


def _refuse_undeclared_constants(method: Method, changes: Mapping[str, Any]) -> None:
    """Refuses a constant that is no dataclass field, because `MethodKind.build` would lose it."""
    cls = type(method)
    passed_or_stored = changes.keys() | vars(method).keys()
    undeclared = passed_or_stored - fields(method).keys()
    lacks_decorator = "__dataclass_fields__" not in vars(cls)  # `vars` omits what is inherited.
    if lacks_decorator and not undeclared:
        # The instance shows no such constant, but its class may: without @dataclass, the constants
        # that a class annotates have not become fields.
        annotated: set[str] = set()
        for base in cls.__mro__:
            annotated.update(inspect.get_annotations(base))
        undeclared = annotated - cls.__dataclass_fields__.keys()
    if undeclared:
        raise InputError(
            f"{cls.__name__} has {listing(sorted(undeclared))}, but not as a field. Declare each "
            "constant with its type, in a class under @dataclasses.dataclass(frozen=True)."
        )


def method_class(method: MethodLike) -> type[Method]:
    """Returns the class behind a name, a class or an instance."""
    if isinstance(method, str):
        check_choice("method", method, METHODS)
        return METHODS[method]
    cls = method if isinstance(method, type) else type(method)
    if not issubclass(cls, Method):
        name = getattr(method, "__name__", cls.__name__)
        raise InputError(f"{name} is no method. A method is a subclass of noisyjax.Method.")
    return cls


def fields(method: Method) -> dict[str, Any]:
    """Returns the method's checked constants, by name."""
    return {field.name: _checked_value(method, field) for field in dataclasses.fields(method)}


def float_fields(method: Method) -> dict[str, Any]:
    """Returns the fields that are data to the compiled program: floats and traced values."""
    return {name: value for name, value in fields(method).items() if _is_float(value)}


def _is_float(value: object) -> bool:
    """Tests whether a field's value is a float. A traced value can only stand for one."""
    return isinstance(value, float | jax.core.Tracer)


def _checked_value(method: Method, field: dataclasses.Field[Any]) -> Any:
    """Returns a field's value, and refuses one that the field cannot hold.

    A whole number becomes a float if the field's type allows one.
    """
    value = getattr(method, field.name)
    what = f"{field.name} of {type(method).__name__}"
    type_names = re.findall(r"\w+", str(field.type))  # "float | None" gives "float" and "None".
    allows_float = "float" in type_names

    if isinstance(value, jax.core.Tracer):
        if not allows_float or value.ndim != 0:
            raise InputError(f"{what} cannot be traced. Only a float field can, as one number.")
        return value
    if isinstance(value, jax.Array) and value.ndim == 0:
        value = value.item()

    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        if not math.isfinite(value):
            raise InputError(f"{what} must be finite, not {value}.")
        if isinstance(value, numbers.Integral) and not allows_float:
            return int(value)
        return float(value)

    # The value is no number. If the field allows that, the value is compiled into the program.
    allows_only_float = field.type in (float, "float")  # An annotation may be a string.
    can_be_compiled = isinstance(value, Hashable)
    if allows_only_float or not can_be_compiled:
        expected = "a number" if allows_float else "a number, text, a tuple or a function"
        raise InputError(f"{what} must be {expected}, not {value!r}.")
    return value


def plain_value(value: Any) -> bool | int | float | str | None:
    """Returns a field's value as a table or a JSON file holds it. A function gives its name."""
    if value is None or isinstance(value, int | float | str):
        return value
    return getattr(value, "__name__", None) or repr(value)
