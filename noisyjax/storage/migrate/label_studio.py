"""Corrected copies of Label Studio's exports that earlier releases wrote."""

from noisyjax.storage.migrate.steps import Content


def is_unmarked_consensus(task: Content, annotation: Content) -> bool:
    """Returns whether release 0.3.0 added this annotation to the task, as the votes' consensus.

    That release left no mark. But its annotation lacks the key `completed_by`, which names a user,
    while the votes before it have that key.
    """
    has_consensus_keys = annotation.keys() == {"result", "was_cancelled", "ground_truth"}
    looks_like_consensus = has_consensus_keys and annotation["ground_truth"]
    if not looks_like_consensus:
        return False
    first_vote = task["annotations"][0]
    return "completed_by" in first_vote
