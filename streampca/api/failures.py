"""Turns what the system raises during a job into a message with a remedy."""

from __future__ import annotations

import errno

from streampca.errors import BudgetError, OutputError, StreamPCAError
from streampca.location import Location


def explained(error: Exception, output: Location | None) -> StreamPCAError | None:
    if isinstance(error, MemoryError):
        return BudgetError("The machine ran out of memory. Pass a smaller --memory.")
    if isinstance(error, StreamPCAError) or output is None:
        return None
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return BudgetError(
            f"The disk filled up while writing {output.name}. Free some space and run the "
            "job again, or write elsewhere; --scratch moves the temporary files."
        )
    if isinstance(error, OSError) or output.is_remote:
        return OutputError(
            f"Cannot write {output.name}: {output.explain(error)}. "
            "Check the place and your rights to it, or choose another output."
        )
    return None
