"""The review of a finished audit, as one library call."""

import contextlib
import logging
import os
import socket
import threading
import webbrowser
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import waitress

from noisyjax.audit.audit_result import AuditResult, Corrections
from noisyjax.audit.export.exports import Exports
from noisyjax.audit.serving.app import HOST, MAX_REQUEST_BYTES, Secrets, make_app
from noisyjax.audit.serving.reopening import reopen
from noisyjax.audit.serving.session import Session
from noisyjax.errors import InputError, check_int
from noisyjax.review.verified_files import VerifiedSource, add_rounds, read_rounds

_HIGHEST_PORT = 65535


def run_review(
    folder: str | os.PathLike[str],
    data: Any = None,
    labels: Any = None,
    *,
    verified: VerifiedSource | Sequence[VerifiedSource] | None = None,
    save_corrected: bool = False,
    corrections: Corrections = "sure",
    port: int = 0,
    browser: bool = True,
    **loading: Any,
) -> AuditResult:
    """Serves the review of an audit to this machine alone, until it is interrupted.

    It prints the page's link. Each decision is stored at once, and the queue learns from it.

    Args:
        folder: The `out` of a finished audit.
        data: As for `run_audit`. It is needed only if the data was in memory, or has moved.
        labels: As for `run_audit`, if they were given apart from the data.
        verified: More checked rows to add first, such as the export of `report.html`.
        save_corrected: Serve nothing, and only write the corrected copy.
        corrections: Which labels that copy changes. See `AuditResult.corrected`.
        port: By default any that is free.
        browser: Open the page in the default browser.
        **loading: Any keyword of `load_dataset`. By default they are those of the audit, so only a
            data frame of `votes` must be given again.

    Returns:
        The audit with all decisions. The folder's files have been written again to match.

    Raises:
        InputError: If the folder holds no finished audit of this data, or the port is taken.
    """
    port = check_int("port", port, low=0, high=_HIGHEST_PORT)
    path = Path(folder).expanduser()
    audit = reopen(path, data, labels, loading)
    exports = Exports(corrections=corrections, votes=audit.votes)
    exports.check(path, model=None, probabilities=None)  # Refuses an unknown `corrections`.
    reviewed = audit.scored.audited.reviewed
    rounds = read_rounds(verified, reviewed)  # A round is the decisions of one table.

    with audit.folder.open():
        checked = add_rounds(audit.folder.verified(), rounds, reviewed.data.ids)
        session = Session(audit.scored, audit.folder, checked, exports)
        with contextlib.closing(session):
            audit.folder.keep_verified(checked)
            message: str | None
            if save_corrected:
                message = session.write_corrected()
            else:
                _serve(session, port, open_browser=browser)
                message = session.update_corrected()
            if message:
                print(message)
            return session.write_files()


def _serve(session: Session, port: int, *, open_browser: bool) -> None:
    """Answers requests until Ctrl-C."""
    try:
        listener = socket.create_server((HOST, port))
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise InputError(f"Cannot listen on port {port}: {reason}. Choose another.") from error

    keys = Secrets()
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # A request may wait its turn.
    server = waitress.create_server(
        make_app(session, keys), sockets=[listener], max_request_body_size=MAX_REQUEST_BYTES
    )
    _, bound_port = listener.getsockname()  # For port 0, the system has chosen one.
    address = f"http://{HOST}:{bound_port}/"
    with contextlib.closing(server), contextlib.suppress(KeyboardInterrupt):
        print(f"Review at {address}?token={keys.token}")
        print("Each decision is saved as you make it. Press Ctrl-C to stop.", flush=True)
        if open_browser:  # Some browsers return only when they are closed.
            first_link = f"{address}?ticket={keys.ticket}"
            threading.Thread(target=webbrowser.open, args=[first_link], daemon=True).start()
        server.run()
