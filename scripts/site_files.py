"""A MkDocs hook that lays the site out as the repository is, so that a relative link works in both.

The site has the README as its home page, the contents page, and whatever a chain of links leads to from them.
"""

import posixpath
from collections.abc import Iterator
from pathlib import Path

from markdown_it import MarkdownIt
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel

ROOT = Path(__file__).resolve().parents[1]
_LANGUAGES = {".py": "python", ".toml": "toml", ".yml": "yaml", ".cff": "yaml"}


class _Listing(File):
    """A page that shows a source file or a folder, and that stands for it as the target of links."""

    def __init__(self, name: str, markdown: str, config: MkDocsConfig) -> None:
        super().__init__(
            name, None, config.site_dir, False, dest_uri=f"{name}.html", inclusion=InclusionLevel.NOT_IN_NAV
        )
        self.content_string = f"---\nsearch:\n  exclude: true\n---\n# `{name}`\n\n{markdown}"

    def is_documentation_page(self) -> bool:
        return True


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """MkDocs itself reports a link to what does not exist."""
    found: dict[str, File] = {}
    pending = ["README.md", "docs/README.md"]
    while pending:
        name = pending.pop()
        if name not in found and not name.startswith("..") and (ROOT / name).exists():
            found[name] = _file(name, config)
            pending += _targets(found[name])
    of_the_theme = [each for each in files if each.src_dir != config.docs_dir]
    return Files([*found.values(), *of_the_theme])


def _file(name: str, config: MkDocsConfig) -> File:
    path = ROOT / name
    if path.is_dir():
        names = sorted(each.name for each in path.iterdir() if not each.name.startswith((".", "__")))
        return _Listing(name, "".join(f"- [`{each}`]({path.name}/{each})\n" for each in names), config)
    if language := _LANGUAGES.get(path.suffix):
        return _Listing(name, f"````{language}\n{path.read_text(encoding='utf-8')}````\n", config)
    return File(name, str(ROOT), config.site_dir, False, inclusion=InclusionLevel.NOT_IN_NAV)


def _targets(file: File) -> Iterator[str]:
    """Of a page's links and images, counted from the repository's root."""
    for token in MarkdownIt("js-default").parse(file.content_string) if file.is_documentation_page() else ():
        for child in token.children or ():
            if path := str(child.attrs.get("href") or child.attrs.get("src") or "").partition("#")[0]:
                yield posixpath.normpath(posixpath.join(posixpath.dirname(file.src_uri), path))
