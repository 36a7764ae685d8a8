"""Corrected copies of Label Studio's exports that earlier releases wrote."""

from noisyjax.storage.migrate.steps import Content


def is_unmarked_consensus(task: Content, annotation: Content) -> bool:
    """Returns whether release 0.3.0 added this annotation to the task, as the votes' consensus.

    That release left no mark, but its annotation is the only one of the task that names no user.
    """
    has_consensus_keys = annotation.keys() == {"result", "was_cancelled", "ground_truth"}
    looks_like_consensus = has_consensus_keys and annotation["ground_truth"]
    if not looks_like_consensus:
        return False
    first_annotation = task["annotations"][0]
    return "completed_by" in first_annotation  # That key names the user.
