"""An output on an object store, which has no rename.

The store is built under a hidden prefix within the output, and copied into place by the server.
The root document is the first to go and the last to come, so whatever has one is whole.
"""

from __future__ import annotations

import json
import re
import shutil
from collections.abc import Callable, Collection
from contextlib import suppress

from streampca.errors import OutputError, StreamPCAError
from streampca.location import Location
from streampca.store import documents
from streampca.store.arrays import is_chunk
from streampca.store.checkpoints import has_checkpoint
from streampca.store.destination import Destination, Need
from streampca.store.lease import Lease
from streampca.store.objects import Objects
from streampca.store.read import root_attribute

_ROOT = documents.NAME
_WORK = ".streampca/"
_LEASE = f"{_WORK}lease/"
_JOBS = f"{_WORK}jobs/"
# A copy of the store that is being replaced.
_PREVIOUS = f"{_WORK}previous/"
# There while the output is being changed. It names what the old and the new store hold.
_JOURNAL = f"{_WORK}publishing.json"


class RemoteDestination(Destination):
    def __init__(self, output: Location, scratch: str | None, *, overwrite: bool) -> None:
        super().__init__(output, scratch, overwrite=overwrite)
        if output.is_web or re.search(r"::|[*?\[]", output.address):
            raise OutputError(
                f"Cannot write {output.name}. Give a path, or the plain URL of an object store "
                "such as s3://bucket/out.zarr, with no pattern, query or chain in it."
            )
        self._objects = Objects(output)
        self._lease: Lease
        self._own_jobs: str | None = None

    def acquire(self) -> None:
        super().acquire()
        token = self._held[0].token()
        self._lease = Lease(self._objects, _LEASE, token)
        # Jobs with different scratch folders never share a staged store, even if both are alive.
        self._own_jobs = f"{_JOBS}{token}/"
        self._lease.acquire()
        # First, so that a stalled job that wakes has nothing left to copy.
        self._remove_all(_JOBS, but=self._own_jobs)
        self._settle_previous()

    def begin(self, key: str) -> None:
        super().begin(key)
        self._rows, self._model = (f"{self._own_jobs}{key}/{part}/" for part in ("rows", "model"))
        self._remove_all(_JOBS, but=self._rows if has_checkpoint(self.scratch) else None)
        self.staging = Location((self.output / self._rows[:-1]).address, self.output.name)
        # Written here, and then uploaded many files at once.
        self._draft = self.scratch / "draft"
        shutil.rmtree(self._draft, ignore_errors=True)
        self.draft = Location(str(self._draft), self.output.name)

    def flush(self) -> None:
        self._lease.guard()
        super().flush()

    def staged_bytes(self, name: str) -> int:
        return sum(self._objects.sizes(f"{self._rows}{name}/").values())

    def _replace(self, seal: Callable[[], None]) -> None:
        self._lease.confirm()
        old, new = self._published(), self._assemble(seal)
        # If the lease still holds, no other job can have thinned what was just listed.
        self._lease.confirm()
        names = sorted({key.partition("/")[0] for key in (*old, *new)})
        try:
            self._objects.copy({_PREVIOUS + key: key for key in old}, self._lease.guard)
            self._lease.confirm()
            self._objects.write(_JOURNAL, json.dumps(names).encode())
            self._install(new, old)
        except BaseException as failure:
            try:
                self._settle_previous()
            except StreamPCAError:
                if old and isinstance(failure, OutputError):
                    raise OutputError(
                        f"{failure} The next job with this output puts the old store back."
                    ) from None
            raise
        # The store is in place, and the next job removes whatever stays behind here.
        with suppress(OutputError):
            self._forget_previous()

    def _assemble(self, seal: Callable[[], None]) -> dict[str, str]:
        """Where on the server each key of the new store waits."""
        chunks, arrays, _ = _in_order(self._objects.sizes(self._rows))
        for key in arrays:
            (self._draft / key).parent.mkdir(parents=True, exist_ok=True)
            (self._draft / key).write_bytes(self._objects.read(self._rows + key) or b"")
        seal()
        drafted = self._objects.upload(self._draft, self._model)
        rows = {key: self._rows + key for key in chunks if is_chunk(key)}
        return rows | {key: self._model + key for key in drafted}

    def _install(self, sources: dict[str, str], old: list[str]) -> None:
        """An array's metadata is there only while all its chunks are, and the root's likewise."""
        self._lease.confirm()
        for keys in reversed(_in_order(old)):
            self._objects.remove(keys, self._lease.guard)
        for keys in _in_order(sources):
            self._objects.copy({key: sources[key] for key in keys}, self._lease.guard)

    def _settle_previous(self) -> None:
        """What was there before goes back, unless a whole store is in place."""
        journal = self._objects.read(_JOURNAL)
        if journal is not None and root_attribute(self.output) is None:
            names = set(json.loads(journal))
            unfinished = [key for key in self._published() if key.partition("/")[0] in names]
            previous = {key: _PREVIOUS + key for key in self._objects.sizes(_PREVIOUS)}
            self._install(previous, unfinished)
        self._forget_previous()

    def _forget_previous(self) -> None:
        self._objects.remove([_JOURNAL], self._lease.guard)
        self._remove_all(_PREVIOUS)

    def _is_vacant(self) -> bool:
        names = self._objects.children() - {_WORK[:-1]}
        return not names or names <= set(json.loads(self._objects.read(_JOURNAL) or "[]"))

    def _output_needs(self, output_bytes: int) -> list[Need]:
        return []

    def _leave(self, *, keep_staged: bool) -> None:
        if self._own_jobs is None:
            return
        # If the server is out of reach, the lease lapses and the next job clears up.
        with suppress(OutputError):
            try:
                if not (keep_staged and self._lease.is_held()):
                    keys = self._objects.sizes(self._own_jobs)
                    self._objects.remove(self._own_jobs + key for key in keys)
            finally:
                self._lease.release()

    def _published(self) -> list[str]:
        return [key for key in self._objects.sizes("") if not key.startswith(_WORK)]

    def _remove_all(self, folder: str, but: str | None = None) -> None:
        keys = [folder + key for key in self._objects.sizes(folder)]
        doomed = [key for key in keys if but is None or not key.startswith(but)]
        for batch in reversed(_in_order(doomed)):
            self._objects.remove(batch, self._lease.guard)


def _in_order(keys: Collection[str]) -> list[list[str]]:
    """Chunks, then the metadata of arrays and groups, then the root's."""
    return [
        [key for key in keys if not f"/{key}".endswith(f"/{_ROOT}")],
        [key for key in keys if key.endswith(f"/{_ROOT}")],
        [key for key in keys if key == _ROOT],
    ]
