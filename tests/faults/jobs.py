"""Small jobs that between them pass through every stage, and the means to compare their stores."""

import json

import fsspec
import numpy as np

from tests.faults.processes import run
from tests.oracle import planted


def make_jobs(folder, rows=5400):
    """Writes the inputs, and returns each job's command without its output."""
    rng = np.random.default_rng(0)
    tall, more, wide, table = (folder / n for n in ("tall.npy", "more.npy", "wide.npy", "ids.csv"))
    np.save(tall, planted(rng, rows, 24, 0.7 ** np.arange(24), np.float32) + 5)
    np.save(more, planted(rng, rows, 24, 0.6 ** np.arange(24), np.float32) + 5)
    np.save(wide, planted(rng, rows // 10, 300, 0.6 ** np.arange(200) + 1e-4, np.float32))
    values = planted(rng, 2 * rows, 6, 0.5 ** np.arange(6))
    lines = (f"é{i}," + ",".join(f"{v:.5f}" for v in row) for i, row in enumerate(values))
    table.write_text("\n".join(["name,a,b,c,d,e,f", *lines, ""]), encoding="utf-8")
    model, named = folder / "model.zarr", folder / "named.zarr"
    jobs = {
        "fit": ["fit", tall, "-k", 8, "--diagnostics"],
        "int8": ["fit", tall, "-k", 8, "--scores-dtype", "int8", "--whiten"],
        "csv": ["fit", table, "-k", 3, "--id-column", "name"],
        "svd": ["fit", wide, "-k", 4, "--method", "svd"],
        "scaled svd": ["fit", wide, "-k", 4, "--method", "svd", "--scale"],
        "transform": ["transform", model, more],
        "update": ["update", model, more],
        "reconstruct": ["reconstruct", named],
    }
    run([*jobs["fit"], "-o", model])
    run([*jobs["csv"], "-o", named])
    return jobs


def files_of(place):
    """The bytes of all files under a path or URL, hidden ones too."""
    filesystem, root = fsspec.url_to_fs(str(place), use_listings_cache=False)
    names = filesystem.find(root)
    return {name.removeprefix(f"{root}/"): filesystem.cat_file(name) for name in names}


def content(place):
    """A store's files without the one thing that differs between runs; None if it has no root.

    On an object store, unfinished work lies within the output, and is left out.
    """
    files = {k: v for k, v in files_of(place).items() if not k.startswith(".streampca/")}
    if "zarr.json" not in files:
        return None
    root = json.loads(files["zarr.json"])
    del root["attributes"]["streampca"]["job"]["token"]
    return {**files, "zarr.json": root}


def undisturbed(command, output):
    run([*command, "-o", output], checkpoint_seconds=1e9)
    return content(output)
