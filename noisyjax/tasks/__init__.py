"""The kinds of label: one class, a set of tags, or a number. Each kind is a `Task`.

`base.py` says what a task does. Code outside this package calls those methods, and never asks which
task it has. To add a kind of label, subclass `Task`, list it in `TASKS`, and tell the review
page's editor of it in `review/web/scripts/tasks.js`.

Tasks take and return plain values and arrays. `data/labels/` turns frames into those, and back.
"""

from noisyjax.errors import check_choice
from noisyjax.tasks.base import Match, Task
from noisyjax.tasks.cells import LabelCells
from noisyjax.tasks.classes.task import Classes
from noisyjax.tasks.numbers.task import Numbers
from noisyjax.tasks.tags.task import Tags

# In the order in which they are asked whether they recognise a column of labels.
TASKS: list[type[Task]] = [Classes, Numbers, Tags]
# The name of the task of labels that no task recognises, and of sources that declare their classes.
DEFAULT_TASK = Classes.name


def task_named(name: str) -> type[Task]:
    """Returns the task that a user has named. Refuses an unknown name."""
    by_name = {task.name: task for task in TASKS}
    check_choice("task", name, sorted(by_name))
    return by_name[name]


def recognise_task(cells: LabelCells) -> type[Task] | None:
    """Returns the task that these labels show, or None if they are ambiguous."""
    for task in TASKS:
        match = task.recognise(cells)
        if match == Match.YES:
            return task
        if match == Match.MAYBE:
            return None
    return task_named(DEFAULT_TASK)
