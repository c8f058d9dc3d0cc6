"""Each option's one name and definition, for the command line, TOML and Python."""

from __future__ import annotations

import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import Field, dataclass, field, fields, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from streampca import parsing as parse
from streampca.errors import UsageError

_FAMILIAR = {"k": "n_components", "sample_weight": "weights", "n_jobs": "workers"}
SCORE_DTYPES = ("float64", "float32", "float16", "int16", "int8")


def _option(default: Any, group: str, parser: parse.Parser, metavar: str, help: str) -> Any:
    facts = {"group": group, "parser": parser, "metavar": metavar, "help": help}
    return field(default=default, metadata=facts)


def _flag(default: bool | None, group: str, help: str) -> Any:
    return _option(default, group, parse.flag, "", help)


# fmt: off
@dataclass(frozen=True, eq=False)
class Options:
    """A job's options. The group of each decides which commands take it."""

    n_components: int | float | str = _option(
        0.95, "cut", parse.component_count, "K",
        "Components to keep: a count, a variance fraction, all or mle. A fit's default is 0.95.")
    max_rmse: float | None = _option(
        None, "cut", parse.positive(), "ERROR",
        "Keep the fewest components that rebuild the data to this root-mean-square error.")

    dataset: str | None = _option(
        None, "read", parse.text, "NAME", "The array inside HDF5, zarr, NetCDF or AnnData.")
    columns: tuple[str, ...] | None = _option(
        None, "read", parse.names, "A,B", "The columns to use: names, or positions from 0.")
    exclude: tuple[str, ...] = _option((), "read", parse.names, "A,B", "Columns to leave out.")
    id_column: str | None = _option(
        None, "read", parse.text, "NAME", "The column that identifies each row.")
    sample_axis: int = _option(
        0, "read", parse.whole(), "N", "The axis of the rows; the others become features.")
    delimiter: str | None = _option(
        None, "read", parse.text, "CHAR", "The separator of a text table, if it is not clear.")
    decimal: str | None = _option(
        None, "read", parse.choice(".", ","), "CHAR", "The decimal mark of a text table.")
    header: bool | None = _flag(None, "read", "Whether a text table's first row names columns.")
    skip_rows: int | None = _option(
        None, "read", parse.whole(0), "N", "Lines to skip at the top of a text table.")
    na_values: tuple[str, ...] = _option(
        (), "read", parse.names, "A,B", "More spellings of a missing value in a text table.")
    missing: str = _option(
        "error", "read", parse.choice("error", "drop", "mean"), "error|drop|mean",
        "On a missing value: stop (the default), drop its row, or use its column's mean.")

    feature_mask: Any = _option(
        None, "features", parse.text_or_array, "NAME",
        "Use the features marked in this boolean array of the input, or .npy file.")
    normalize_total: float | None = _option(
        None, "features", parse.positive(), "N", "First scale each row to this sum.")
    log1p: bool = _flag(False, "features", "Then take log(1 + x).")
    feature_weights: Any = _option(
        None, "features", parse.text_or_array, "NAME",
        "Multiply features by this array of the input or .npy file; coslat for √cos(latitude).")

    weights: Any = _option(
        None, "learn", parse.text_or_array, "NAME",
        "Frequency weights for the rows: a column or an array of the input.")
    half_life: float | None = _option(
        None, "learn", parse.positive(), "ROWS", "Halve a row's weight every so many later rows.")
    max_passes: int = _option(
        20, "learn", parse.whole(2), "N", "Most reads for a truncated svd fit; by default 20.")
    method: str = _option(
        "auto", "learn", parse.choice("auto", "covariance", "svd"), "auto|covariance|svd",
        "auto is exact wherever that fits the memory at a sensible cost.")

    scale: bool = _flag(False, "model", "Scale each feature to unit variance.")
    center: bool = _flag(True, "model", "Subtract the mean; without it, a truncated SVD.")
    whiten: bool = _flag(False, "model", "Give the scores unit variance.")
    tolerance: float = _option(
        1e-2, "model", parse.positive(1), "SHARE",
        "Largest relative error of a truncated svd fit's variances; by default 0.01.")
    one_pass: bool = _flag(
        False, "model", "Accept a truncated svd summary as it is, with its error bounds.")

    scores: bool = _flag(True, "learn", "Store the scores, which takes a second read.")
    scores_dtype: str | None = _option(
        None, "scores", parse.choice(*SCORE_DTYPES), "DTYPE",
        "float64, float32, float16, int16 or int8; by default float32, unless the input is "
        "float64.")
    diagnostics: bool = _flag(
        False, "scores", "Also store each row's reconstruction error, T² and log-likelihood.")
    max_drift: float | None = _option(
        None, "drift", parse.positive(1), "SHARE",
        "Raise the alarm if the share of variance that the model captures falls by more.")

    memory: int | None = _option(
        None, "run", parse.size, "SIZE",
        "Cap on peak resident memory, such as 512MB; by default half of what is available.")
    workers: int | None = _option(
        None, "run", parse.whole(1), "N", "Cores to use; by default all that are usable.")
    scheduler: Any = _option(
        None, "run", parse.text_or_client, "ADDRESS",
        "Run on dask: local, a scheduler's address or a scheduler file; by default threads.")
    device: Any = _option(
        "cpu", "run", parse.device, "cpu|cuda", "Where to multiply: cpu, or cuda for a GPU.")
    scratch: str | None = _option(
        None, "run", parse.text, "DIR",
        "Where to keep checkpoints and unfinished scores; by default beside the output.")
    overwrite: bool = _flag(False, "write", "Replace an existing result.")
    dry_run: bool = _flag(False, "run", "Give the plan, and do nothing.")
    quiet: bool = _flag(False, "any", "Print no progress and no notes.")
    # fmt: on

    def updated(self, given: Mapping[str, Any]) -> Options:
        """These options under those given. Either way of choosing k displaces the other."""
        displaced: dict[str, Any] = {"max_rmse": None} if "n_components" in given else {}
        return replace(self, **{**displaced, **given})


DEFINITIONS: dict[str, Field[Any]] = {option.name: option for option in fields(Options)}
_JOB = ("cut", "run", "write", "any")
COMMAND_GROUPS = {
    "fit": ("read", "features", "learn", "model", "scores", *_JOB),
    "transform": ("read", "scores", "drift", *_JOB),
    "reconstruct": _JOB,
    "update": ("read", "learn", "model", "scores", "drift", *_JOB),
    "merge": ("model", *_JOB),
    "compare": ("drift", "any"),
    "export": ("write", "any"),
    "report": ("write", "any"),
    "info": ("read", "any"),
    "demo": ("write", "any"),
}
# What a TOML file may hold beside options.
_PLACES = ("inputs", "inputs_from", "output")


def in_groups(*groups: str) -> list[str]:
    return [name for name, option in DEFINITIONS.items() if option.metadata["group"] in groups]


def flag_name(name: str) -> str:
    return "--" + name.replace("_", "-")


def parse_options(command: str, given: Mapping[str, Any], origin: str = "") -> dict[str, Any]:
    """Checked values of the options given; None counts as not given."""
    known = in_groups(*COMMAND_GROUPS[command])
    parsed = {}
    for name, value in given.items():
        if name not in known:
            raise UsageError(origin + _unknown(name, command, known))
        if value is None:
            continue
        try:
            parsed[name] = DEFINITIONS[name].metadata["parser"](value)
        except ValueError as expected:
            shown = name if origin else flag_name(name)
            raise UsageError(f"{origin}{shown} must be {expected}, not {value!r}.") from None
    if "n_components" in parsed and "max_rmse" in parsed:
        raise UsageError(f"{origin}-k and --max-rmse both choose the components. Give only one.")
    return parsed


def gather(command: str, given: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The options given, over those of the file named by `config`; and that file's places."""
    direct = dict(given)
    config = direct.pop("config", None)
    options = parse_options(command, direct)
    if config is None:
        return options, {}
    table = _read_toml(Path(config))
    places = {name: table.pop(name) for name in _PLACES if name in table}
    for name, value in places.items():
        items = value if name == "inputs" and isinstance(value, list) else [value]
        if not all(isinstance(item, str) for item in items):
            raise UsageError(f"{config}: {name} must be a path in quotes, not {value!r}.")
    from_file = parse_options(command, table, f"{config}: ")
    if "n_components" in options or "max_rmse" in options:
        from_file = {name: from_file[name] for name in from_file.keys() - in_groups("cut")}
    return from_file | options, places


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UsageError(f"Cannot read the config file {path}: {error.strerror}.") from None
    except ValueError as error:
        raise UsageError(f"{path} is not valid TOML in UTF-8: {error}.") from None
    return {key.replace("-", "_"): value for key, value in table.items()}


def _unknown(name: str, command: str, known: Iterable[str]) -> str:
    if name in DEFINITIONS:
        return f"{name} is not an option of {command}. Remove it."
    if name.startswith("no_") and name[3:] in known:
        return f"There is no option {name!r}. Set {name[3:]} to false."
    close = get_close_matches(_FAMILIAR.get(name, name.lower()), [*known, *_PLACES])
    remedy = f"Did you mean {close[0]!r}?" if close else f"See streampca {command} --help."
    return f"There is no option {name!r}. {remedy}"
