"""Placeholders in bash scripts.

A value is never pasted into a script. It travels in an environment variable, and the placeholder becomes a
reference to that variable, quoted to suit its place. A mistake in reading the quotes can garble a word, but
it cannot run one.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from .values import PLACEHOLDER, Values, spread, text

STRICT_BASH = ("bash", "-eo", "pipefail")
BASH = (*STRICT_BASH, "-c")

_REFERENCES = {
    "": '"${%s}"',
    "(": '"${%s}"',
    "`": '"${%s}"',
    '"': "${%s}",
    "'": "'\"${%s}\"'",
    "$'": "'\"${%s}\"$'",
    "((": "${%s}",
    "<<": "${%s}",
}
_CLOSERS = {"(": ")", "`": "`", '"': '"', "'": "'", "$'": "'", "((": "))"}
_HEREDOC = r"<<(?!<)-?\s*(['\"\\]?)(\w+)['\"]?"
_INNER_SHELL = r"(?:\b(?:ba|da|z)?sh\s+(?:-?\w+\s+)*-\w*c|\beval)\s+$"
_QUOTED = r"""'[^']*'|"(?:\\[\s\S]|[^"\\])*\""""


class Unbindable(ValueError):
    """A placeholder stands where bash cannot take it as data."""


class _Use(NamedTuple):
    name: str
    reference: str  # with %s for the variable
    arithmetic: bool


def bind(script: str, values: Values) -> tuple[str, dict[str, str]]:
    """Return the script with references for placeholders, and the variables that it now needs."""
    if "${{" not in script:
        return script, {}
    uses, variables = _uses(script), dict[str, str]()

    def reference(_: "re.Match[str]") -> str:
        use = next(uses)
        if use.name.startswith("..."):
            if use.reference != _REFERENCES[""]:
                raise Unbindable(f"{use.name} stands for several words, so it cannot be inside quotes")
            words = {_variable(f"{use.name}.{at}"): word for at, word in enumerate(spread(use.name, values))}
            variables.update(words)
            return " ".join(use.reference % name for name in words)
        value = text(values[use.name])
        # Bash evaluates a variable's content in arithmetic, and that can run commands.
        if use.arithmetic and not re.fullmatch(r"-?\d+", value):
            raise Unbindable(f"{use.name} is used in arithmetic, but {value!r} is not a whole number")
        variables[_variable(use.name)] = value
        return use.reference % _variable(use.name)

    return PLACEHOLDER.sub(reference, script), variables


def _variable(name: str) -> str:
    return "CTL_VALUE_" + re.sub(r"[^A-Za-z0-9]", lambda match: f"_{ord(match[0]):x}_", name)


def _uses(script: str, outermost: str = "") -> Iterator[_Use]:
    """Walk the script as bash would, and yield every placeholder in order."""
    stack, heredocs, at = [outermost], [], 0
    while at < len(script):
        inside, char = stack[-1], script[at]
        in_code = inside in ("", "(", "`")
        if placeholder := PLACEHOLDER.match(script, at):
            yield _Use(placeholder[1], _REFERENCES[inside], inside == "((")
            at = placeholder.end()
        elif char == "\\" and inside != "'" and not PLACEHOLDER.match(script, at + 1):
            at += 2
        elif inside == "((" and char == "(":
            stack.append("((")
            at += 1
        elif inside == "((" and char == ")" and stack[-2] == "((":
            stack.pop()
            at += 1
        elif inside in _CLOSERS and script.startswith(_CLOSERS[inside], at):
            at += len(_CLOSERS[stack.pop()])
        elif in_code and char == "#" and script[at - 1 : at] in ("", " ", "\t", "\n", ";"):
            comment = script[at:].partition("\n")[0]
            yield from (_Use(name, "${%s}", False) for name in PLACEHOLDER.findall(comment))
            at += len(comment)
        elif in_code and script.startswith("<<<", at):
            at += 3
        elif in_code and char == "<" and (heredoc := re.compile(_HEREDOC).match(script, at)):
            heredocs.append(heredoc)
            at = heredoc.end()
        elif in_code and char == "\n" and heredocs:
            quote, word = heredocs.pop(0).groups()
            end = re.compile(rf"\n\t*{word}$|\Z", re.MULTILINE).search(script, at)
            assert end
            yield from _heredoc_uses(script[at : end.start()], quoted=bool(quote))
            at = end.end()
        elif in_code and char in "'\"" and (inner := _inner_script(script, at)):
            yield from _inner_uses(inner)
            at += len(inner)
        else:
            at += _open(script, at, stack)


def _open(script: str, at: int, stack: list[str]) -> int:
    """Enter the quote or substitution that starts here, if any. Returns how far to move."""
    openers = {"$((": "((", "$(": "(", "`": "`"}
    if stack[-1] in ("'", "$'"):
        return 1
    if stack[-1] in ("", "(", "`"):
        openers.update({"((": "((", "(": "(", "$'": "$'", "'": "'", '"': '"'})
    for opener, context in openers.items():
        if script.startswith(opener, at):
            stack.append(context)
            return len(opener)
    return 1


def _heredoc_uses(body: str, *, quoted: bool) -> Iterator[_Use]:
    if quoted and PLACEHOLDER.search(body):
        raise Unbindable("bash fills in nothing in a here-document whose word is quoted; unquote it, or use files")
    return _uses(body, "<<")


def _inner_script(script: str, at: int) -> str:
    """Return the quoted word that starts here, if another shell will run it: `srun bash -c '...'`."""
    word = re.compile(_QUOTED).match(script, at)
    return word[0] if word and re.search(_INNER_SHELL, script[max(0, at - 80) : at]) else ""


def _inner_uses(word: str) -> Iterator[_Use]:
    """Yield references that the outer shell passes on untouched, for the inner one to expand."""
    if word[0] == "'":
        return (use._replace(reference=use.reference.replace("'", "'\\''")) for use in _uses(word[1:-1]))
    inner = re.sub(r'\\([\\"`$])', r"\1", word[1:-1])
    return (use._replace(reference=re.sub(r'["$]', r"\\\g<0>", use.reference)) for use in _uses(inner))
