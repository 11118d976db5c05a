"""Progress bars, on standard error."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

Advance = Callable[..., None]  # takes how much is done, and perhaps a new `description`

_SCREEN = threading.Lock()  # two threads' bars would write over each other


def has_a_viewer() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


@contextmanager
def bar(is_wanted: bool, description: str, total: float | None) -> Iterator[Advance]:
    """With no `total`, it counts rows. It is wiped when the block ends."""
    if not (is_wanted and _SCREEN.acquire(blocking=False)):
        yield lambda *_, **__: None
        return
    try:
        from rich import console, progress  # which a script is spared

        count = "{task.completed:,.0f} rows" if total is None else "{task.percentage:>3.0f}%"
        with progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TextColumn(count),
            progress.TimeElapsedColumn(),
            console=console.Console(stderr=True),
            transient=True,
            redirect_stdout=False,  # which may be a file
        ) as shown:
            task = shown.add_task(description, total=total)
            yield lambda done, **more: shown.update(task, completed=done, **more)
    finally:
        _SCREEN.release()
