"""Text that is redrawn in place on a terminal."""

import contextlib
from collections.abc import Callable, Iterator

from rich.live import Live
from rich.text import Text


@contextlib.contextmanager
def live() -> Iterator[Callable[[str], None]]:
    """Yield a function that redraws the text. What is printed meanwhile scrolls above it."""
    with Live(auto_refresh=False) as display:
        yield lambda words: display.update(Text.from_ansi(words, no_wrap=True, overflow="ellipsis"), refresh=True)
