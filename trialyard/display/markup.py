"""The few pieces of HTML that a notebook is shown. They escape all text, and take their colours from the theme."""

import html
from collections.abc import Iterable, Sequence


def clipped(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"


def block(parts: Iterable[str]) -> str:
    """Joins pieces of HTML. The classes keep a notebook from taking text between dollar signs for a formula."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def line(text: str, lead: str = "") -> str:
    """`lead` is HTML that goes in front of the text."""
    return f'<div style="margin: 0.25em 0">{lead}{html.escape(text)}</div>'


def bold(text: str) -> str:
    return f"<b>{html.escape(text)}</b>"


def bar(done: int, total: int) -> str:
    style = "width: 16em; margin-right: 0.75em; vertical-align: middle"
    return f'<progress value="{done}" max="{total}" style="{style}"></progress>'


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    body = "".join(_row("td", cells) for cells in rows)
    style = "margin: 0.5em 0; color: inherit"
    return f'<table style="{style}"><thead>{_row("th", header)}</thead><tbody>{body}</tbody></table>'


def _row(tag: str, cells: Sequence[str]) -> str:
    shown = (f'<{tag} style="padding: 0.25em 0.75em; text-align: right">{html.escape(cell)}</{tag}>' for cell in cells)
    return f"<tr>{''.join(shown)}</tr>"
