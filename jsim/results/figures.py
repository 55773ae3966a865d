"""What all figures share."""

from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure

SETTINGS: Any = {"font.size": 8, "hatch.linewidth": 0.5, "text.parse_math": False, "pdf.fonttype": 42}


def save_figure(figure: Figure, *paths: Path) -> None:
    """Without a date, so that the same result gives the same bytes."""
    with mpl.rc_context(SETTINGS):
        for path in paths:
            figure.savefig(path, dpi=150, metadata={"CreationDate": None} if path.suffix == ".pdf" else None)
