"""A method as the engine sees it: a static part that is compiled, and floats that are data."""

import dataclasses
import inspect
import math
import numbers
import re
from collections.abc import Hashable, Mapping
from typing import Any

from noisyjax.errors import InputError, check_choice, listing
from noisyjax.methods import METHODS, Method

MethodLike = str | Method | type[Method]


@dataclasses.dataclass(frozen=True)
class MethodKind:
    """All that a program depends on. Methods of one kind differ only in their float fields."""

    cls: type[Method]
    static: tuple[tuple[str, Any], ...]
    code: str | None = None  # A hash of what a user's method computes.

    @classmethod
    def of(cls, method: Method) -> "MethodKind":
        """The kind of this method."""
        static = ((k, v) for k, v in fields(method).items() if not isinstance(v, float))
        return cls(type(method), tuple(static))

    @property
    def built_in(self) -> bool:
        """Whether it is one of ours, whose code changes only with a release."""
        return self.cls.__module__.startswith("noisyjax.")

    @property
    def name(self) -> str:
        """That of a built-in method, and otherwise the class's."""
        return {cls: name for name, cls in METHODS.items()}.get(self.cls, self.cls.__name__)

    @property
    def label(self) -> str:
        """Tells it from other kinds, in any process."""
        return f"{self.name} {[(k, plain_value(v)) for k, v in self.static]} {self.code}"

    @property
    def networks(self) -> int:
        """How many it trains."""
        return self.build({}).networks

    def build(self, floats: Mapping[str, Any]) -> Method:
        """A method with these floats, which may be traced, and so are not checked again."""
        method = object.__new__(self.cls)
        vars(method).update(self.static, **floats)
        return method

    def overrides(self, hook: str) -> bool:
        """Whether it has its own version of a hook, which the engine must then call."""
        return getattr(self.cls, hook) is not getattr(Method, hook)


def as_method(method: MethodLike, **changes: Any) -> Method:
    """The method that a name, a class or an instance stands for, with these fields changed."""
    kind = method_class(method)
    try:
        if isinstance(method, Method):
            built = dataclasses.replace(method, **changes) if changes else method
        else:
            built = kind(**changes)
    except InputError:
        raise
    except Exception as error:  # The user's own __post_init__ may raise anything.
        raise InputError(f"Cannot build the method {kind.__name__}: {error}") from error
    declared = {name for cls in kind.__mro__ for name in inspect.get_annotations(cls)}
    stray = {name for name in changes | vars(built) if name not in fields(built)}
    if stray or (
        declared - set(kind.__dataclass_fields__) and "__dataclass_fields__" not in vars(kind)
    ):
        names = listing(sorted(stray or declared - set(kind.__dataclass_fields__)))
        raise InputError(
            f"{kind.__name__} has {names}, but not as a field. Declare each constant with its "
            "type, in a class under @dataclasses.dataclass(frozen=True)."
        )
    return built


def method_class(method: MethodLike) -> type[Method]:
    """The class behind a name, a class or an instance."""
    if isinstance(method, str):
        check_choice("method", method, METHODS)
        return METHODS[method]
    kind = method if isinstance(method, type) else type(method)
    if not issubclass(kind, Method):
        name = getattr(method, "__name__", kind.__name__)
        raise InputError(f"{name} is no method. A method is a subclass of noisyjax.Method.")
    return kind


def fields(method: Method) -> dict[str, Any]:
    """The method's constants. A whole number counts as a float where the field is declared so."""
    found: dict[str, Any] = {}
    for field in dataclasses.fields(method):
        value, what = getattr(method, field.name), f"{field.name} of {type(method).__name__}"
        declared = "float" in re.findall(r"\w+", str(field.type))
        if isinstance(value, numbers.Real) and not isinstance(value, bool):
            whole = isinstance(value, numbers.Integral) and not declared
            value = int(str(value)) if whole else float(value)
            if not math.isfinite(value):
                raise InputError(f"{what} must be finite, not {value}.")
        elif field.type in (float, "float") or not isinstance(value, Hashable):
            kind = "a number" if declared else "a number, text, a tuple or a function"
            raise InputError(f"{what} must be {kind}, not {value!r}.")
        found[field.name] = value
    return found


def float_fields(method: Method) -> dict[str, float]:
    """Those that ride the run axis."""
    return {name: value for name, value in fields(method).items() if isinstance(value, float)}


def plain_value(value: Any) -> bool | int | float | str | None:
    """A field's value as a table or a JSON file holds it."""
    if value is None or isinstance(value, int | float | str):
        return value
    return getattr(value, "__name__", None) or repr(value)
