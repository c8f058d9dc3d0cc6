"""Stores on a real S3 server. A job with another --scratch stands for one on another machine."""

import signal
import traceback

import numpy as np
import pytest
import zarr

import streampca
from streampca.errors import DataError, OutputError
from tests.faults.child import AtCall, InStage
from tests.faults.jobs import content, files_of
from tests.faults.processes import Run, run
from tests.faults.stalls import stalled
from tests.oracle import oracle
from tests.s3_server import SECRET, bucket, s3  # noqa: F401

# ruff: noqa: F811


def test_every_command_works_from_and_to_a_bucket(bucket, rng):
    rows, url = rng.standard_normal((60, 3)), bucket.url
    with pytest.raises(DataError, match="does not exist"):
        streampca.load(f"{url}/model.zarr")
    bucket.server.faults.extend(["400 Bad Request"] * 2)
    streampca.fit(rows[:30], 3, f"{url}/model.zarr")
    assert streampca.info(f"{url}/model.zarr")["n_samples"] == 30
    streampca.update(f"{url}/model.zarr", rows[30:], f"{url}/updated.zarr")
    scored = streampca.transform(f"{url}/updated.zarr", rows, f"{url}/scores.zarr")
    np.testing.assert_allclose(np.abs(scored.scores[:]), np.abs(oracle(rows).scores), atol=1e-9)
    streampca.reconstruct(f"{url}/scores.zarr", f"{url}/rebuilt.zarr")
    rebuilt = zarr.open_group(f"{url}/rebuilt.zarr", mode="r")["reconstruction"]
    np.testing.assert_allclose(rebuilt[:], rows, atol=1e-9)
    assert not [key for key in bucket.filesystem.find(url) if "streampca" in key]
    assert SECRET.encode() not in b"".join(files_of(f"{url}/model.zarr").values())

    view = scored.scores
    bucket.filesystem.rm_file(f"{url}/scores.zarr/scores/c.0.0")
    with pytest.raises(DataError, match=r"chunk scores/c\.0\.0 is missing"):
        view[:]


def test_a_job_killed_while_publishing_resumes(bucket, jobs, expected, tmp_path):
    url = f"{bucket.url}/out.zarr"
    command = [*jobs["transform"], "-o", url, "--scratch", tmp_path]
    copying = AtCall("streampca.store.objects:Objects", "copy", "/model/zarr.json")
    run(command, copying, status=-signal.SIGKILL)
    assert content(url) is None
    with pytest.raises(DataError, match="not a finished streampca store"):
        streampca.load(url)
    assert run(command).resumed == ["Scores"]
    assert content(url) == expected(jobs["transform"])
    assert files_of(url).keys() == content(url).keys()
    assert not list(tmp_path.iterdir())


def test_a_stalled_job_loses_the_output_and_cannot_harm_it(bucket, jobs, expected, tmp_path):
    url = f"{bucket.url}/out.zarr"
    first = [*jobs["fit"], "-o", url, "--overwrite", "--scratch", tmp_path / "first"]
    with stalled(Run(first, InStage("Scores", signal.SIGSTOP))) as job:
        run([*jobs["transform"], "-o", url, "--scratch", tmp_path / "second"])
    assert job.wait().status == 1
    assert "Another job took over" in job.errors
    assert files_of(url).keys() == content(url).keys()
    assert content(url) == expected(jobs["transform"])


@pytest.mark.parametrize(
    "url", ["s3://key:hunter2@nowhere/out.zarr", "s3://nowhere/out.zarr?token=hunter2"]
)
def test_credentials_in_an_output_reach_no_error(s3, rng, url, monkeypatch):
    monkeypatch.setattr("streampca.retrying._RETRY_PAUSES", ())
    with pytest.raises(streampca.StreamPCAError, match="nowhere/out") as caught:
        streampca.fit(rng.standard_normal((9, 3)), 1, url)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_a_missing_bucket_is_not_made(s3, rng):
    with pytest.raises(OutputError, match="does not exist"):
        streampca.fit(rng.standard_normal((9, 3)), 1, "s3://nowhere/out.zarr")
