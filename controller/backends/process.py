"""Running a command that may hang."""

import asyncio
import contextlib
import os
import signal
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from controller.model.errors import Unanswered


class Result(NamedTuple):
    code: int
    out: str
    err: str


async def run(argv: Sequence[str], env: Mapping[str, str], timeout: float, stdin: str = "") -> Result:
    """Raises OSError if it never started, and Unanswered if it never finished."""
    pipe = asyncio.subprocess.PIPE
    # In a session of its own, so that Ctrl-C at the terminal cannot cut it off halfway.
    child = await asyncio.create_subprocess_exec(
        *argv, env=env, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
    )
    try:
        async with asyncio.timeout(timeout):
            out, err = await child.communicate(os.fsencode(stdin))
    except (TimeoutError, asyncio.CancelledError) as error:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(child.wait(), 1)
        if isinstance(error, TimeoutError):
            raise Unanswered(f"{os.path.basename(argv[0])} gave no answer in {timeout:g}s") from None
        raise
    return Result(child.returncode or 0, out.decode(errors="replace"), err.decode(errors="replace"))
