"""A method as the engine sees it: a static part that is compiled, and floats that are data."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from noisyjax.errors import check_choice
from noisyjax.methods import METHODS, Method


@dataclasses.dataclass(frozen=True)
class MethodKind:
    """All that a program depends on. Methods of one kind differ only in their float fields."""

    cls: type[Method]
    static: tuple[tuple[str, Any], ...]

    @classmethod
    def of(cls, method: Method) -> "MethodKind":
        """The kind of this method."""
        floats = float_fields(method)
        return cls(type(method), tuple(x for x in fields(method).items() if x[0] not in floats))

    @property
    def name(self) -> str:
        """That of a built-in method, and otherwise the class's."""
        return {cls: name for name, cls in METHODS.items()}.get(self.cls, self.cls.__name__)

    @property
    def label(self) -> str:
        """Tells it from other kinds, in any process."""
        return f"{self.name} {self.static}"

    def build(self, floats: Mapping[str, Any]) -> Method:
        """A method with these floats, which may be traced, and so are not checked again."""
        method = object.__new__(self.cls)
        vars(method).update(self.static, **floats)
        return method

    def overrides(self, hook: str) -> bool:
        """Whether it has its own version of a hook, which the engine must then call."""
        return getattr(self.cls, hook) is not getattr(Method, hook)


def as_method(method: str | Method) -> Method:
    """A built-in method by its name, or the method itself."""
    if isinstance(method, Method):
        return method
    check_choice("method", method, METHODS)
    return METHODS[method]()


def fields(method: Method) -> dict[str, Any]:
    """The method's constants."""
    return {field.name: getattr(method, field.name) for field in dataclasses.fields(method)}


def float_fields(method: Method) -> dict[str, float]:
    """Those that ride the run axis."""
    return {name: value for name, value in fields(method).items() if isinstance(value, float)}
