import gc
import io
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from PIL import Image

os.environ.setdefault("OMP_NUM_THREADS", "1")  # test files run side by side, one on each core
if not shutil.which("nvidia-smi"):  # Triton reads this once, and transformers may import it first
    os.environ.setdefault("TRITON_INTERPRET", "1")

gc.set_threshold(100_000)  # rarely, as under the `jsim` command

pytest.register_assert_rewrite("tests.goldens")

_COMMON = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", derandomize=True, max_examples=50, **_COMMON)
settings.register_profile("usual", derandomize=True, max_examples=60, **_COMMON)
settings.register_profile("thorough", max_examples=3000, **_COMMON)
settings.load_profile("usual")

_SLOWEST = (
    "test_invariants",
    "test_gpu_check",
    "test_studies",
    "test_gpu_timing",
    "test_kernels",
    "test_docs",
    "test_load",
)


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: takes seconds, so `dev.py test --quick` leaves it out")


def pytest_collection_modifyitems(items):
    """Each file runs on one core, so the slowest go first, and none is left to run alone at the end."""
    items.sort(key=lambda item: item.path.stem not in _SLOWEST)


@pytest.fixture(autouse=True, scope="module")
def _fast_garbage_collection():
    """A full collection would else search all of torch, matplotlib and the collected tests each time."""
    gc.collect()
    gc.freeze()


@pytest.fixture
def unrendered(monkeypatch):
    """Figures are made, but their files hold no picture. Rendering is most of the time of a small result."""

    def save(figure, target, **_):
        if isinstance(target, io.BytesIO):  # a page's, which is read again as a picture
            Image.new("RGB", (1, 1)).save(target, "PNG")
        else:
            Path(target).write_text(repr(figure.axes), encoding="utf-8", errors="backslashreplace")

    monkeypatch.setattr("matplotlib.figure.Figure.savefig", save)


@pytest.fixture
def reference_data():
    """The folder of public traces, which are not ours to commit."""
    folder = os.environ.get("JSIM_REFERENCE_DATA")
    if not folder:
        pytest.skip("JSIM_REFERENCE_DATA is not set")
    return Path(folder)
