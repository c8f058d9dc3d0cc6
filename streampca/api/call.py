"""What a user asked for, with the config file's part filled in."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from streampca.errors import UsageError
from streampca.location import Location
from streampca.options import Options, gather
from streampca.progress import Monitor

Output = str | os.PathLike[str] | None


@dataclass(frozen=True)
class Call:
    """`given` holds only the options that were named, so that a model's own can show through."""

    command: str
    source: Any
    output: Location | None
    given: dict[str, Any]
    monitor: Monitor

    @classmethod
    def of(cls, command: str, source: Any, output: Output, options: dict[str, Any]) -> Call:
        options = dict(options)
        progress, listing = options.pop("progress", False), options.pop("inputs_from", None)
        given, places = gather(command, options)
        if source is None and listing is None:
            source, listing = places.get("inputs"), places.get("inputs_from")
        if listing is not None:
            source = [*([] if source is None else [source]), *_listed_inputs(listing)]
        output = places.get("output") if output is None else output
        if output is not None and not (isinstance(output, str | os.PathLike) and os.fspath(output)):
            raise UsageError(f"The output must be a path or a URL, not {output!r}.")
        monitor = progress if isinstance(progress, Monitor) else Monitor(progress=bool(progress))
        if given.get("quiet"):
            monitor = Monitor(progress=False, notes=False, owns_process=monitor.owns_process)
        return cls(command, source, None if output is None else Location.of(output), given, monitor)

    def options(self, inherited: Options | None = None) -> Options:
        return (inherited or Options()).updated(self.given)

    def require_output(self) -> None:
        if self.output is None and not self.given.get("dry_run"):
            raise UsageError(f"{self.command} needs an output. Pass -o, or output= in Python.")


def _listed_inputs(listing: str | os.PathLike[str]) -> list[str]:
    try:
        lines = Path(listing).read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", "it is not UTF-8 text")
        raise UsageError(f"Cannot read the list of inputs {listing}: {reason}.") from None
    if not (names := [line.strip() for line in lines if line.strip()]):
        raise UsageError(f"{listing} lists no inputs. Give one path, glob or URL a line.")
    return names
