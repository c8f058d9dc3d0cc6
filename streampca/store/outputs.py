"""The destination for an output's kind of place."""

from __future__ import annotations

from streampca.location import Location
from streampca.store.destination import Destination, LocalDestination


def open_destination(output: Location, scratch: str | None, overwrite: bool) -> Destination:
    return LocalDestination(output, scratch, overwrite=overwrite)
