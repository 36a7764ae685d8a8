"""`noisyjax review`: an audit's page, from a server that learns as a person decides.

- `serve.py` has `run_review`, which reads from top to bottom.
- `reopening.py` brings a finished audit back from its folder.
- `session.py` holds the decisions, stores them, and has the model learn from them.
- `app.py` turns requests into calls of that session, and refuses those of strangers.
"""
