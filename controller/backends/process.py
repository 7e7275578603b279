"""Running a command that may hang."""

import asyncio
import contextlib
import os
import re
import signal
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from controller.model.errors import Unanswered


class Result(NamedTuple):
    code: int
    out: str
    err: str


async def run(
    argv: Sequence[str], env: Mapping[str, str], timeout: float, stdin: str = "", give_up_on: str = ""
) -> Result:
    """Run a command. Raises OSError if it never started, and Unanswered if it never finished.

    It is killed as soon as its standard error matches `give_up_on`.
    """
    pipe = asyncio.subprocess.PIPE
    # In a session of its own, so that Ctrl-C at the terminal cannot cut it off halfway.
    child = await asyncio.create_subprocess_exec(
        *argv, env=env, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
    )
    assert child.stdin and child.stdout and child.stderr

    async def read_errors(stream: asyncio.StreamReader) -> bytes:
        said = b""
        while chunk := await stream.read(1 << 16):
            said += chunk
            if give_up_on and re.search(give_up_on.encode(), said):
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(child.pid, signal.SIGKILL)
        return said

    try:
        async with asyncio.timeout(timeout):
            child.stdin.write(os.fsencode(stdin))
            child.stdin.close()
            out, err, _ = await asyncio.gather(child.stdout.read(), read_errors(child.stderr), child.wait())
    except (TimeoutError, asyncio.CancelledError) as error:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(child.wait(), 1)
        if isinstance(error, TimeoutError):
            raise Unanswered(f"{os.path.basename(argv[0])} gave no answer in {timeout:g}s") from None
        raise
    return Result(child.returncode or 0, out.decode(errors="replace"), err.decode(errors="replace"))
