"""Reading YAML as people save it, keeping every scalar as typed and every key's line.

PyYAML's own loader reads `12:00:00` as 43200 and `no` as false, keeps the last of two equal keys, and expands
aliases without limit. So this builds the data from the parser's events.
"""

import codecs
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

from controller.manifests.problems import Path, Problem
from controller.model.errors import Refused
from controller.protocol.values import AS_TYPED, text

MOST_BYTES = 4 << 20
MOST_DEPTH = 64
MOST_VALUES = 100_000  # in one file, aliases expanded
MOST_CHARACTERS = 16 << 20  # likewise
_MOST_PROBLEMS = 100

_TOO_MUCH = f"holds more than {MOST_VALUES:,} values or {MOST_CHARACTERS >> 20} MB, with what aliases repeat; split it"
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,30})(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?")
_WORDS = {"": None, "~": None, "null": None, "Null": None, "NULL": None, "true": True, "false": False}
_PLAIN_TAGS = (":str", ":int", ":float", ":bool", ":map", ":seq")
_CURLY = "\u201c\u201d\u2018\u2019\u201e"
_BOMS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


class Map(dict[str, Any]):
    __slots__ = ("blank", "lines")
    lines: dict[str, int]
    blank: tuple[str, ...]  # keys with nothing after them, as against a null that is spelled out


class Seq(list[Any]):
    __slots__ = ("lines",)
    lines: dict[int, int]


class Document(NamedTuple):
    file: str
    line: int
    data: Any

    def problem(self, path: Path, message: str) -> Problem:
        """Return a problem placed at the field, or at the nearest one above it that the file has."""
        line, node = self.line, self.data
        for part in path:
            if not isinstance(node, Map | Seq) or part not in node.lines:
                break
            line, node = node.lines[part], node[part]  # type: ignore[index]
        return Problem(self.file, line, path, message)


class _Unreadable(Exception):
    def __init__(self, line: int, message: str) -> None:
        self.line, self.message = line, message


def read(file: str, content: bytes) -> tuple[list[Document], list[Problem]]:
    builder = _Builder(file)
    try:
        source = _decoded(content)
        try:
            if len(source) > MOST_VALUES:
                _refuse_early(yaml.parse(source, _LOADER))
            return list(builder.documents(yaml.parse(source, _LOADER))), builder.problems
        except yaml.YAMLError as error:
            raise _explained(error, source) from None
    except _Unreadable as error:
        return [], [*builder.problems, Problem(file, error.line, (), error.message)]


def text_of(file: str, content: bytes) -> str:
    try:
        return _decoded(content)
    except _Unreadable as error:
        raise Refused([Problem(file, error.line, (), error.message)]) from None


def scalar(plain: str) -> Any:
    """Return the value of an unquoted scalar.

    Only JSON's numbers and booleans have a type. `no`, `010` and `12:00:00` are text.
    """
    if plain in _WORDS:
        return _WORDS[plain]
    if match := _NUMBER.fullmatch(plain):
        number = float(plain) if match[2] or match[3] else int(plain)
        return number if repr(number) == plain else {AS_TYPED: plain}
    return {AS_TYPED: plain} if plain in ("True", "False", "TRUE", "FALSE") else plain


def _decoded(content: bytes) -> str:
    if len(content) > MOST_BYTES:
        raise _Unreadable(0, f"is larger than {MOST_BYTES >> 20} MB; split it, or list it in .ctlignore")
    encoding = next((name for mark, name in _BOMS.items() if content.startswith(mark)), "utf-8-sig")
    if encoding == "utf-8-sig" and b"\0" in content[:2]:
        encoding = "utf-16-le" if content[0] else "utf-16-be"
    try:
        # Files joined with cat carry their byte-order marks along.
        return content.decode(encoding).replace("\n\ufeff", "\n")
    except UnicodeDecodeError as error:
        raise _Unreadable(content.count(b"\n", 0, error.start) + 1, "is not UTF-8 text; save it as UTF-8") from None


def _refuse_early(events: Iterator[Any]) -> None:
    """Refuse a file with too many values before it is built, which takes four times as long as counting them."""
    values = depth = 0
    for event in events:
        values += isinstance(event, yaml.NodeEvent)
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if values > MOST_VALUES:
            raise _Unreadable(_line(event), _TOO_MUCH)
        if depth > MOST_DEPTH:  # the parser slows with every level
            return


def _explained(error: yaml.YAMLError, source: str) -> _Unreadable:
    if not isinstance(error, yaml.MarkedYAMLError) or error.problem_mark is None:
        control = re.search(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f]", source)
        line = source.count("\n", 0, control.start()) + 1 if control else 0
        return _Unreadable(line, f"holds the control character {control[0]!r}; remove it" if control else str(error))
    lines = source.splitlines() or [""]
    number = min(error.problem_mark.line, len(lines) - 1)
    message = f"not valid YAML: {' '.join(filter(None, (error.problem, error.context)))}"
    if re.match(r"[ -]*\t", lines[number]):
        message = "is indented with a tab; YAML needs spaces"
    elif any(quote in lines[number] for quote in _CURLY):
        message = "has curly quotes, which YAML does not know; use straight ones"
    elif lines[number].startswith("```"):
        message = "is a fence from Markdown; remove it, and the one at the end"
    elif "\xa0" in "".join(lines[max(0, number - 1) : number + 1]):
        number -= "\xa0" not in lines[number]
        message = "has a no-break space, which YAML does not take for a space; type it again"
    elif "${{" in lines[number] and "flow" in (error.context or ""):
        message = 'inside [...] or {...} a placeholder needs quotes, like "${{ run.dir }}"'
    elif "quoted scalar" in (error.context or "") and "end of stream" in message and error.context_mark:
        number, message = error.context_mark.line, "a quote opens here and never closes"
    elif "scanning an alias" in message:
        message += "; quote a value that starts with *"
    elif "nesting depth" in message:
        message = f"is nested more than {MOST_DEPTH} deep"
    elif "mapping values" in message:
        message += "; check the indentation, or put quotes around a value that holds a colon"
    elif error.context_mark and error.context_mark.line != number:
        message += f" that starts on line {error.context_mark.line + 1}"
    return _Unreadable(number + 1, message)


class _Anchored(NamedTuple):
    data: Any
    values: int
    characters: int
    depth: int


class _Builder:
    def __init__(self, file: str) -> None:
        self.problems: list[Problem] = []
        self._file = file
        self._anchors: dict[str, _Anchored] = {}
        self._values = self._characters = self._deepest = 0

    def documents(self, events: Iterator[Any]) -> Iterator[Document]:
        self._events = events
        for event in events:
            if isinstance(event, yaml.DocumentStartEvent):
                first = next(events)
                if (data := self._node(first, ())) is not None:
                    yield Document(self._file, first.start_mark.line + 1, data)

    def _node(self, event: Any, path: Path) -> Any:
        kind = type(event)
        if kind is yaml.AliasEvent:
            if event.anchor not in self._anchors:
                raise _Unreadable(
                    _line(event), f"no anchor &{event.anchor} comes before this; quote a value that starts with *"
                )
            known = self._anchors[event.anchor]
            self._count(event, known.values, known.characters, len(path) + known.depth)
            return known.data
        values, characters = self._values, self._characters
        self._count(event, 1, len(event.value) if kind is yaml.ScalarEvent else 0, len(path))
        if (tag := event.tag) and tag != "!" and not tag.endswith(_PLAIN_TAGS):
            self._complain(
                event, path, f"has the tag {tag}, which means nothing here; quote a value that starts with !"
            )
        data = self._scalar(event, path) if kind is yaml.ScalarEvent else self._collection(event, path)
        if event.anchor:
            size = (self._values - values, self._characters - characters, self._deepest - len(path))
            self._anchors[event.anchor] = _Anchored(data, *size)
        return data

    def _count(self, event: Any, values: int, characters: int, depth: int) -> None:
        self._values += values
        self._characters += characters
        if depth > self._deepest:
            self._deepest = depth
            if depth > MOST_DEPTH:
                raise _Unreadable(_line(event), f"is nested more than {MOST_DEPTH} deep")
        if self._values > MOST_VALUES or self._characters > MOST_CHARACTERS:
            raise _Unreadable(_line(event), _TOO_MUCH)

    def _scalar(self, event: Any, path: Path) -> Any:
        value: str = event.value
        if event.style or (event.tag or "").endswith(":str"):
            if "\0" in value:
                self._complain(event, path, "holds a NUL character, which no program can be given")
            return value
        if not value.isascii() and value[0] in _CURLY and value[-1] in _CURLY:
            self._complain(
                event, path, f"{value} is in curly quotes, which would be part of the value; use straight ones"
            )
        return scalar(value)

    def _collection(self, start: Any, path: Path) -> Map | Seq:
        if type(start) is yaml.MappingStartEvent:
            return self._mapping(path)
        items = Seq()
        items.lines = {}
        while type(event := next(self._events)) is not yaml.SequenceEndEvent:
            items.lines[len(items)] = _line(event)
            items.append(self._node(event, (*path, len(items))))
        return items

    def _mapping(self, path: Path) -> Map:
        fields, merged = Map(), []
        fields.lines, fields.blank = {}, ()
        while type(event := next(self._events)) is not yaml.MappingEndEvent:
            given = self._node(event, (*path, ""))
            key = event.value if type(event) is yaml.ScalarEvent else text(given)
            value = self._node(following := next(self._events), (*path, key))
            if value is None and getattr(following, "value", None) == "":
                fields.blank += (key,)
            if isinstance(given, Map | Seq) or key == AS_TYPED:
                self._complain(
                    event, path, "a key must be a plain name; put quotes around a value that starts with { or ["
                )
            elif "\xa0" in key:
                self._complain(event, path, "has a no-break space, which YAML does not take for a space; type it again")
            elif key == "<<" and not event.style:
                merged += [(event, each) for each in (value if isinstance(value, Seq) else [value])]
            elif key in fields:
                self._complain(event, path, f'"{key}" is given twice, here and on line {fields.lines[key]}; keep one')
            else:
                fields[key], fields.lines[key] = value, _line(event)
        for event, other in merged:
            if not isinstance(other, Map):
                self._complain(event, path, "<< can merge only maps")
                continue
            for key in [key for key in other if key not in fields]:
                fields[key], fields.lines[key] = other[key], other.lines[key]
        return fields

    def _complain(self, event: Any, path: Path, message: str) -> None:
        if len(self.problems) == _MOST_PROBLEMS:
            raise _Unreadable(_line(event), "has more problems from here on")
        self.problems.append(Problem(self._file, _line(event), tuple(part for part in path if part != ""), message))


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1
