"""Each mistake gets one message, a non-zero exit, and loses nothing."""

import re
from pathlib import Path

import h5py
import numpy as np
import pytest

import streampca
from tests.cli.process import streampca as in_process_of_its_own


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture
def files(run, rows):
    gappy = rows.copy()
    gappy[123, 4] = np.nan
    np.save("nan.npy", gappy)
    np.save("inf.npy", np.nan_to_num(gappy, nan=np.inf))
    np.save("narrow.npy", rows[:, :5])
    np.save("one.npy", rows[:1])
    np.save("complex.npy", rows + 1j)
    np.save("text.npy", rows.astype(str))
    np.save("other.npy", rows + 1)
    Path("short.npy").write_bytes(Path("other.npy").read_bytes()[:-100])
    Path("short.h5").write_bytes(Path("rows.h5").read_bytes()[:-100])
    with h5py.File("corrupt.h5", "w") as file:
        offset = file.create_dataset("x", data=rows, compression=4).id.get_chunk_info(0).byte_offset
    with Path("corrupt.h5").open("r+b") as file:
        file.seek(offset + 50)
        file.write(bytes(200))
    for name, text in {
        "typo": "n_compnents = 2",
        "type": 'scale = "yes"',
        "broken": "k = ",
    }.items():
        Path(f"{name}.toml").write_text(text)
    Path("mine").mkdir()
    Path("mine/thesis.txt").write_text("the only copy")
    streampca.fit("rows.h5", 2, "old.zarr")


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("fit rows.h5 nan.npy -o o.zarr", 1, "nan.npy, row 123, column 4 .*--missing"),
        ("fit inf.npy -o o.zarr", 1, "inf.npy, row 123, column 4 .*infinite"),
        ("transform old.zarr nan.npy -o o.zarr", 1, "nan.npy, row 123, column 4"),
        ("fit short.npy -o o.zarr", 1, "short.npy"),
        ("fit short.h5 -o o.zarr", 1, "short.h5"),
        ("fit corrupt.h5 -o o.zarr", 1, "corrupt.h5"),
        ("fit rows.h5 narrow.npy -o o.zarr", 1, "narrow.npy .*rows.h5.* 5 features, not 6"),
        ("transform old.zarr narrow.npy -o o.zarr", 1, "narrow.npy .* 5 features, not 6"),
        ("fit complex.npy -o o.zarr", 1, "complex.npy holds complex"),
        ("fit text.npy -o o.zarr", 1, "text.npy holds text"),
        ("fit one.npy -o o.zarr", 1, "at least two rows"),
        ("fit absent.npy -o o.zarr", 1, "absent.npy does not exist"),
        ("fit *.nothing -o o.zarr", 1, "No file matches"),
        ("fit rows.h5 -o o.zarr -k 7", 1, "-k 6 or less"),
        ("fit rows.h5 -o o.zarr --memory 10MB", 1, r"needs \d+MB .*--memory \d+MB"),
        ("fit other.npy -o old.zarr -k 2", 1, "another job, with other input.*--overwrite"),
        ("fit rows.h5 -o old.zarr -k 3", 1, "another job, with n_components = 2"),
        ("fit nan.npy -o old.zarr --overwrite", 1, "row 123"),
        ("fit rows.h5 -o rows.h5 --overwrite", 1, "is the input"),
        ("fit old.zarr --dataset scores -o old.zarr --overwrite", 1, "is the input"),
        ("transform old.zarr rows.h5 -o ./old.zarr/ --overwrite", 1, "is the input"),
        ("reconstruct old.zarr -o old.zarr/inner --overwrite", 1, "overlaps the input"),
        ("fit rows.h5 -o old.zarr/inner.zarr", 1, "within the store"),
        ("fit rows.h5 -o o.zarr --no-scores --diagnostics", 2, "with the scores"),
        ("reconstruct old.zarr -o rows.csv", 2, "zarr store"),
        ("fit rows.h5 -o mine --overwrite", 1, "not a streampca store"),
        ("fit rows.h5 -o other.npy --overwrite", 1, "not a streampca store"),
        ("fit rows.h5 -o other.npy/o.zarr", 1, "other.npy"),
        ("transform mine rows.h5 -o o.zarr", 1, "mine is not a finished streampca store"),
        ("fit rows.h5 -o o.zarr --config typo.toml", 2, "typo.toml: .*compnents.*'n_components'"),
        ("fit rows.h5 -o o.zarr --config type.toml", 2, "type.toml: scale must be true or false"),
        ("fit rows.h5 -o o.zarr --config broken.toml", 2, "broken.toml .*TOML"),
        ("fit rows.h5 -o o.zarr --config absent.toml", 2, "absent.toml"),
        ("fit rows.h5 -o o.zarr -k 0", 2, "must be a count"),
        ("fit rows.h5 -o o.zarr -k 2.5", 2, "must be a count"),
        ("fit rows.h5 -o o.zarr -k 2 --max-rmse 1", 2, "only one"),
        ("fit rows.h5 -o o.zarr --memory lots", 2, "--memory must be a size"),
        ("fit rows.h5", 2, "needs an output"),
        ("fit -o o.zarr", 2, "No input"),
    ],
)  # fmt: skip
def test_a_mistake(run, files, line, status, message):
    before, entries = contents(), set(Path().iterdir())
    result = run(f"{line} --quiet")
    assert (result.exit_code, result.stdout) == (status, "")
    assert result.stderr.count("\n") == 1
    assert re.match(f"Error: .*{message}", result.stderr)
    assert (contents(), set(Path().iterdir())) == (before, entries)


def test_the_budget_that_a_refusal_names_is_enough(rows, tmp_path):
    job = ["fit", "rows.h5", "-o", "out.zarr", "--memory"]
    refusal = in_process_of_its_own(*job, "30MB", cwd=tmp_path).stderr
    needed = re.search(r"--memory (\d+MB)", refusal)[1]
    assert in_process_of_its_own(*job, needed, cwd=tmp_path).returncode == 0


def test_too_little_disk_is_refused_before_reading(tmp_path):
    endless = np.broadcast_to(np.float32(0), (10**11, 1000))[:, :100]
    with pytest.raises(streampca.StreamPCAError, match=r"needs .*TB of disk"):
        streampca.fit(endless[: 10**10], 100, tmp_path / "out.zarr", scores_dtype="float64")
