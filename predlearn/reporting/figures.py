"""A report's figures: each is drawn once, for the page and as a PDF."""

import base64
import hashlib
import io
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from predlearn.files import write_atomically
from predlearn.process import in_turn, muted

_STYLE: Any = {
    "font.size": 9,
    "text.usetex": False,
    # Text is left to the browser, whose fonts cover more scripts than matplotlib's.
    "svg.fonttype": "none",
    "svg.hashsalt": "",
    # Many publishers refuse matplotlib's default, Type 3.
    "pdf.fonttype": 42,
}
_CREATOR = "predlearn report"


@dataclass(frozen=True)
class Picture:
    """A figure yet to be drawn. ``draw`` takes ``ax``, and ``size`` is in inches."""

    name: str
    caption: str
    draw: Callable[..., Any]
    size: tuple[float, float]


class Gallery:
    """Draws a report's pictures, and with ``pdf`` keeps each one for ``save``."""

    def __init__(self, pdf: bool = False) -> None:
        self.pdf = pdf
        self.files: dict[str, bytes] = {}

    def show(self, picture: Picture) -> tuple[str, str]:
        """The caption, and the plot as a data address, so that nothing in it is part of a page."""
        with in_turn(), matplotlib.rc_context(_STYLE), muted():
            figure = Figure(picture.size, dpi=200, layout="constrained")
            picture.draw(ax=figure.add_subplot())
            figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None})
            if self.pdf:
                # The layout takes most of the time, and is already done.
                figure.set_layout_engine(None)
                metadata = {"Creator": _CREATOR, "CreationDate": None}
                figure.savefig(pdf := io.BytesIO(), format="pdf", metadata=metadata)
                self.files[self._file_name(picture.name)] = pdf.getvalue()
        encoded = base64.b64encode(svg.getvalue()).decode()
        return picture.caption, f"data:image/svg+xml;base64,{encoded}"

    def save(self, folder: Path) -> None:
        """Write the PDFs into ``folder``/figures, in place of those of an earlier report."""
        figures = folder / "figures"
        figures.mkdir(exist_ok=True)
        for path in figures.glob("*.pdf"):
            stale = path.name not in self.files and path.is_file()
            if stale and f"/Creator ({_CREATOR})".encode() in path.read_bytes():
                path.unlink()
        for name, content in self.files.items():
            # A link there would lead the writing out of the folder.
            if (figures / name).is_symlink():
                (figures / name).unlink()
            write_atomically(figures / name, content)

    def _file_name(self, name: str) -> str:
        """A name that any file system and LaTeX take, and no other figure has."""
        stem = re.sub(r"[^A-Za-z0-9_]+", "-", name).strip("-")[:80]
        if stem != name or f"{stem}.pdf".lower() in map(str.lower, self.files):
            stem += "-" + hashlib.sha256(name.encode(errors="replace")).hexdigest()[:6]
        return f"{stem}.pdf"
