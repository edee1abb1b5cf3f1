"""Tables and a progress bar. Whatever is shown is plain text, and never markup."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from opverify.cli.exits import inert

if TYPE_CHECKING:
    from opverify.sweeps import Progress

_STYLES = {
    "pass": "green",
    "fail": "bold red",
    "error": "magenta",
    "inconclusive": "yellow",
    "unsupported": "dim",
}
_WIDTH_IN_FILES = 120


def say(text: str = "") -> None:
    print(inert(text))


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], numeric: Sequence[str] = ()) -> None:
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        grid.add_column(heading, justify="right" if heading in numeric else "left", overflow="fold")
    for row in rows:
        grid.add_row(*map(_cell, headings, row))
    console = Console(width=None if sys.stdout.isatty() else _WIDTH_IN_FILES)
    with console.capture() as drawn:
        console.print(grid)
    print("\n".join(map(str.rstrip, drawn.get().splitlines())))


@contextmanager
def progress_bar() -> Iterator[Callable[["Progress"], None]]:
    """On standard error, and only where that is a terminal."""
    from rich import progress

    console = Console(stderr=True)
    columns = (
        progress.TextColumn("{task.description:10}"),
        progress.BarColumn(),
        progress.TextColumn(
            "{task.completed} of at most {task.total} cases, {task.fields[failures]} causes of failure"
        ),
        progress.TimeElapsedColumn(),
    )
    hidden = not console.is_terminal
    with progress.Progress(
        *columns, console=console, transient=True, disable=hidden, redirect_stdout=False
    ) as bar:
        task = bar.add_task("", visible=False)
        yield lambda now: bar.update(
            task,
            description=now.activity,
            completed=now.cases_run,
            total=now.budget,
            failures=now.failures,
            visible=True,
        )


def _cell(heading: str, value: object) -> Text:
    text = f"{value:.3g}" if isinstance(value, float) else "" if value is None else str(value)
    return Text(inert(text), _STYLES.get(text, "") if heading == "verdict" else "")
