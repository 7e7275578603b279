"""File operations that stay safe on a shared file system."""

import contextlib
import json
import os
from typing import Any, Optional

from .codec import Doc

TAIL_BYTES = 1 << 20


def write(path: str, text: str, *, mode: int = 0o666, durable: bool = False) -> None:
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
        with open(descriptor, "w", encoding="utf-8", errors="surrogateescape") as file:
            file.write(text)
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


def read_json(path: str) -> Optional[Doc]:
    """None for a missing or torn file. Any other failure is raised, because it says nothing about the file."""
    try:
        with open(path, "rb") as file:
            data = json.loads(file.read())
    except (FileNotFoundError, ValueError):
        return None
    return data if isinstance(data, dict) else None


def names(folder: str) -> list[str]:
    """What a folder holds, less drafts. A missing folder holds nothing."""
    try:
        return [name for name in os.listdir(folder) if not name.startswith(".")]
    except FileNotFoundError:
        return []


def stamp(path: str) -> Optional[tuple[int, int, int]]:
    """A value that changes when the file does. Opening it makes NFS ask the server, which stat alone does not."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except FileNotFoundError:
        return None
    try:
        status = os.fstat(descriptor)
    finally:
        os.close(descriptor)
    return status.st_ino, status.st_mtime_ns, status.st_size


def read_tail(path: str, size: int = TAIL_BYTES) -> str:
    """The end of a file that may be huge."""
    with open(path, "rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - size))
        return file.read(size).decode(errors="replace")


def tail(path: str, size: int = TAIL_BYTES) -> str:
    """The same, where a file that cannot be read is as good as an empty one."""
    try:
        return read_tail(path, size)
    except OSError:
        return ""


def last_lines(path: str, count: int) -> list[str]:
    return [line for line in tail(path, 16384).splitlines() if line.strip()][-count:]


def discard(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)


def is_inside(path: str, folder: str) -> bool:
    """Whether the entry itself lies in the folder, with no link leading out on the way there."""
    parent, name = os.path.split(os.path.normpath(path))
    return name != ".." and (os.path.realpath(parent) + "/").startswith(os.path.realpath(folder) + "/")


def remove(path: str, *, inside: str) -> bool:
    """Remove a file, link or tree, but only within `inside` and never through a link."""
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
