"""What the commands share of the terminal."""

from __future__ import annotations

import logging
import signal
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from traffic3d_core.errors import Traffic3DError

# File names are the user's text, so nothing is read as markup.
console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
errors = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


def progress_bars(hidden: bool = False) -> Progress:
    """Bars on standard error, where that is a terminal."""
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    return Progress(*columns, console=errors, disable=hidden or not errors.is_terminal)


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Around the imports of a command that a plain install cannot run."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise Traffic3DError(
            f"this command needs {error.name}: in the checkout, run pip install '.[{extra}]'"
        ) from error


class _ToTerminal(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        errors.print(f"{self.name}: {record.getMessage()}")


@contextmanager
def plain_errors(program: str) -> Iterator[None]:
    """Bad input, or a file that cannot be read or written, ends the program with one line."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it closes files as Ctrl-C does
    handler, logger = _ToTerminal(logging.WARNING), logging.getLogger("traffic3d_core")
    handler.name = program
    logger.addHandler(handler)
    try:
        yield
    except (Traffic3DError, OSError) as error:
        errors.print(f"{program}: {error}")
        raise SystemExit(1) from error
    except KeyboardInterrupt:
        raise SystemExit(130) from None
    finally:
        logger.removeHandler(handler)
