"""Writing a file so that a failure leaves an earlier one whole."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from jsim.errors import InputError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a file aside to write, and then moves it to `path`."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".jsim-") as folder:
            yield (aside := Path(folder, "new"))
            aside.replace(path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}.") from None
