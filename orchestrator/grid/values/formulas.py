"""The expressions of the grid key `derived`: SQL arithmetic on the values of one cell."""

from __future__ import annotations

import re
from functools import cache
from typing import NamedTuple

import polars as pl

from orchestrator.grid.mistakes import shown, unknown

LONGEST = 2000
FUNCTIONS = (
    *("abs", "ceil", "floor", "sign", "sqrt", "cbrt", "pow", "exp", "ln", "log2", "log10"),
    *("log1p", "least", "greatest", "coalesce", "nullif", "if"),
)
"""Each works on one row. An aggregate such as `max` would mix the cells."""
_KEYWORDS = {"case", "when", "then", "else", "end", "and", "or", "not", "is", "null", "in"}
_KEYWORDS |= {"between", "true", "false"}
_TOKEN = re.compile(
    r"""\s*(?:
        (?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)
      | (?P<function>[^\W\d]\w*)(?=\s*\()
      | (?P<name>[^\W\d][\w.]*)
      | "(?P<quoted>[^"]+)"
      | (?P<power>\*\*|\^)
      | (?P<plain>'[^']*'|<=|>=|<>|!=|[-+*/%(),<>=])
      | (?P<other>\S)
    )""",
    re.VERBOSE,
)
_INSTEAD = {"log": "ln or log10", "max": "greatest", "min": "least", "power": "pow"}


class Formula(NamedTuple):
    names: tuple[str, ...]
    """The metrics and parameters that it reads."""
    expression: pl.Expr
    """It reads each from the column `column(index)`."""


def column(index: int) -> str:
    return f"input{index}"


@cache
def parse_formula(text: str) -> Formula:
    """Raises `ValueError`. polars gets only the tokens above, so it can reach no file or table."""
    if len(text) > LONGEST:
        raise ValueError(f"an expression can have at most {LONGEST:,} characters")
    names: dict[str, str] = {}
    words = []
    for token in _TOKEN.finditer(text):
        kind = token.lastgroup or ""
        word = token[kind]
        if kind in ("name", "function") and word.lower() in _KEYWORDS:
            words.append(word)
        elif kind in ("name", "quoted"):
            words.append(names.setdefault(word, column(len(names))))
        else:
            words.append(_checked(kind, word))
    if not names:
        raise ValueError(f"{shown(text)} names no metric or parameter")
    try:
        # In brackets, since polars would pass over whatever follows a whole expression.
        expression = pl.sql_expr(f"({' '.join(words)})")
    except pl.exceptions.PolarsError:
        expression = None
    if expression is None or set(expression.meta.root_names()) != set(names.values()):
        raise ValueError(f"{shown(text)} is not an expression such as 6 * n_params * tokens")
    return Formula(tuple(names), expression)


def _checked(kind: str, word: str) -> str:
    if kind == "number":
        # SQL would make 1 / 2 zero.
        mantissa, exponent, power = repr(float(word)).partition("e")
        return mantissa + ("" if "." in mantissa else ".0") + exponent + power
    if kind == "power":
        raise ValueError(f"write pow(x, 2) in place of x {word} 2")
    if kind == "function" and word.lower() in _INSTEAD:
        raise ValueError(f"write {_INSTEAD[word.lower()]} in place of {word}")
    if kind == "function" and word.lower() not in FUNCTIONS:
        raise ValueError(unknown("function", word, FUNCTIONS))
    if kind == "other":
        raise ValueError(f'{shown(word)} is no operator. A name that holds it needs "quotes"')
    return word
