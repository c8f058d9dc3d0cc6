"""Where a store is built out of sight, and how it then appears whole."""

from __future__ import annotations

import os
import re
import shutil
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from pathlib import Path

import xxhash

from streampca.errors import OutputError, UsageError
from streampca.location import Location
from streampca.store import documents
from streampca.store.checkpoints import has_checkpoint
from streampca.store.disk import Syncer, check_room, file_bytes, sync
from streampca.store.read import root_attribute
from streampca.store.workspace import HeldDirectory, workspace_path

Need = tuple[Path, int, str]


class Destination(ABC):
    """`check`, `acquire`, `begin`, write, `publish`; and always `release`."""

    # For the arrays with a value for each row, which workers write and a resumed job adds to.
    staging: Location
    # For the rest of the store, which each run writes anew.
    draft: Location
    # The job's own local folder, for checkpoints and spilled scores.
    scratch: Path

    def __init__(self, output: Location, scratch: str | None, *, overwrite: bool) -> None:
        self.output, self.overwrite = output, overwrite
        self._scratch_option = scratch
        self._held: list[HeldDirectory] = []
        self._syncers: list[Syncer] = []

    def check(self, inputs: Iterable[Location]) -> None:
        """Refuse an output that would destroy something. Changes nothing."""
        ours = _resolved(self.output)
        for location in inputs:
            if location.is_remote != self.output.is_remote:
                continue
            theirs = _resolved(location)
            if ours.startswith(theirs) or theirs.startswith(ours):
                relation = "is" if ours == theirs else "overlaps"
                raise OutputError(
                    f"The output {self.output.name} {relation} the input {location.name}. "
                    "An input is never written to; choose another output."
                )
        if not self._is_vacant() and root_attribute(self.output) is None:
            raise OutputError(
                f"{self.output.name} exists and is not a streampca store, so not even --overwrite "
                "will replace it. Choose another output, or remove it yourself."
            )
        if re.search(r"\.(csv|tsv|parquet|npy|npz|h5|hdf5|h5ad|nc)$", self.output.name, re.I):
            raise UsageError(
                f"The output is a zarr store, whatever {self.output.name} is called. "
                "Name it .zarr; export turns its scores into Parquet or CSV."
            )

    def acquire(self) -> None:
        """Keep other jobs out, and undo what a job that died while publishing left."""
        if all(held.path != self.scratch_root for held in self._held):
            self._held.append(HeldDirectory(self.scratch_root, self.output.name, private=True))

    def begin(self, key: str) -> None:
        """Take up what an earlier run of the job with this key left, or start afresh."""
        folders = [held.begin(key) for held in self._held]
        self._syncers = [Syncer(folder) for folder in folders]
        self.scratch = folders[-1]

    def flush(self) -> None:
        """Make everything written so far durable."""
        for syncer in self._syncers:
            syncer()

    def publish(self, seal: Callable[[], None]) -> None:
        """Put the store at the output. On failure, what was there still is.

        `seal` completes the draft, in which it finds the metadata of the staged arrays too.
        """
        self.check([])
        if not self.will_write:
            raise OutputError(
                f"Another store was put at {self.output.name} while the job ran. "
                "Move it away, or pass --overwrite, and run the job again."
            )
        self._replace(seal)

    def release(self, *, keep_checkpoints: bool) -> bool:
        """Whether a checkpoint was kept."""
        begun = bool(self._syncers)
        keep = begun and keep_checkpoints and has_checkpoint(self.scratch)
        try:
            if begun and not keep:
                for held in reversed(self._held):
                    held.clear()
            self._leave(keep_staged=keep or not begun)
        finally:
            for held in self._held:
                held.release()
            self._held, self._syncers = [], []
        return keep

    @property
    def scratch_root(self) -> Path:
        parent = Path(self._scratch_option or tempfile.gettempdir()).expanduser().absolute()
        # What is in memory is one process's own, whatever it is called.
        owner = os.getpid() if self.output.address.startswith("memory:") else os.getuid()
        digest = xxhash.xxh3_64_hexdigest(os.fsencode(f"{owner} {_resolved(self.output)}"))
        return workspace_path(parent, digest)

    @property
    def will_write(self) -> bool:
        """Otherwise the job is either finished already or refused."""
        return self.overwrite or root_attribute(self.output) is None

    def check_room(self, output_bytes: int, scratch_bytes: int) -> None:
        """What an earlier run left counts as room, since it is either reused or removed."""
        scratch_bytes -= file_bytes(self.scratch_root.glob("job-*/*.spill"))
        scratch = (self.scratch_root, scratch_bytes, "pass --scratch with a folder elsewhere")
        check_room([*self._output_needs(output_bytes), scratch])

    @abstractmethod
    def staged_bytes(self, name: str) -> int:
        """The size of one array of the staged store."""

    @abstractmethod
    def _replace(self, seal: Callable[[], None]) -> None: ...

    @abstractmethod
    def _is_vacant(self) -> bool:
        """Whether the output holds nothing but what a job of ours left unfinished."""

    @abstractmethod
    def _output_needs(self, output_bytes: int) -> list[Need]: ...

    @abstractmethod
    def _leave(self, *, keep_staged: bool) -> None:
        """Give up whatever is held beside the local folders."""


class LocalDestination(Destination):
    """Builds in a hidden folder beside the output, and renames."""

    def __init__(self, output: Location, scratch: str | None, *, overwrite: bool) -> None:
        super().__init__(output, scratch, overwrite=overwrite)
        self._target = Path(os.path.realpath(output.address))
        self._beside = workspace_path(self._target.parent, self._target.name)
        self._previous = self._beside / "previous"

    @property
    def scratch_root(self) -> Path:
        return self._beside if self._scratch_option is None else super().scratch_root

    def check(self, inputs: Iterable[Location]) -> None:
        super().check(inputs)
        for folder in self._target.parents:
            if root_attribute(Location.of(folder)) is not None:
                raise OutputError(
                    f"{self.output.name} lies within the store {folder}, which must not change. "
                    "Choose another output."
                )
        if os.path.ismount(self._target):
            raise OutputError(
                f"{self.output.name} is a mount point, which a store cannot take the place of. "
                f"Write to a folder within it, such as {(self.output / 'out.zarr').name}."
            )

    def acquire(self) -> None:
        self._held.append(HeldDirectory(self._beside, self.output.name))
        self._settle_previous()
        super().acquire()

    def begin(self, key: str) -> None:
        super().begin(key)
        self._staged = self._beside / f"job-{key}" / "store"
        if self._staged.exists() and not has_checkpoint(self.scratch):
            shutil.rmtree(self._staged)
        self._staged.mkdir(exist_ok=True)
        (self._staged / documents.NAME).unlink(missing_ok=True)
        self.staging = self.draft = Location(str(self._staged), self.output.name)

    def staged_bytes(self, name: str) -> int:
        _remove_cut_writes(self._staged / name)
        return file_bytes([self._staged / name])

    def _replace(self, seal: Callable[[], None]) -> None:
        _remove_cut_writes(self._staged)
        seal()
        Syncer(self._staged)()
        try:
            if root_attribute(self.output) is not None:
                self._target.rename(self._previous)
            self._staged.rename(self._target)
            # The job may have made any of these.
            for folder in self._target.parents:
                sync(folder)
        finally:
            self._settle_previous()

    def _is_vacant(self) -> bool:
        target = self._target
        return not target.exists() or (target.is_dir() and not any(target.iterdir()))

    def _output_needs(self, output_bytes: int) -> list[Need]:
        remedy = "write elsewhere, keep fewer components or pass a smaller --scores-dtype"
        written = file_bytes(self._beside.glob("job-*/store"))
        return [(self._target.parent, output_bytes - written, remedy)]

    def _leave(self, *, keep_staged: bool) -> None:
        """The staged store lies in one of those folders."""

    def _settle_previous(self) -> None:
        """The replaced store goes back if nothing took its place, and is removed otherwise."""
        if self._previous.exists():
            if self._is_vacant():
                self._previous.rename(self._target)
            elif root_attribute(self.output) is not None:
                self._held[0].discard(self._previous)


def _remove_cut_writes(folder: Path) -> None:
    """Zarr's temporary files, of writes that a kill cut short."""
    for leftover in list(folder.rglob("*.partial")):
        leftover.unlink(missing_ok=True)


def _resolved(location: Location) -> str:
    """Equal for two spellings of one place."""
    if not location.is_remote:
        return os.path.realpath(location.address).rstrip("/") + "/"
    filesystem, inner = location.filesystem()
    return f"{type(filesystem).__name__}:{inner.strip('/')}/"
