"""The commands."""

from __future__ import annotations

import atexit
import gc
from typing import Any

import click

import streampca
from streampca.cli.command import command
from streampca.errors import UsageError
from streampca.options import gather

_inputs = click.argument("source", nargs=-1, metavar="INPUT...")
_inputs_from = click.option("--inputs-from", metavar="FILE", help="A list of inputs, one a line.")
_output = click.option("-o", "--output", metavar="OUT", help="Where to write: a path or a URL.")


@click.group(
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="\b\nExamples:\n  streampca demo\n  streampca fit features.h5 -o out.zarr -k 64 "
    "--memory 512MB\n\n"
    "Exit status: 0 done, 1 bad data or a failed run, 2 bad usage, 3 drift alarm.",
)
@click.version_option(package_name="streampca")
def main() -> None:
    """PCA for data larger than memory."""
    # Python's last collections would take a tenth of a small job's time.
    atexit.register(gc.freeze)


def _with_output(name: str, given: dict[str, Any]) -> dict[str, Any]:
    """In Python a result may stay in memory; here it would be lost."""
    options, places = gather(name, {"config": given.get("config")})
    if not (given.get("output") or places.get("output") or (options | given).get("dry_run")):
        raise UsageError(f"{name} needs an output. Pass -o OUT.zarr.")
    return given


@command(
    main,
    "fit features.h5 -o out.zarr -k 64 --memory 512MB",
    "fit 'nights/*.parquet' -o out.zarr -k 0.99 --scale --id-column user",
    "fit features.h5 -k 64 --memory 512MB --dry-run",
)
@_inputs
@_output
@_inputs_from
def fit(**given: Any) -> Any:
    """Find the components in one read, and the scores in a second.

    An INPUT is a file, a directory, a glob, a URL, or - for standard input. Several are stacked by
    rows.
    """
    return streampca.fit(**_with_output("fit", given))


@command(
    main,
    "transform model.zarr new.h5 -o scores.zarr",
    "transform model.zarr tonight.parquet -o tonight.zarr --scores-dtype int8 --max-drift 0.05",
    "transform new-model.zarr old-scores.zarr -o moved.zarr",
)
@click.argument("model")
@_inputs
@_output
@_inputs_from
def transform(**given: Any) -> Any:
    """Score new rows under a frozen model.

    An INPUT that is a store of scores is moved to MODEL.
    """
    return streampca.transform(**given)


@command(main, "reconstruct out.zarr -o rebuilt.zarr", "reconstruct out.zarr -o rough.zarr -k 10")
@click.argument("store")
@_output
def reconstruct(**given: Any) -> Any:
    """Rebuild rows from their scores, in the input's units."""
    return streampca.reconstruct(**given)


@command(main, "update model.zarr tonight.parquet -o candidate.zarr")
@click.argument("model")
@_inputs
@_output
@_inputs_from
def update(**given: Any) -> Any:
    """Add new rows to a model, without the old rows.

    The result keeps MODEL's settings and signs. An input that MODEL has already counted is scored,
    but not counted again.
    """
    return streampca.update(**_with_output("update", given))


@command(main, "merge shard-*.zarr -o model.zarr", "merge model.zarr -o wider.zarr -k 128")
@click.argument("models", nargs=-1, required=True, metavar="MODEL...")
@_output
def merge(**given: Any) -> Any:
    """Make one model from models of different rows."""
    return streampca.merge(**_with_output("merge", given))


@command(main, "compare model.zarr candidate.zarr --max-drift 0.05")
@click.argument("old")
@click.argument("new")
def compare(**given: Any) -> Any:
    """Measure the drift between two models."""
    return streampca.compare(**given)


@command(main, "export out.zarr -o scores.parquet", "export out.zarr -o scores.csv.gz")
@click.argument("store")
@_output
def export(**given: Any) -> Any:
    """Write ids and scores as a Parquet or CSV table."""
    return streampca.export(**given)


@command(main, "report out.zarr -o report.html")
@click.argument("store")
@_output
def report(**given: Any) -> Any:
    """Write plots and provenance as one HTML file, which works offline."""
    return streampca.report(**given)


@command(main, "info out.zarr", "info features.h5 --json")
@click.argument("path")
def info(**given: Any) -> Any:
    """Describe a store, or an input and what fit would take from it."""
    return streampca.info(**given)


@command(main, "demo", "demo -o /tmp/demo.zarr")
@_output
def demo(**given: Any) -> Any:
    """Run the main job on data that it makes, into demo.zarr."""
    return streampca.demo(**given)
