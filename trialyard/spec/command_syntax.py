"""Finds the `{{placeholders}}` in a command, and tells how bash would read the place where each stands."""

import re
from collections.abc import Iterator

PLACEHOLDER = re.compile(r"\{\{\s*+([^{}\n]*[^{}\s])\s*+\}\}")
_HEREDOC = re.compile(r"<<-?\s*(?:'([^']+)'|\"([^\"]+)\"|\\?([A-Za-z_]\w*))")
_NOT_A_BARE_WORD = re.compile(r"""'[^']*'|"(?:[^"\\]|\\.)*"|(?<!\S)#[^\n]*|\\.""", re.DOTALL)
_COMMAND_END = re.compile(r"[;|\n]|(?<![<>])&")


def options_beside(before: str, after: str) -> tuple[frozenset[str], frozenset[str]]:
    """The words that the same program gets before and after a placeholder, each up to its = if it has one."""
    earlier, later = (_COMMAND_END.split(_NOT_A_BARE_WORD.sub(" ", text)) for text in (before, after))
    return _names_in(earlier[-1]), _names_in(later[0])


def _names_in(text: str) -> frozenset[str]:
    return frozenset(word.partition("=")[0] for word in text.split() if word.startswith("-") or "=" in word)


def scan(template: str) -> Iterator[tuple[re.Match[str], str]]:
    """Each placeholder outside comments. If bash would not read it as a bare word, words that say why go with it."""
    names = {"'": "inside quotes", "$'": "inside quotes", '"': "inside quotes", "`": "inside backticks"}
    open_: list[str] = []  # quotes and $( not yet closed
    heredocs: list[str] = []
    at = 0
    while at < len(template):
        top, char = open_[-1] if open_ else "", template[at]
        bare = top in ("", "(", "((")
        if (match := PLACEHOLDER.match(template, at)) is not None:
            inside = next((names[mark] for mark in open_ if mark in names), "")
            inside = inside or ("inside $((...))" if "((" in open_ else "")
            yield match, inside or ("after a $ or \\" if template[at - 1 : at] in ("$", "\\") else "")
            at = match.end()
        elif char == "\\" and top != "'":
            at += 1 if PLACEHOLDER.match(template, at + 1) else 2
        elif top in names and char == top[-1]:
            open_.pop()
            at += 1
        elif top in ("'", "$'"):
            at += 1
        elif template.startswith("$((", at):
            open_ += ["((", "("]
            at += 3
        elif template.startswith("$(", at) or (bare and template.startswith("$'", at)):
            open_.append("(" if template[at + 1] == "(" else "$'")
            at += 2
        elif char == "`" or (bare and char in "'\"("):
            open_.append(char)
            at += 1
        elif top in ("(", "((") and char == ")":
            open_.pop()
            at += 1
        elif bare and char == "#" and template[at - 1 : at] in ("", " ", "\t", "\n", ";"):
            at += len(template[at:].split("\n", 1)[0])
        elif bare and template.startswith("<<<", at):
            at += 3
        elif bare and "((" not in open_ and (heredoc := _HEREDOC.match(template, at)):
            heredocs.append(heredoc[1] or heredoc[2] or heredoc[3])
            at = heredoc.end()
        elif bare and char == "\n" and heredocs:
            closing = re.compile(rf"^\t*{re.escape(heredocs.pop(0))}$", re.MULTILINE).search(template, at)
            end = closing.end() if closing else len(template)
            for match in PLACEHOLDER.finditer(template, at, end):
                yield match, "inside a here-document"
            at = end
        else:
            at += 1
