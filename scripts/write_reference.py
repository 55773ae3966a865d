"""Write docs/reference/ from the code.

    python scripts/write_reference.py

Run it after a change to an option, a docstring or a shipped file. A test fails while a page is stale.
"""

from reference import FOLDER, pages

if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8", newline="\n")
