"""The review's web application. It serves one page, and no file.

Other users of the machine can reach its port, and any site can make the person's browser send it a
request. So a request is refused unless it has all of these:

- The token from the server's own link.
- A `Host` that is this machine's name for itself. A site could otherwise point a name of its own
  at the loopback address, and count as the page's origin.
- No `Origin` but the page's.
"""

import secrets
from http import HTTPStatus
from typing import Any

import flask
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import HTTPException

from noisyjax.audit.serving.session import Session
from noisyjax.errors import InputError

HOST = "127.0.0.1"
MAX_REQUEST_BYTES = 2**24
_TOKEN_HEADER = "X-Token"  # The page's own requests carry the token in it.
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",  # The page itself states the rest.
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Secrets:
    """What a request must know.

    Attributes:
        token: It is in the link that the person is given.
        ticket: It opens that link once. A browser is started with this, since other users can read
            a program's arguments.
    """

    def __init__(self) -> None:
        self.token = secrets.token_urlsafe()
        self.ticket = secrets.token_urlsafe()

    def is_token(self, text: str) -> bool:
        """Returns whether this is the token. The comparison takes constant time."""
        return secrets.compare_digest(text.encode(), self.token.encode())

    def use_ticket(self, text: str) -> bool:
        """Returns whether this is the ticket, which then no longer holds."""
        is_ticket = secrets.compare_digest(text.encode(), self.ticket.encode())
        if is_ticket:
            self.ticket = secrets.token_urlsafe()
        return is_ticket


def make_app(session: Session, keys: Secrets) -> flask.Flask:
    """Returns the application of one session. `web/scripts/server_source.js` is its client."""
    app = flask.Flask(__name__, static_folder=None)
    app.config.update(TRUSTED_HOSTS=[HOST, "localhost"], MAX_CONTENT_LENGTH=MAX_REQUEST_BYTES)
    app.before_request(lambda: _refuse_strangers(keys))
    app.after_request(_add_headers)
    app.register_error_handler(InputError, _explain_input_error)
    app.register_error_handler(HTTPException, _explain_refusal)

    @app.get("/")
    def page() -> ResponseReturnValue:
        return session.page()

    @app.post("/state")
    def state() -> ResponseReturnValue:
        return {"state": session.state(_field("revision", int))}

    @app.post("/next")
    def next_card() -> ResponseReturnValue:
        return {"card": session.next_card(_field("filter", str), _texts("passed"))}

    @app.post("/cards")
    def cards() -> ResponseReturnValue:
        return {"cards": session.cards(_texts("keys"))}

    @app.post("/decide")
    def decide() -> ResponseReturnValue:
        session.decide(_field("choices", dict), is_undo=False)
        return {"state": session.state()}

    @app.post("/undo")
    def undo() -> ResponseReturnValue:
        session.decide(_field("choices", dict), is_undo=True)
        return {"state": session.state()}

    @app.post("/corrected")
    def write_corrected() -> ResponseReturnValue:
        return {"message": session.write_corrected()}

    return app


def _refuse_strangers(keys: Secrets) -> ResponseReturnValue | None:
    """Returns None if the request may go on. Reading `host_url` refuses an untrusted host."""
    request = flask.request
    own_origin = request.host_url.removesuffix("/")
    if request.origin not in (None, own_origin):
        flask.abort(HTTPStatus.FORBIDDEN, "Only the review's own page may ask.")
    if request.endpoint == "page":
        if keys.use_ticket(request.args.get("ticket", "")):
            return flask.redirect(f"/?token={keys.token}")
        token = request.args.get("token", "")
    else:
        token = request.headers.get(_TOKEN_HEADER, "")
    if not keys.is_token(token):
        flask.abort(HTTPStatus.FORBIDDEN, "Open the link that noisyjax review printed last.")
    return None


def _field(name: str, kind: type) -> Any:
    """Returns a field of the request's JSON."""
    body = flask.request.get_json()
    if not isinstance(body, dict) or not isinstance(body.get(name), kind):
        flask.abort(HTTPStatus.BAD_REQUEST, f"The request needs the field {name}.")
    return body[name]


def _texts(name: str) -> list[str]:
    """Returns a list in the request's JSON, with its entries as text."""
    return [str(entry) for entry in _field(name, list)]


def _add_headers(response: flask.Response) -> flask.Response:
    response.headers.update(_HEADERS)
    return response


def _explain_input_error(error: InputError) -> flask.Response:
    return flask.Response(str(error), HTTPStatus.BAD_REQUEST, mimetype="text/plain")


def _explain_refusal(error: HTTPException) -> flask.Response:
    return flask.Response(error.description, error.code, mimetype="text/plain")
