"""The look that the figures share, and how users' text is put on them."""

from __future__ import annotations

import io
import math
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from streampca.model.model import Model
from streampca.summaries.base import Array

WIDTH = 11.0
BLUE, RED, INK, FAINT, MASKED = "#2f6db5", "#c8553d", "#39424e", "#e3e7ec", "#a9afb5"
_FONT = "DejaVu Sans"


class Plot(Figure):
    """A figure that a notebook can show although pyplot never saw it."""

    def _repr_png_(self) -> bytes:
        self.savefig(picture := io.BytesIO(), format="png")
        return picture.getvalue()


def blank(height: float) -> Plot:
    return Plot(figsize=(WIDTH, height), layout="constrained")


def panels(count: int, across: int, height: float) -> tuple[Plot, list[Any]]:
    """`height` is that of one row of panels, in inches."""
    across = min(across, count)
    down = math.ceil(count / across)
    figure = blank(height * down)
    return figure, [_tidy(figure.add_subplot(down, across, i + 1)) for i in range(count)]


def _tidy(axes: Any) -> Any:
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[:].set_color(MASKED)
    axes.tick_params(color=MASKED, labelcolor=INK, labelsize=8.5)
    axes.set_axisbelow(True)
    for label in (axes.xaxis.label, axes.yaxis.label):
        label.set(color=INK, size=9.5)
    return axes


def entitle(axes: Any, title: str) -> None:
    axes.set_title(title, loc="left", size=9.5, color=INK, **as_text([title]))


def colour_bar(figure: Figure, mappable: Any, axes: list[Any], label: str) -> None:
    counts = EngFormatter(sep="")
    bar = figure.colorbar(mappable, ax=axes, pad=0.015, aspect=30, shrink=0.8, format=counts)
    bar.outline.set_visible(False)
    _tidy(bar.ax).minorticks_off()
    bar.set_label(label)


def component_title(model: Model, index: int) -> str:
    return f"PC{index + 1} ({model.explained_variance_ratio[index]:.1%})"


def legible(value: object, most: int) -> str:
    """On one line, with control characters spelled out, and the middle of a long text cut."""
    text = str(value)
    if len(text) > most:
        text = f"{text[: most // 2]}…{text[-(most // 2 - 1) :]}"
    return "".join(
        ascii(letter)[1:-1] if unicodedata.category(letter) in ("Cc", "Cs") else letter
        for letter in text
    )


def spelled(ids: Array) -> list[str]:
    """Times lose their trailing zeros."""
    return list(map(str, np.datetime_as_string(ids, "auto") if ids.dtype.kind == "M" else ids))


def as_text(texts: Iterable[str]) -> dict[str, Any]:
    """Settings under which these are drawn letter for letter, in installed fonts that have them."""
    lacking = {ord(letter) for text in texts for letter in text if not letter.isascii()}
    families = [_FONT]
    # The Last Resort font has a placeholder for every letter.
    installed = [f for f in font_manager.fontManager.ttflist if "Last Resort" not in f.name]
    upright = [font for font in installed if font.style == "normal" and font.weight == 400]
    for font in sorted(upright, key=lambda f: (f.name != _FONT, "Sans" not in f.name, f.name)):
        if not lacking:
            break
        face = font_manager.get_font(font.fname)
        if found := set(filter(face.get_char_index, lacking)):
            lacking -= found
            families.append(font.name)
    return {"parse_math": False, "usetex": False, "family": list(dict.fromkeys(families))}
