"""The chaos run's verdict, on records that a sound cluster never gives."""

import copy
import random
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

sys.path.append(str(Path(__file__).parents[2] / "benchmarks"))
import chaos  # noqa: E402


class Records:
    """Answers for the CLI. Each job has succeeded as soon as it is submitted."""

    def __init__(self):
        self.jobs, self.steps = [], {}

    def __call__(self, command, subject, *_):
        if command == "submit":
            job = len(self.jobs) + 1
            self.steps[job] = [{"step": 1, "loss": 4.0}, {"step": 2, "loss": 3.0}]
            self.jobs.append(
                {"id": job, "uid": f"u{job}", "state": "JOB_STATE_SUCCEEDED", "reason": ""}
                | {"end_time": "noon", "attempts": [{"end_reason": "END_REASON_SUCCEEDED"}]}
                | {"spec": {"name": subject.removesuffix(".json"), "train": {"steps": 2}}}
            )
        answers = {"jobs": self.jobs, "metrics": self.steps.get(subject)}
        return copy.deepcopy(answers.get(command, self.jobs[-1:]))


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda records: records.jobs.pop(), "was lost"),
        (lambda records: records.jobs[0].update(uid="another"), "was lost"),
        (lambda records: records("submit", "train-1.json"), "and there are 3"),
        (lambda records: records.jobs[0].update(state="JOB_STATE_QUEUED"), "is JOB_STATE_QUEUED"),
        (lambda records: records.jobs[0].update(end_time="dusk"), "finished twice"),
        (lambda records: (ran := records.jobs[0]["attempts"]).extend(ran), "finished twice"),
        (lambda records: records.steps[1][1].update(loss=3.0000002), "other losses at steps [2]"),
        (lambda records: records.steps[1].pop(0), "other losses at steps [1]"),
    ],
)
def test_each_broken_promise_is_found(tmp_path, spoil, words):
    records = Records()
    workload = chaos.Workload(SimpleNamespace(cli=records, folder=tmp_path), random.Random(1))
    workload.settle()
    assert list(workload.problems()) == []
    spoil(records)
    assert any(words in problem for problem in workload.problems())
