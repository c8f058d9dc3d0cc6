"""Data files and their true variances, each made once; and the page cache's hold on them."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bench import decoders, oracle
from bench.case import Case, Data
from bench.formats import FORMATS


@dataclass(frozen=True)
class Cache:
    root: Path

    def _folder(self, data: Data) -> Path:
        return self.root / f"{data.key}-{data.format}"

    def file(self, data: Data) -> Path:
        folder, format = self._folder(data), FORMATS[data.format]
        name = f"rows{format.suffix}"
        if not folder.exists():
            if data.nbytes * data.density > shutil.disk_usage(self.root).free:
                raise OSError(f"{self.root} lacks room for {data.nbytes / 1e9:.1f} GB")
            print(f"Writing {data}", file=sys.stderr)
            # Renamed when whole, so that an interrupted run leaves nothing to be reused.
            with tempfile.TemporaryDirectory(dir=self.root) as temporary:
                (made := Path(temporary, "made")).mkdir()
                format.write(made / name, data)
                made.rename(folder)
            # Writing back would otherwise slow the first trial, and dirty pages cannot be evicted.
            os.sync()
        return folder / name

    def remove(self, data: Data) -> None:
        shutil.rmtree(self._folder(data), ignore_errors=True)

    def truth(self, sets: Sequence[Data], case: Case) -> np.ndarray:
        options = {name: case.options[name] for name in oracle.OPTIONS if name in case.options}
        words = [data.key for data in sets] + [f"{n}={v}" for n, v in options.items()]
        path = self.root / f"{'_'.join(words)}_k={case.k}.npy"
        if not path.exists():
            np.save(path, oracle.variances(sets, case.k, options, self.root))
        return np.load(path)


def set_page_cache(path: Path, cold: bool) -> None:
    if not cold:
        decoders.read(path)
        return
    for file in decoders.files_of(path):
        with file.open("rb") as stream:
            os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
