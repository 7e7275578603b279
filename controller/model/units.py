"""Durations and amounts of memory, as people write them."""

import math
import re

_SECONDS = {"w": 604800, "d": 86400, "h": 3600, "m": 60, "s": 1}
_MEBIBYTES = {"T": 1 << 20, "G": 1 << 10, "M": 1, "K": 1 / 1024}
_NUMBER = r"[0-9]{1,12}(?:\.[0-9]{1,6})?"
_PART = rf"({_NUMBER}) ?(w|weeks?|d|days?|h|hrs?|hours?|m|mins?|minutes?|s|secs?|seconds?) ?"


def parse_duration(text: str, *, bare_minutes: bool = False) -> float:
    """Return seconds. A bare number means minutes only where Slurm says so, which is a job's time."""
    text = text.strip()
    if re.fullmatch(_NUMBER, text):
        if bare_minutes or float(text) == 0:
            return float(text) * 60
        raise ValueError(f'"{text}" could be seconds or minutes; write {text}s or {text}m')
    if clock := re.fullmatch(r"([0-9]{1,6}):([0-9]{1,2})", text):
        amount = int(clock[1]) * 60 + int(clock[2])
        either = f"{format_duration(amount * 60)} or {amount}s"
        raise ValueError(f'"{text}" could be {amount} minutes or {amount} seconds; write {either}')
    if slurm := re.fullmatch(r"(?=.*[-:])(?:([0-9]{1,6})-)?([0-9]{1,6})(?::([0-9]{1,2}))?(?::([0-9]{1,2}))?", text):
        return sum(int(part or 0) * _SECONDS[unit] for part, unit in zip(slurm.groups(), "dhms", strict=True))
    if re.fullmatch(f"(?:{_PART})+", text.lower()):
        return sum(float(amount) * _SECONDS[unit[0]] for amount, unit in re.findall(_PART, text.lower()))
    raise ValueError(f'"{text}" is not a duration; write it like 90s, 45m, 2d12h or 12:00:00')


def format_duration(seconds: float, *, parts: int = 4) -> str:
    """Return a duration in words: exact by default, and with fewer parts rounded down."""
    rest, words = round(seconds, 3), []
    for unit in "dhm":
        amount, rest = divmod(rest, _SECONDS[unit])
        words.append(f"{amount:.0f}{unit}" if amount else "")
    words.append(f"{round(rest, 3):g}s" if rest else "")
    first = next((at for at, word in enumerate(words) if word), 0)
    return "".join(words[first : first + parts]) or "0s"


def format_age(seconds: float) -> str:
    return format_duration(max(0, int(seconds)), parts=2)


def parse_memory(text: str) -> int:
    """Return mebibytes. As in Slurm, G, GB and GiB all mean 1024 M."""
    text = text.strip()
    if re.fullmatch(_NUMBER, text):
        remedy = 'write "all" for all of a node\'s' if float(text) == 0 else f"write {text}G or {text}M"
        raise ValueError(f'"{text}" has no unit; {remedy}')
    amount = re.fullmatch(rf"({_NUMBER}) ?([KMGT])I?B?", text.upper())
    if not amount or float(amount[1]) == 0:
        raise ValueError(f'"{text}" is not an amount of memory; write it like 500M, 45G or 1.5T')
    return math.ceil(float(amount[1]) * _MEBIBYTES[amount[2]])


def format_memory(mebibytes: int) -> str:
    return f"{mebibytes >> 10}G" if mebibytes % 1024 == 0 else f"{mebibytes}M"
