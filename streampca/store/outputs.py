"""The destination for an output's kind of place."""

from __future__ import annotations

from streampca.location import Location
from streampca.store.destination import Destination, LocalDestination
from streampca.store.remote import RemoteDestination


def open_destination(output: Location, scratch: str | None, overwrite: bool) -> Destination:
    kind = RemoteDestination if output.is_remote else LocalDestination
    return kind(output, scratch, overwrite=overwrite)
