"""Parses YAML into nodes, within limits that hold while it is being parsed."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from orchestrator.errors import InputError
from orchestrator.grid.mistakes import Mistakes, Place, shown
from orchestrator.grid.values.node import Node, number

MOST_BYTES = 1_000_000
DEEPEST = 20
MOST_EXPANDED = 5_000_000
"""Characters, with every alias written out."""

_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2},0\d\d")
_TAG = "tag:yaml.org,2002:"
_QUOTE = "; if it is text or a pattern, put it in quotes"
_SAFE_TAGS = {_TAG + name for name in ("str", "int", "float", "bool", "null", "seq", "map")}


class _Sized(NamedTuple):
    node: Node
    size: int
    height: int


def parse(text: str, source: str, mistakes: Mistakes, *, lines: bool = True) -> Node:
    """The one document in `text`. Bad syntax and limits raise; a repeated key is noted."""
    if len(text.encode(errors="replace")) > MOST_BYTES:
        raise too_large(source)
    # One accent has two encodings, which look alike and must give one id.
    text = unicodedata.normalize("NFC", text)
    # Text copied from a web page has these where it shows spaces.
    text = text.replace("\N{NO-BREAK SPACE}", " ")
    composer = _Composer(YAML(typ="safe", pure=True).parse(text), source, lines, mistakes)
    try:
        return composer.document()
    except MarkedYAMLError as error:
        raise InputError(_syntax_message(error, text, composer)) from None
    except (YAMLError, AssertionError) as error:
        raise InputError(f"{source}: not valid YAML: {str(error).splitlines()[0]}") from None


def parse_flag(flag: str, text: str, mistakes: Mistakes) -> tuple[str, Node]:
    """Splits a flag's KEY=VALUE, where the value is YAML."""
    key, equals, value = text.partition("=")
    source = f"{flag} {text if len(text) < 60 and text.isprintable() else shown(text)}"
    if not equals or not key.strip() or not value.strip():
        raise InputError(f"{source}: write it as KEY=VALUE, such as {flag} lr=0.01")
    key = unicodedata.normalize("NFC", key.strip())
    return key, parse(value, source, mistakes, lines=False)


def too_large(source: str) -> InputError:
    return InputError(
        f"{source}: the file is larger than 1 MB, the limit for a grid; "
        "write a long axis as {from, to, step}"
    )


def _syntax_message(error: MarkedYAMLError, text: str, composer: _Composer) -> str:
    mark = error.problem_mark or error.context_mark
    message = f"{composer.place(mark)}: not valid YAML: {error.problem}"
    if error.context and error.context_mark and error.context_mark.line != mark.line:
        message += f" ({error.context} that starts on line {error.context_mark.line + 1})"
    line = "".join(text.split("\n")[mark.line : mark.line + 1])
    if line.startswith("```"):
        return f"{message}; remove the lines of ``` around the grid"
    if "\t" in line:
        return f"{message}; use spaces, not tabs"
    if "mapping values are not allowed" in message:
        return f'{message}; check the indentation, and quote text that holds ": "'
    return message


class _Composer:
    def __init__(self, stream: Iterator[Any], source: str, lines: bool, mistakes: Mistakes) -> None:
        self.stream = stream
        self.source = source
        self.lines = lines
        self.mistakes = mistakes
        self.anchors: dict[str, _Sized] = {}

    def place(self, mark: Any) -> Place:
        return Place(self.source, mark.line + 1 if self.lines else 0)

    def document(self) -> Node:
        root = Node(None, Place(self.source))
        for event in self.stream:
            if isinstance(event, events.NodeEvent):
                node = self.compose(event, 0).node
                if root.value is not None and node.value is not None:
                    raise InputError(
                        f"{node.place}: a second YAML document starts here; a file holds one grid"
                    )
                root = root if node.value is None else node
        return root

    def compose(self, event: Any, depth: int) -> _Sized:
        place = self.place(event.start_mark)
        if isinstance(event, events.AliasEvent):
            if event.anchor not in self.anchors:
                raise InputError(
                    f"{place}: the alias *{event.anchor} has no anchor before it{_QUOTE}"
                )
            sized = self.anchors[event.anchor]
            _check_depth(depth + sized.height, place)
            return sized
        if event.tag is not None and event.tag not in _SAFE_TAGS:
            raise InputError(
                f"{place}: the tag {shown(event.tag)} is not allowed in a grid{_QUOTE}"
            )
        if isinstance(event, events.ScalarEvent):
            sized = _Sized(_scalar(event, place), 1 + len(event.value), 0)
        else:
            sized = self.collection(event, place, depth + 1)
        if event.anchor is not None:
            self.anchors[event.anchor] = sized
        return sized

    def collection(self, start: Any, place: Place, depth: int) -> _Sized:
        _check_depth(depth, place)
        items: list[Node] = []
        size, height, adjacent = 1, 0, -1
        for event in self.stream:
            if isinstance(event, events.CollectionEndEvent):
                break
            item = self.compose(event, depth)
            if isinstance(start, events.SequenceStartEvent) and event.start_mark.index == adjacent:
                _check_thousands(items[-1], item.node)
            adjacent = event.end_mark.index + len(",")
            items.append(item.node)
            size += item.size
            height = max(height, item.height)
            if size > MOST_EXPANDED:
                raise InputError(
                    f"{place}: its aliases expand to more than {MOST_EXPANDED:,} characters, "
                    "the limit for a grid"
                )
        if isinstance(start, events.MappingStartEvent) and start.flow_style:
            _check_colons(items)
        value = self.mapping(items) if isinstance(start, events.MappingStartEvent) else items
        return _Sized(Node(value, place), size, height + 1)

    def mapping(self, items: list[Node]) -> dict[str, Node]:
        merged: dict[str, Node] = {}
        own: dict[str, Node] = {}
        for key, value in zip(items[::2], items[1::2], strict=True):
            if key.text is None:
                self.mistakes.add(key.place, "a key must be text; quote a value that starts with {")
            elif key.text == "<<" and not key.quoted:
                for source in value.items():
                    if isinstance(source.value, dict):
                        merged = source.value | merged
                    else:
                        self.mistakes.add(key.place, "<< merges a mapping or a list of mappings")
            elif key.text in own:
                first = own[key.text].place
                self.mistakes.add(
                    key.place, f"the key {shown(key.text)} is repeated (first at {first}); keep one"
                )
            else:
                own[key.text] = replace(value, place=key.place)
        return merged | own


def _check_colons(items: list[Node]) -> None:
    """YAML reads {a:1} as the key "a:1" without a value."""
    for key, value in zip(items[::2], items[1::2], strict=True):
        if ":" in (key.text or "") and not key.quoted and value.text == "" and not value.quoted:
            spaced = str(key.text).replace(":", ": ", 1)
            raise InputError(f"{key.place}: put a space after each colon, as in {shown(spaced)}")


def _check_thousands(before: Node, after: Node) -> None:
    """YAML reads [1,000] as a one and a zero."""
    joined = f"{before.text},{after.text}"
    if type(before.value) is type(after.value) is int and _THOUSANDS.fullmatch(joined):
        raise InputError(
            f"{after.place}: {joined} is two values in a list; write {joined.replace(',', '')} "
            "for one, or put a space after the comma for two"
        )


def _check_depth(depth: int, place: Place) -> None:
    if depth > DEEPEST:
        raise InputError(f"{place}: this is nested more than {DEEPEST} deep, the limit for a grid")


def _scalar(event: Any, place: Place) -> Node:
    text = event.value
    if event.tag == _TAG + "str" or (event.style and event.tag is None):
        return Node(text, place, text, quoted=True)
    text = text.strip()
    if text.lower() in _WORDS:
        return Node(_WORDS[text.lower()], place, text)
    value = number(text)
    return Node(text if value is None else value, place, text)
