"""Every way of saving must run and be timed. Who wins is no concern of a test."""

import re
import subprocess
import sys
from pathlib import Path

BENCHMARKS = Path(__file__).resolve().parents[2] / "benchmarks"


def test_it_times_stoker_and_each_of_pytorchs_ways(tmp_path):
    command = [sys.executable, BENCHMARKS / "checkpoint_stall.py", BENCHMARKS / "jobs/small.yaml"]
    command += ["--saves=2", "--threads=1", "--folder", tmp_path, "--set=train.model.layers=1"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)

    rows = re.findall(r"^(\S.*?) +[\d.,]+ +[\d.,]+ to ([\d.,]+) ", result.stdout, re.MULTILINE)
    names = ["stoker", "torch.save and fsync", "async_save", "async_save, staging behind"]
    assert [name for name, _ in rows] == names, result.stderr
    assert all(float(longest.replace(",", "")) > 0 for _, longest in rows[1:])
    assert result.returncode in (0, 1) and not any(tmp_path.iterdir())
