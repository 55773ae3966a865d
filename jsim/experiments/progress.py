"""A progress bar that only long runs show, or pay for."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

_DELAY_S = 1.0
_REDRAW_S = 0.25
_NOTHING = {"text/plain": ""}


@contextmanager
def progress_bar(total: int, label: str, *, enabled: bool) -> Iterator[Callable[[], None]]:
    """Yields a function to call as each item ends. The bar is drawn in a notebook or on a terminal."""
    in_notebook = "ipykernel" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")
    if not (enabled and (in_notebook or (sys.stderr and sys.stderr.isatty()))):
        yield lambda: None
        return

    due, done = time.monotonic() + _DELAY_S, 0
    show: Callable[[int], None] | None = None

    def advance() -> None:
        nonlocal done, show
        done += 1
        if show:
            show(done)
        elif time.monotonic() >= due:
            show = stack.enter_context((_notebook_bar if in_notebook else _bar)(total, done, label))

    with ExitStack() as stack:
        yield advance


@contextmanager
def _bar(total: int, done: int, label: str) -> Iterator[Callable[[int], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    text = TextColumn("{task.description}", markup=False)
    columns = (BarColumn(), MofNCompleteColumn(), text, TimeRemainingColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as progress:
        task = progress.add_task(label, total=total, completed=done)
        yield lambda count: progress.update(task, completed=count)


@contextmanager
def _notebook_bar(total: int, done: int, label: str) -> Iterator[Callable[[int], None]]:
    """One output, which is redrawn in its place and is empty in the end. Rich's would need widgets."""
    import html

    output, due = sys.modules["IPython.display"].display(_NOTHING, raw=True, display_id=True), 0.0

    def show(count: int) -> None:
        nonlocal due
        if time.monotonic() >= due:
            bar = f'<progress value="{count}" max="{total}"></progress>'
            output.update({"text/html": f"{bar} {count:,}/{total:,} {html.escape(label)}"}, raw=True)
            due = time.monotonic() + _REDRAW_S

    try:
        show(done)
        yield show
    finally:
        output.update(_NOTHING, raw=True)
