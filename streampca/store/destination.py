"""Where a store is built out of sight, and how it then appears whole."""

from __future__ import annotations

import os
import shutil
import tempfile
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterable
from pathlib import Path

import xxhash

from streampca.errors import OutputError
from streampca.location import Location
from streampca.store.read import root_attribute
from streampca.store.workspace import HeldDirectory, Syncer, check_room, sync, tree_bytes


class Destination(ABC):
    """`check`, `acquire`, `begin`, write into `staging`, `publish`; and always `release`."""

    staging: Location
    # The job's own local folder, for checkpoints and spilled scores.
    scratch: Path

    def __init__(self, output: Location, scratch: str | None, *, overwrite: bool) -> None:
        self.output, self.overwrite = output, overwrite
        self._scratch_option = scratch
        self._held: list[HeldDirectory] = []
        self._folders: list[Path] = []
        self._sync = Syncer()

    def check(self, inputs: Iterable[Location]) -> None:
        """Refuse an output that would destroy something. Changes nothing."""
        ours = _resolved(self.output)
        for location in inputs:
            theirs = _resolved(location)
            if ours.startswith(theirs) or theirs.startswith(ours):
                relation = "is" if ours == theirs else "overlaps"
                raise OutputError(
                    f"The output {self.output.name} {relation} the input {location.name}. "
                    "An input is never written to; choose another output."
                )
        if root_attribute(self.output) is None and not self._is_vacant():
            raise OutputError(
                f"{self.output.name} exists and is not a streampca store, so not even --overwrite "
                "will replace it. Choose another output, or remove it yourself."
            )

    def acquire(self) -> None:
        """Keep other jobs out, and undo what a job that died while publishing left."""
        self._hold(self.scratch_root)

    def begin(self, key: str) -> None:
        """Take up what an earlier run of the job with this key left, or start afresh."""
        self._folders = [held.begin(key) for held in self._held]
        self.scratch = self._folders[-1]

    def flush(self) -> None:
        """Make everything written so far durable."""
        self._sync(*self._folders)

    def release(self, *, keep_checkpoints: bool) -> bool:
        """Whether a checkpoint was kept."""
        keep = keep_checkpoints and bool(self._folders) and any(self.scratch.glob("*.checkpoint"))
        if not keep:
            self._discard()
        for held in self._held:
            held.release()
        self._held, self._folders = [], []
        return keep

    @property
    def scratch_root(self) -> Path:
        parent = self._scratch_option or Path(tempfile.gettempdir(), f"streampca-{os.getuid()}")
        digest = xxhash.xxh3_64_hexdigest(os.fsencode(_resolved(self.output)))
        return Path(parent).expanduser().absolute() / f".streampca-{digest}"

    @property
    def will_write(self) -> bool:
        """Otherwise the job is either finished already or refused."""
        return self.overwrite or root_attribute(self.output) is None

    def check_room(self, output_bytes: int, scratch_bytes: int) -> None:
        check_room([(self.scratch_root, scratch_bytes, "pass --scratch with a folder elsewhere")])

    @abstractmethod
    def staged_bytes(self, name: str = "") -> int:
        """The size of one array or group of the staged store, or of all of it."""

    @abstractmethod
    def publish(self) -> None:
        """Put the staged store at the output. On failure, what was there still is."""

    @abstractmethod
    def _is_vacant(self) -> bool:
        """Whether the output, which is no store, holds nothing of anyone else's."""

    def _hold(self, directory: Path) -> None:
        if all(held.path != directory for held in self._held):
            self._held.append(HeldDirectory(directory, self.output.name))

    def _discard(self) -> None:
        for folder in reversed(self._folders):
            shutil.rmtree(folder, ignore_errors=True)


class LocalDestination(Destination):
    """Builds in a hidden folder beside the output, and renames."""

    def __init__(self, output: Location, scratch: str | None, *, overwrite: bool) -> None:
        super().__init__(output, scratch, overwrite=overwrite)
        self._target = Path(output.address).resolve()
        self._beside = self._target.parent / f".{self._target.name}.streampca"
        self._previous = self._beside / "previous"

    @property
    def scratch_root(self) -> Path:
        return self._beside if self._scratch_option is None else super().scratch_root

    def acquire(self) -> None:
        self._hold(self._beside)
        self._settle_previous()
        super().acquire()

    def begin(self, key: str) -> None:
        super().begin(key)
        self._staged = self._folders[0] / "store"
        self._staged.mkdir(exist_ok=True)
        self.staging = Location(str(self._staged), self.output.name)

    def check_room(self, output_bytes: int, scratch_bytes: int) -> None:
        remedy = "write elsewhere, keep fewer components or pass a smaller --scores-dtype"
        # What an earlier run left is either reused or removed.
        written = sum(tree_bytes(folder / "store") for folder in self._beside.glob("job-*"))
        check_room(
            [
                (self._target.parent, output_bytes - written, remedy),
                (self.scratch_root, scratch_bytes, "pass --scratch with a folder elsewhere"),
            ]
        )

    def staged_bytes(self, name: str = "") -> int:
        return tree_bytes(self._staged / name)

    def publish(self) -> None:
        # Zarr's temporary files, of writes that a kill cut short.
        for leftover in list(self._staged.rglob("*.partial")):
            leftover.unlink(missing_ok=True)
        self._sync(self._staged)
        self.check([])
        try:
            if root_attribute(self.output) is not None:
                self._target.rename(self._previous)
            self._staged.rename(self._target)
            sync(self._target.parent)
        finally:
            self._settle_previous()

    def _is_vacant(self) -> bool:
        target = self._target
        return not target.exists() or (target.is_dir() and not any(target.iterdir()))

    def _settle_previous(self) -> None:
        """The replaced store goes back if nothing took its place, and is removed otherwise."""
        if self._previous.exists():
            if self._is_vacant():
                self._previous.rename(self._target)
            elif root_attribute(self.output) is not None:
                # Renamed first, so that half of a store is never put back.
                shutil.rmtree(self._previous.rename(self._beside / f"job-{uuid.uuid4().hex}"))


def _resolved(location: Location) -> str:
    address = location.name if location.is_remote else os.path.realpath(location.address)
    return address.rstrip("/") + "/"
