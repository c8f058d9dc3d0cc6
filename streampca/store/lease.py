"""One job at a time for an output on an object store, whichever machines the jobs run on.

A job writes a claim and then lists the claims. Of two jobs that do so, at least one sees the
other and withdraws. That needs consistent listings, but no conditional writes and no shared clock.
A claim is written once, so a job whose claim is still there has never lost it.
"""

from __future__ import annotations

import random
import threading
import time
from contextlib import suppress

from streampca.errors import OutputError
from streampca.store.objects import Objects
from streampca.store.workspace import another_job

_SECONDS_BETWEEN_BEATS = 3.0
_SILENT_BEATS_OF_THE_DEAD = 5


class Lease:
    """Only one live job can have `token`, so a claim under it is a dead job's, and is taken up."""

    def __init__(self, objects: Objects, folder: str, token: str) -> None:
        self._objects, self._folder, self._token = objects, folder, token
        self._claim, self._beat = (f"{folder}{token}.{kind}" for kind in ("claim", "beat"))
        self._stopping = threading.Event()
        self._heart = threading.Thread(target=self._keep_beating, daemon=True)
        self._confirmed_at = 0.0

    def acquire(self) -> None:
        while True:
            if rivals := self._rivals():
                self._objects.remove([self._claim])
                self._outwait(rivals)
                continue
            self._objects.write(self._claim, b"streampca")
            if not any(key.endswith(".claim") for key in self._rivals()):
                break
            self._objects.remove([self._claim])
            time.sleep(random.uniform(0, _SECONDS_BETWEEN_BEATS))
        self._heart.start()
        self.confirm()

    def is_held(self) -> bool:
        return self._objects.read(self._claim) is not None

    def confirm(self) -> None:
        asked_at = time.time()
        if not self.is_held():
            raise OutputError(
                f"Another job took over {self._objects.root.name} while this one was stalled, or "
                "the output was removed. Run the job again once nothing else is writing there."
            )
        self._confirmed_at = asked_at

    def guard(self) -> None:
        """Cheap enough to call before each request. The wall clock also counts a suspension."""
        if abs(time.time() - self._confirmed_at) > _SECONDS_BETWEEN_BEATS:
            self.confirm()

    def release(self) -> None:
        self._stopping.set()
        if self._heart.is_alive():
            self._heart.join()
        self._objects.remove([self._beat, self._claim])

    def _rivals(self) -> list[str]:
        names = self._objects.sizes(self._folder)
        return sorted(self._folder + name for name in names if not name.startswith(self._token))

    def _outwait(self, rivals: list[str]) -> None:
        """Returns once they have withdrawn, or have been silent so long that they are removed."""
        beats = [key.replace(".claim", ".beat") for key in rivals]
        first = [self._objects.read(key) for key in beats]
        for _ in range(4 * _SILENT_BEATS_OF_THE_DEAD):
            time.sleep(_SECONDS_BETWEEN_BEATS / 4)
            now = self._rivals()
            if not set(rivals) <= set(now):
                return
            if [self._objects.read(key) for key in beats] != first:
                raise another_job(self._objects.root.name)
        self._objects.remove(rivals)
        # A job that woke just now trusts its last confirmation for one beat more.
        time.sleep(1.5 * _SECONDS_BETWEEN_BEATS)

    def _keep_beating(self) -> None:
        while not self._stopping.wait(_SECONDS_BETWEEN_BEATS):
            # The job itself reports a lasting failure, and a lease that was lost.
            with suppress(OutputError):
                self.confirm()
                self._objects.write(self._beat, str(time.time()).encode())
