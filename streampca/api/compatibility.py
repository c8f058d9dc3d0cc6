"""Whether two models describe the same kind of rows."""

from __future__ import annotations

from collections.abc import Iterable

from streampca.errors import DataError
from streampca.model.model import Model
from streampca.options import flag_name
from streampca.summaries.base import Array
from streampca.summaries.combine import PcaSummary


def check_same_settings(
    ours: Model, theirs: Model, our_name: str, their_name: str, names: Iterable[str]
) -> None:
    for name in names:
        mine, other = getattr(ours.settings, name), getattr(theirs.settings, name)
        if mine != other:
            raise DataError(
                f"{their_name} and {our_name} differ in {flag_name(name)}: {other} against {mine}. "
                "Give models that were fitted with the same setting."
            )


def check_same_steps(ours: Model, theirs: Model, our_name: str, their_name: str) -> None:
    check_same_settings(ours, theirs, our_name, their_name, ("normalize_total", "log1p"))


def joint_absence(
    earlier: tuple[PcaSummary, Array],
    later: tuple[PcaSummary, Array],
    names: tuple[str, str],
    model: Model,
) -> Array:
    """The features absent from two summaries together. Each comes with its own absent ones."""
    if not later[0].n_rows:
        return earlier[1]
    for (summary, absent), (_, other), (lacking, having) in (
        (earlier, later, names),
        (later, earlier, names[::-1]),
    ):
        # Only under --missing mean does a summary know that it observed nothing there.
        if (clash := absent & ~other & (summary.moments.observed > 0)).any():
            raise DataError(
                f"{model.features.label(int(clash.argmax()))} is missing in every row of "
                f"{lacking}, but not of {having}. Give data with one mask, or fit all of it with "
                "--missing mean."
            )
    return earlier[1] & later[1]
