"""Printed tables as Markdown and LaTeX, in which users' text stays text."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Iterable

from orchestrator.report.group_means import marked
from orchestrator.report.paper.printed_tables import Printed
from orchestrator.report.sheet import Entry, Table

# An underscore inside a word is plain text already.
_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]|~$!#]|(?<![^\W_])_|_(?![^\W_])")
_HTML_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def _greek_name(letter: str) -> str:
    name = unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")
    return name.capitalize() if letter.isupper() else name


_LATEX_SYMBOLS = {
    **{symbol: "\\" + symbol for symbol in "&%$#_{}"},
    # At the start of a row, these would be read as options of the line break before them.
    **{symbol: f"{{{symbol}}}" for symbol in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "`": r"\textasciigrave{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "–": "--",
    "—": "---",
    "±": r"$\pm$",
    "×": r"$\times$",
    "−": "$-$",
    "°": r"$^\circ$",
    "†": r"$^\dagger$",
    "∞": r"$\infty$",
    "→": r"$\to$",
    "↑": r"$\uparrow$",
    "↓": r"$\downarrow$",
    "≤": r"$\le$",
    "≥": r"$\ge$",
    **{letter: letter for letter in "ßæÆœŒøØłŁµ‘’“”"},
    **{letter: f"$\\{_greek_name(letter)}$" for letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"},
}
_LATEX_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        "`'^~=u.\"rHvc",
        strict=True,
    )
)


def markdown(tables: Iterable[Printed]) -> str:
    blocks = []
    for table, notes in tables:
        rule = [":--"] * table.labels + ["--:"] * (len(table.header) - table.labels)
        rows = [[*map(_markdown_text, table.header)], rule]
        rows += [[_entry(e, _markdown_text, "**{}**") for e in row] for row in table.rows]
        blocks.append(f"### {_markdown_text(table.title)}")
        blocks.append("\n".join(f"| {' | '.join(row)} |" for row in rows))
        columns = [f"The columns are by {table.across[0]}."] if table.across else []
        blocks.append(_markdown_text(" ".join([*notes, *columns])))
    return "\n\n".join(blocks) + "\n"


def latex(tables: Iterable[Printed], label: str | None = None) -> str:
    """A fragment to `\\input`, inside a float or not. It needs booktabs alone.

    With a `label`, each table is a float of its own, with its notes in the caption.
    """
    lines = [r"% Needs \usepackage{booktabs}. With graphicx, a table that is too wide is shrunk."]
    for number, (table, notes) in enumerate(tables, 1):
        title, said = _latex_text(table.title), _latex_text(" ".join(notes))
        before = [r"\begin{center}", title + r"\par\nopagebreak\smallskip"]
        after = [r"\par\nopagebreak\smallskip", rf"{{\footnotesize {said}\par}}", r"\end{center}"]
        if label is not None:
            name = re.sub(r"[^A-Za-z0-9_.-]+", "-", label if number == 1 else f"{label}-{number}")
            whole = said if said.startswith(title) else f"{title}. {said}"
            caption = rf"\caption[{{{title}}}]{{{whole}}}\label{{tab:{name}}}"
            before = [r"\begin{table}[tbp]", r"\centering", caption + r"\smallskip"]
            after = [r"\end{table}"]
        alignment = "l" * table.labels + "r" * (len(table.header) - table.labels)
        body = [
            " & ".join(_entry(entry, _latex_text, r"\textbf{{{}}}") for entry in row) + r" \\"
            for row in table.rows
        ]
        ours = len(body) - table.quoted
        lines += [
            *before,
            rf"\sbox0{{\begin{{tabular}}{{{alignment}}}",
            r"\toprule",
            *_latex_across(table),
            " & ".join(map(_latex_text, table.header)) + r" \\",
            r"\midrule",
            *body[:ours],
            *[r"\midrule"] * (table.quoted > 0),
            *body[ours:],
            r"\bottomrule",
            r"\end{tabular}}",
            r"\ifdim\wd0>\linewidth\ifdefined\resizebox",
            r"\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi",
            r"\usebox0",
            *after,
        ]
    return "\n".join(lines) + "\n"


def _latex_across(table: Table) -> list[str]:
    """A row that names the axis whose values head the columns."""
    if table.across is None:
        return []
    name, count = table.across
    row = [""] * table.labels + [rf"\multicolumn{{{count}}}{{c}}{{{_latex_text(name)}}}"]
    return [" & ".join(row) + r" \\", rf"\cmidrule(l){{{table.labels + 1}-{table.labels + count}}}"]


def _entry(entry: str | Entry, escape: Callable[[str], str], bold: str) -> str:
    if isinstance(entry, str):
        return escape(entry)
    text = escape(" ± ".join(filter(None, [entry.text, entry.spread])))
    return (bold.format(text) if entry.strong else text) + escape(marked("", entry.marked))


def _one_line(text: str) -> str:
    return "".join(c if c.isprintable() else " " for c in unicodedata.normalize("NFC", text))


def _markdown_text(text: str) -> str:
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", _one_line(text)).translate(_HTML_ENTITIES)


def _latex_text(text: str) -> str:
    unligated = re.sub(r"-(?=-)", "-\0", _one_line(text))
    escaped = "".join(map(_latex_character, unligated)).replace("\0", "{}")
    return re.sub(r"^-(?=\d)", "$-$", escaped)


def _latex_character(character: str) -> str:
    """pdflatex stops at a character that its fonts lack, so such a one is written as its code."""
    if character in _LATEX_SYMBOLS or character.isascii():
        return _LATEX_SYMBOLS.get(character, character)
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and len(marks) == 1 and marks[0] in _LATEX_ACCENTS:
        return f"\\{_LATEX_ACCENTS[marks[0]]}{{{letter}}}"
    return f"(U+{ord(character):04X})"
