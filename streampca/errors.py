"""The errors that users see. Each message names the place, the cause and the remedy."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType


class StreamPCAError(Exception):
    """A job could not be done. The command line prints the message and exits with 1."""


class DataError(StreamPCAError, ValueError):
    """An input or a store is unreadable, or unfit for what was asked of it."""


class InputChangedError(DataError):
    """An input changed during the job, so nothing that the job has saved can be trusted."""

    @classmethod
    def of(cls, name: str) -> "InputChangedError":
        return cls(
            f"{name} changed while the job was reading it. "
            "Run the job again once nothing is writing to it."
        )


class UsageError(StreamPCAError, ValueError):
    """The options are wrong whatever the data. The command line exits with 2."""


class BudgetError(StreamPCAError):
    """The job needs more memory or disk than it may use."""


class OutputError(StreamPCAError):
    """The output cannot be written, or must not be."""


class ClusterError(StreamPCAError):
    """A dask cluster cannot be reached, or its workers cannot do the job."""


class MissingExtraError(StreamPCAError, ImportError):
    """An optional library is not installed."""


@contextmanager
def as_data_error(message: Callable[[Exception], str]) -> Iterator[None]:
    """For a read through libraries, as each codec and file system has errors of its own."""
    try:
        yield
    except (StreamPCAError, MemoryError):
        raise
    except Exception as error:
        raise DataError(message(error)) from None


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional library, or say which extra provides it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"{purpose} needs {module.partition('.')[0]}, from streampca's '{extra}' extra. "
            f'Run pip install ".[{extra}]" in a clone of streampca.'
        ) from error
