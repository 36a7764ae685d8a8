"""A running review: its decisions, and what the model has learned from them so far.

A decision is on disk before `decide` returns. Learning from it takes longer, so it runs in a thread
of its own, and until it ends the queue goes on in its previous order.
"""

import collections
import dataclasses
import threading
import time
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from noisyjax.audit.audit_folder import CHANGES, COPIES, CORRECTED, AuditFolder
from noisyjax.audit.audit_result import AuditResult
from noisyjax.audit.export.audit_files import with_files, write_audit
from noisyjax.audit.export.exports import Exports
from noisyjax.audit.export.report import served_page
from noisyjax.audit.export.tree import write_tree
from noisyjax.audit.findings import build_result
from noisyjax.audit.progress import accuracy_in_words, measure_progress, model_accuracy
from noisyjax.audit.reviewing import Findings, ScoredAudit
from noisyjax.errors import InputError
from noisyjax.review.page_data import NONE, SKIP, WITHDRAWN, decision_entries
from noisyjax.review.verified import Decision, Sample, Verified
from noisyjax.review.verified_store import as_label
from noisyjax.scoring.queue import Queue

# The filters that are no class or tag, as in dom.js. Any other is the number of one, as text.
_NO_FILTER = ""
_GAPS = "gaps"
_NEW_ROWS = "new"
_CARDS_AHEAD = 3  # Their pictures are made while the person looks at the present card.
_TICK = 0.001  # In seconds. The page and its exports keep times to this precision.


class _Learned(NamedTuple):
    """What followed from the decisions at some moment."""

    findings: Findings
    sentences: dict[str, str]  # On the progress, for the page.


class Session:
    """The review of one audit. Its methods may be called from several threads."""

    def __init__(
        self, scored: ScoredAudit, folder: AuditFolder, verified: Verified, exports: Exports
    ) -> None:
        """Starts from these decisions. The caller has locked the folder."""
        self._scored = scored
        self._folder = folder
        self._exports = exports
        self._verified = verified
        self._learned = self._learn_from(verified)
        self._verified_in_copy: Verified | None = None  # The decisions in the last corrected copy.
        self._tree: Path | None = None  # Where that copy is, if it is a folder of photos.
        self._revision = 0  # It rises whenever the page should ask for the state again.
        self._lock = threading.Lock()  # It guards the decisions, and their file.
        self._learner = ThreadPoolExecutor(max_workers=1)
        # The learner's latest job. There is nothing to learn yet, so it starts on the first cards.
        self._learning: Future[None] = self._learner.submit(self._prepare_cards)
        self._rows_of_key = collections.defaultdict(list)  # Copies of a photo share their key.
        all_keys = scored.audited.reviewed.fingerprints.as_text()
        for row, key in enumerate(all_keys):
            self._rows_of_key[key].append(row)

    def page(self) -> str:
        """Returns the page, with all decisions so far."""
        self._learner.submit(self._catch_up).result()
        findings = self._learned.findings
        return served_page(build_result(findings), findings, self._folder)

    def state(self, known_revision: int | None = None) -> dict[str, Any] | None:
        """Returns the decisions and the progress, or None if unchanged since `known_revision`."""
        revision = self._revision
        if self._learning.done():
            self._learning.result()  # If learning has failed, the person should hear of it.
        if revision == known_revision:
            return None
        return {
            "revision": revision,
            "decisions": decision_entries(self._scored.audited.reviewed, self._verified),
            **self._learned.sentences,
        }

    def next_card(self, row_filter: str, passed_keys: Collection[str]) -> dict[str, Any] | None:
        """Returns the next card under a filter, other than those that the page has gone past."""
        verified = self._verified
        findings = self._learned.findings
        is_seen = np.zeros(len(self._scored.audited.data.y), bool)
        is_seen[verified.rows] = True
        is_seen[verified.skipped] = True
        for key in passed_keys:
            is_seen[self._rows(key)] = True
        rows = _filtered_queue(findings, row_filter).next_rows(1, is_seen)
        cards = self._scored.cards.of(rows, findings.learned)
        return cards[0] if cards else None

    def cards(self, keys: Sequence[str]) -> list[dict[str, Any]]:
        """Returns the cards of these keys."""
        first_row_of_each_key = np.array([self._rows(key)[0] for key in keys], int)
        evidence = self._learned.findings.learned
        return self._scored.cards.of(first_row_of_each_key, evidence)

    def decide(self, choices: Mapping[str, str | int], *, is_undo: bool) -> None:
        """Stores a choice for each key, or none if any is refused.

        A skip replaces a label only in an undo, since another tab may just have given that label.
        """
        with self._lock:
            decisions = dict(self._verified.decisions)
            for key, choice in choices.items():
                for row in self._rows(key):
                    earlier = decisions.get(row, Decision(label=None))
                    would_erase_label = choice == SKIP and earlier.label is not None
                    if is_undo or not would_erase_label:
                        decisions[row] = self._decision(choice, earlier)
            verified = dataclasses.replace(self._verified, decisions=decisions)
            self._folder.keep_verified(verified)
            self._verified = verified
            self._revision += 1
            self._learning = self._learner.submit(self._catch_up)

    def write_files(self) -> AuditResult:
        """Writes the audit's tables and page again, with all decisions so far."""
        return self._learner.submit(self._write_files).result()

    def write_corrected(self) -> str:
        """Writes those files and the corrected copy, and returns a sentence on where it is."""
        return self._learner.submit(self._write_corrected, self._exports).result()

    def update_corrected(self) -> str | None:
        """Writes the corrected copy again, if there is one and more has been decided since.

        It keeps the `corrections` that it had, even if an earlier job wrote it.
        """
        corrections = self._folder.corrections_of_outdated_copy(self._verified)
        if corrections is None:
            return None
        exports = self._exports._replace(corrections=corrections)
        return self._learner.submit(self._write_corrected, exports).result()

    def close(self) -> None:
        """Waits for any learning to end."""
        self._learner.shutdown()

    def _rows(self, key: str) -> list[int]:
        """Returns the rows that have this key. There are several for copies of a photo."""
        if key not in self._rows_of_key:
            raise InputError("This audit has no such row. Load the page again.")
        return self._rows_of_key[key]

    def _decision(self, choice: str | int, earlier: Decision) -> Decision:
        """Returns the decision that a choice of the page stands for.

        The decision keeps the earlier one's `sample`, which says how the row came to be checked.
        Even a withdrawal keeps it, since an undo may bring the row's label back.
        """
        # The new decision must count as the later one, even if the earlier one's clock was ahead.
        just_after_earlier = (earlier.time or 0) + _TICK
        now = max(time.time(), just_after_earlier)
        decision = earlier._replace(label=None, withdrawn=choice == WITHDRAWN, time=now)
        if earlier.time is None:  # The row is decided for the first time.
            decision = decision._replace(sample=Sample.QUEUE)
        if choice in (SKIP, WITHDRAWN):
            return decision
        task = self._scored.audited.data.task
        label = task.no_label if choice == NONE else as_label(task, choice)
        if label is None:
            raise InputError(f"{choice!r} is no label of this data.")
        return decision._replace(label=label)

    # The methods below run in the learner's thread, and so one at a time.

    def _catch_up(self) -> None:
        """Learns from the present decisions, unless that has been done."""
        verified = self._verified
        if verified is self._learned.findings.verified:
            return
        learned = self._learn_from(verified)
        with self._lock:
            self._learned = learned
            self._revision += 1
        self._prepare_cards()

    def _learn_from(self, verified: Verified) -> _Learned:
        findings = self._scored.findings(verified)
        sentences = {
            "progress": measure_progress(findings).in_words(),
            "accuracy": accuracy_in_words(model_accuracy(findings)),
        }
        if self._scored.is_new.any():
            sentences["newProgress"] = measure_progress(findings, only_new=True).in_words()
        return _Learned(findings, sentences)

    def _prepare_cards(self) -> None:
        """Makes the next few cards and discards them, so that their pictures are in the cache."""
        findings = self._learned.findings
        rows = findings.queue.next_rows(_CARDS_AHEAD, findings.review.checks.seen)
        self._scored.cards.of(rows, findings.learned)

    def _write_files(self) -> AuditResult:
        self._catch_up()
        findings = self._learned.findings
        result = build_result(findings)
        self._folder.outputs.warnings.clear()  # The warnings of earlier writes would repeat.
        write_audit(result, findings, self._folder)
        return with_files(result, self._folder)

    def _write_corrected(self, exports: Exports) -> str:
        result = self._write_files()
        data = self._scored.audited.data
        corrections = exports.corrections
        exports.write_corrected(result, self._learned.findings, self._folder)
        verified = self._learned.findings.verified
        written = self._folder.outputs.places  # The path of each file that was written, by name.
        # The message names a copy in the data's own format if there is one, and else the plain CSV.
        in_own_format = [path for name, path in written.items() if name.startswith(f"{COPIES}/")]
        copy = in_own_format[0] if in_own_format else written[CORRECTED]
        is_photo_folder = data.source.file.folder is not None
        if is_photo_folder and data.task.class_numbers(data.y) is not None:  # It has classes.
            decisions_have_changed = self._verified_in_copy is not verified
            if self._tree is None or decisions_have_changed:
                tree = _free_tree(self._folder.path)
                write_tree(tree, data, result, corrections)
                self._tree = tree
            copy = self._tree
        self._verified_in_copy = verified

        is_yours = result.changes(corrections)["verified"] == 1
        return (
            f"Wrote {copy}, with {is_yours.sum():,} changes of your own and {(~is_yours).sum():,} "
            f"of the model's. {written[CHANGES]} lists them."
        )


def _filtered_queue(findings: Findings, row_filter: str) -> Queue:
    """Returns the queue of the rows that pass a filter of the page."""
    data = findings.audited.data
    queue = findings.queue
    if row_filter == _NO_FILTER:
        return queue
    if row_filter == _NEW_ROWS:
        return queue.among(findings.scored.is_new, with_draws=True)
    if row_filter == _GAPS:
        return queue.among(~data.labels.is_labelled, with_draws=False)
    output_filters = [str(number) for number in range(data.outputs)]
    if row_filter not in output_filters:
        raise InputError("This audit has no such filter. Load the page again.")

    output = int(row_filter)  # The number of a class or of a tag.
    label_has_output = data.task.has_output(data.task.values, output)  # For each distinct label.
    is_given = label_has_output[data.y] & data.labels.is_labelled
    is_suggested = data.task.has_output(findings.learned.suggestion, output)
    return queue.among(is_given | is_suggested, with_draws=False)


def _free_tree(folder: Path) -> Path:
    """Returns the first of corrected-photos, corrected-photos-2 and so on that does not exist."""
    tree = folder / "corrected-photos"
    number = 1
    while tree.exists():
        number += 1
        tree = folder / f"corrected-photos-{number}"
    return tree
