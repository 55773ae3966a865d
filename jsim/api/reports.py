"""A page to share: `write_report`."""

import hashlib
from contextlib import nullcontext
from pathlib import Path

from jsim.api.calls import keywords_of
from jsim.config.report import ReportOptions
from jsim.errors import InputError, expanded
from jsim.replacing import explained, replacing
from jsim.results.folders import REPORT
from jsim.results.json_files import blamed
from jsim.results.ownership import Written, locked
from jsim.results.paths import without_home


@keywords_of(ReportOptions)
def write_report(options: ReportOptions) -> Path:
    """Write one HTML page on the result in a folder, which needs no other file and no network.

        jsim.write_report(folder="windows")

    Returns the file.

    Raises:
        InputError: The folder holds no result, or a file is in the way that is not as jsim wrote it.
    """
    from jsim.api.pages import page_of
    from jsim.report.page.document import to_html

    if not options.folder:
        raise InputError("give the folder of a result.")
    named = Path(options.out or Path(options.folder, REPORT))
    folder, path = expanded(str(options.folder)), expanded(str(named))
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out takes a file whose name ends in .html, such as {named / REPORT}.")
    _require_ours(path)
    with blamed(folder):
        page = without_home(to_html(page_of(folder))).encode()
    is_in_folder = path.resolve() == (folder / REPORT).resolve()
    try:
        with locked(folder) if is_in_folder else nullcontext(), replacing(path) as aside:
            aside.write_bytes(_sealed(page))
            if is_in_folder:  # so that the folder's next result takes it away
                Written(folder).add({REPORT: aside})
    except InputError as error:
        raise InputError(f"{error} --out FILE writes the page elsewhere.") from None
    return named


def _sealed(page: bytes) -> bytes:
    """With its own digest, by which it is known wherever it lies."""
    return page + f"<!-- jsim {hashlib.sha256(page).hexdigest()} -->\n".encode()


def _require_ours(path: Path) -> None:
    with explained(path):
        content = path.read_bytes() if path.exists() else _sealed(b"")
    if content != _sealed(content[: -len(_sealed(b""))]):
        raise InputError(
            f"{path} exists, and is not as jsim report wrote it. Move or delete it, or choose another --out."
        )
