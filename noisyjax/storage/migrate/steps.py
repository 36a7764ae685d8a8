"""What a migration step is, and the steps that several formats share."""

from collections.abc import Callable
from typing import Any

Content = dict[str, Any]  # A file's JSON values. An archive's arrays are under the key `arrays`.
Step = Callable[[Content], Content]  # Takes one version to the next. It may change its argument.


def unchanged(content: Content) -> Content:
    """The step to a version whose reader can also read the version before it."""
    return content


def add_optimizer(config: Content) -> Content:
    """Writes out the recipe that was built in before a folder's setup could choose one."""
    recipe = {"optimizer": "adamw", "momentum": 0.9, "milestones": [0.5, 0.75], "validation": 0.0}
    return config | {"setup": config["setup"] | recipe}
