"""The example notebook, in a real kernel."""

import shutil

import nbformat
from nbclient import NotebookClient

from tests import ROOT


def test_the_example_runs_and_shows_each_result_once(tmp_path, monkeypatch):
    notebook = nbformat.read(ROOT / "examples/research.ipynb", as_version=4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs for cell in cells), "it is stored without them"
    shutil.copytree(ROOT / "examples", tmp_path, dirs_exist_ok=True)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.delenv("MPLBACKEND", raising=False)

    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()

    shown = {
        cell.id: [each.data for each in cell.outputs if any(each.get("data", {}).values())] for cell in cells
    }
    assert all(len(outputs) <= 1 for outputs in shown.values())
    assert "with 5 seeds" in shown["seeds"][0]["text/html"]
    assert "could not run" not in shown["seeds"][0]["text/html"]
    assert "image/png" in shown["figure"][0]
