"""One contender's process. It reads its orders from standard input, and writes a result file."""

from __future__ import annotations

import json
import sys
from dataclasses import asdict
from pathlib import Path

from bench.case import Case
from bench.contenders import contender
from bench.formats import FORMATS
from bench.trial import Result, Trial


def main() -> None:
    orders = json.load(sys.stdin)
    case, name, result = Case.from_dict(orders["case"]), orders["contender"], Result()
    loader = name.partition("+")[2] or FORMATS[case.data.format].loaders[0]
    path, model, folder = (Path(orders[place]) for place in ("path", "model", "folder"))
    trial = Trial(case, path, model, folder / "out.zarr", loader, orders["launched"], result)
    try:
        variances = contender(name).run(trial)
        result.variances = None if variances is None else list(map(float, variances[: case.k]))
    except ModuleNotFoundError as error:
        result = Result(failure=f"not installed: {error.name}")
    except Exception as error:
        result = Result(failure=f"failed: {type(error).__name__}: {error}")
    (folder / "result.json").write_text(json.dumps(asdict(result)))


if __name__ == "__main__":
    main()
