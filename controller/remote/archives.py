"""Moving a file or a folder between hosts as a tar stream."""

import os
import shutil
import tarfile
import tempfile
from typing import IO

from controller.model.errors import CtlError
from controller.protocol import files


def write(path: str, stream: IO[bytes]) -> None:
    with tarfile.open(fileobj=stream, mode="w|") as archive:
        archive.add(os.path.realpath(path), os.path.basename(os.path.normpath(path)))


def extract(stream: IO[bytes], folder: str) -> None:
    """Unpack files, folders and links, none of which may land outside the folder."""
    try:
        with tarfile.open(fileobj=stream, mode="r|*") as archive:
            for member in archive:
                path = os.path.join(folder, member.name)
                is_plain = member.isfile() or member.isdir() or member.issym()
                is_copy = member.islnk() and files.is_inside(os.path.join(folder, member.linkname), folder)
                if not (is_plain or is_copy) or not files.is_inside(path, folder) or os.path.islink(path):
                    raise CtlError(f"cannot unpack {member.name}: it is no plain file, or leads out of {folder}")
                member.uid, member.gid, member.uname, member.gname = os.getuid(), os.getgid(), "", ""
                member.mode = member.mode & 0o777 | (0o700 if member.isdir() else 0o600)
                archive.extract(member, folder)
    except tarfile.TarError as error:
        raise CtlError(f"the files did not arrive whole: {error}") from None


def copy(source: str, destination: str) -> None:
    """Copy a file or a folder as `cp -r` would: into the destination if that is a folder, and else to it."""
    if os.path.isdir(destination) or destination.endswith("/"):
        os.makedirs(destination, exist_ok=True)
        destination = os.path.join(destination, os.path.basename(os.path.normpath(source)))
    if os.path.isdir(source):
        shutil.copytree(source, destination, symlinks=True, dirs_exist_ok=True)
    else:
        shutil.copy2(source, destination)


def receive(stream: IO[bytes], destination: str, *, as_contents: bool) -> None:
    """Unpack what `write` has sent. With `as_contents`, the destination becomes the folder that was sent."""
    with tempfile.TemporaryDirectory(dir=os.path.dirname(os.path.abspath(destination))) as stage:
        extract(stream, stage)
        sent = os.path.join(stage, os.listdir(stage)[0])
        if as_contents:
            os.rename(sent, destination)
        else:
            copy(sent, destination)
