"""The operations by which hosts share files. Each says what it guarantees on a network file system.

An NFS client caches for up to a minute whether a name exists and how large a file is, so `os.path.exists`, `stat`
and `glob` can give old answers. What it does promise (close-to-open consistency, in nfs(5)) is that opening a file
or a folder asks the server about it, and that a folder which is seen to have changed drops its cached names.
Every read here is built on those two facts, and sees whatever another host had closed before the read began.

Any of them can block while the server stalls. Only "there is no such file" is an answer; other errors are raised.
"""

import contextlib
import errno
import fnmatch
import json
import os
import re
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple, Optional, Union

from .codec import Doc

TAIL_BYTES = 1 << 20

_ABSENT = (errno.ENOENT, errno.ESTALE, errno.ENOTDIR)
_WILDCARD = re.compile(r"[*?\[]")


class Stamp(NamedTuple):
    """A value that changes when a file does. The time is by the file server's clock."""

    inode: int
    time: float
    size: int
    is_folder: bool


def write(path: str, content: Union[str, bytes], *, mode: int = 0o666, durable: bool = False) -> None:
    """Replace a file in one step, making its folder if need be. A reader sees the old content or the new."""
    folder, name = os.path.split(path)
    draft = os.path.join(folder, f".{name}.{os.urandom(4).hex()}")
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    try:
        descriptor = os.open(draft, flags, mode)
    except FileNotFoundError:
        os.makedirs(folder, exist_ok=True)
        descriptor = os.open(draft, flags, mode)
    try:
        with open(descriptor, "wb") as file:
            file.write(content if isinstance(content, bytes) else content.encode(errors="surrogateescape"))
            if durable:
                file.flush()
                os.fsync(descriptor)
        os.replace(draft, path)
    except OSError as error:
        discard(draft)
        error.filename = path
        raise


def write_json(path: str, data: Any, *, mode: int = 0o666, durable: bool = False) -> None:
    write(path, json.dumps(data), mode=mode, durable=durable)


def open_to_read(path: str) -> Optional[BinaryIO]:
    """Open a file as it is now on the server, or return None if it does not exist."""
    descriptor = _open(path)
    return None if descriptor is None else open(descriptor, "rb")


def read(path: str) -> Optional[bytes]:
    file = open_to_read(path)
    if file is None:
        return None
    with file:
        return file.read()


def read_json(path: str) -> Optional[Doc]:
    """Return a JSON object, or None for a file that is missing or torn."""
    try:
        data = json.loads(read(path) or b"")
    except ValueError:
        return None
    return data if isinstance(data, dict) else None


def read_tail(path: str, size: int = TAIL_BYTES) -> str:
    """Return the end of a file that may be huge. A missing file is empty."""
    file = open_to_read(path)
    if file is None:
        return ""
    with file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - size))
        return file.read(size).decode(errors="replace")


def tail(path: str, size: int = TAIL_BYTES) -> str:
    """Return the end of a file for a message, where one that cannot be read is as good as an empty one."""
    try:
        return read_tail(path, size)
    except OSError:
        return ""


def last_lines(path: str, count: int) -> list[str]:
    return [line for line in tail(path, 16384).splitlines() if line.strip()][-count:]


def stamp(path: str) -> Optional[Stamp]:
    """Return the present stamp of a file or folder, or None if there is none. It costs one request if there is."""
    descriptor = _open(path)
    if descriptor is None:
        return None
    try:
        status = os.fstat(descriptor)
    finally:
        os.close(descriptor)
    return Stamp(status.st_ino, status.st_mtime, status.st_size, status.st_mode & 0o170000 == 0o040000)


def exists(path: str) -> bool:
    """Return whether the name is in its folder now, even if only as a broken link."""
    return revalidate(os.path.dirname(path)) and os.path.lexists(path)


def read_link(path: str) -> Optional[str]:
    """Return where a symbolic link leads now, or None if there is none."""
    with _unless_absent():
        return os.readlink(path) if revalidate(os.path.dirname(path)) else None
    return None


def names(folder: str, *, hidden_too: bool = False) -> list[str]:
    """Return what a folder holds now. A missing folder holds nothing. Drafts of `write` are hidden."""
    for last_try in (False, True):
        with _unless_absent():
            return [name for name in os.listdir(folder) if hidden_too or not name.startswith(".")]
        if last_try or not revalidate(os.path.dirname(folder)):
            break
    return []


def matches(pattern: str) -> Iterator[str]:
    """Yield the paths that an absolute glob matches now, as `glob` with `recursive=True` would."""
    return _matches("/", [part for part in pattern.split("/") if part])


def revalidate(folder: str) -> bool:
    """Have this host drop what it has cached of a folder's names, if they have changed. Returns whether it exists."""
    parent = os.path.dirname(folder)
    return _touch_folder(folder) or (parent != folder and revalidate(parent) and _touch_folder(folder))


def revalidate_paths(*folders: str) -> None:
    """Revalidate folders and all those above them, in case one has been moved away and made anew by another host."""
    above = {folder[:at] for folder in folders for at, letter in enumerate(folder) if letter == "/"}
    for folder in sorted({*above, *folders}):  # each before those inside it
        _touch_folder(folder or "/")


def server_time(folder: str) -> float:
    """Return the time by the clock of a folder's file server, which is the one clock that all hosts can read."""
    descriptor = os.open(f"{folder}/.clock", os.O_WRONLY | os.O_CREAT, 0o600)
    try:
        os.utime(descriptor)  # with no time given, NFS lets the server choose it
        return os.fstat(descriptor).st_mtime
    finally:
        os.close(descriptor)


def age(path: str) -> Optional[float]:
    """Return the seconds since a file was written, whichever host wrote it, or None if there is no such file."""
    written = stamp(path)
    return None if written is None else server_time(os.path.dirname(path)) - written.time


def discard(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)


def is_inside(path: str, folder: str) -> bool:
    """Return whether the entry itself lies in the folder, with no link leading out on the way there."""
    parent, name = os.path.split(os.path.normpath(path))
    return name != ".." and (os.path.realpath(parent) + "/").startswith(os.path.realpath(folder) + "/")


def remove(path: str, *, inside: str) -> bool:
    """Remove a file, link or tree, but only within `inside` and never through a link. Returns whether it was within."""
    if not is_inside(path, inside):
        return False
    path = os.path.normpath(path)
    if os.path.isdir(path) and not os.path.islink(path):
        import shutil  # slow to import, and rarely needed on a node

        shutil.rmtree(path)
    else:
        discard(path)
    return True


def absolute(path: str, base: str) -> str:
    return os.path.normpath(os.path.join(base, os.path.expanduser(path)))


@contextlib.contextmanager
def _unless_absent() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _ABSENT:
            raise


def _open(path: str) -> Optional[int]:
    for last_try in (False, True):
        with _unless_absent():
            return os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        if last_try or not revalidate(os.path.dirname(path)):
            break
    return None


def _touch_folder(folder: str) -> bool:
    try:
        os.close(os.open(folder or ".", os.O_RDONLY | os.O_DIRECTORY))
    except PermissionError:  # it may only be passed through, so it is someone else's, and does not change under us
        pass
    except OSError as error:
        if error.errno in _ABSENT:
            return False
        raise
    return True


def _matches(folder: str, parts: list[str]) -> Iterator[str]:
    part, rest = parts[0], parts[1:]
    if part == "**":
        yield from _matches(folder, rest or ["*"])
        inner = (os.path.join(folder, name) for name in names(folder))
        for path in (each for each in inner if os.path.isdir(each) and not os.path.islink(each)):
            yield from _matches(path, parts)
    elif _WILDCARD.search(part):
        for name in fnmatch.filter(names(folder, hidden_too=part.startswith(".")), part):
            yield from _matches(os.path.join(folder, name), rest) if rest else [os.path.join(folder, name)]
    elif rest:
        yield from _matches(os.path.join(folder, part), rest)
    elif exists(os.path.join(folder, part)):
        yield os.path.join(folder, part)
