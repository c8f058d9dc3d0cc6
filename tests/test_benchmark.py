import json
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[1] / "scripts" / "benchmark.py"


@pytest.mark.skipif(sys.platform != "linux", reason="the benchmark reads /proc")
def test_a_tiny_case_runs_and_both_contenders_match_the_oracle(tmp_path):
    pytest.importorskip("sklearn")
    record = tmp_path / "figures.json"
    options = ["--scale", "0.0005", "--repeats", "1", "--only", "streampca,sklearn"]
    command = [sys.executable, SCRIPT, "narrow", *options, "--json", record]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout

    assert "### narrow: 5,000×32 float32" in printed
    ours, peer = json.loads(record.read_text())["cases"][0]["lines"]
    assert (ours["failure"], peer["failure"]) == ("", "")
    assert 0 < ours["error"] < 1e-5
    assert 0 < peer["error"] < 1e-3
    assert ours["peak_bytes"] > 10**7
