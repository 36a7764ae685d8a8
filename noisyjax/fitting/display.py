"""Showing a few facts about a run or a model, in a terminal and in a notebook."""

import html
from collections.abc import Mapping


def summary_text(title: str, facts: Mapping[str, str]) -> str:
    """Returns a title and a few facts, as a line for each."""
    width = max(len(name) for name in facts)
    lines = [f"  {name:<{width}}  {value}" for name, value in facts.items()]
    return "\n".join([title, *lines])


def summary_table(title: str, facts: Mapping[str, str]) -> str:
    """Returns a title and a few facts, as an HTML table for a notebook."""
    rows = "".join(
        f"<tr><th>{html.escape(name)}</th><td>{html.escape(value)}</td></tr>"
        for name, value in facts.items()
    )
    return f"<table><caption>{html.escape(title)}</caption>{rows}</table>"
