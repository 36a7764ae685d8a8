"""Corrected copies of Label Studio's exports that earlier releases wrote."""

from noisyjax.storage.migrate.steps import Content


def is_unmarked_consensus(task: Content, annotation: Content) -> bool:
    """Returns whether release 0.3.0 added this annotation to the task, as the votes' consensus.

    That release left no mark, but its annotation is the only one of the task that names no user.
    """
    is_bare = annotation.keys() == {"result", "was_cancelled", "ground_truth"}
    return is_bare and annotation["ground_truth"] and "completed_by" in task["annotations"][0]
