"""Times the recovery from a killed leader and from a killed trainer, with default settings."""

import os
import random
import shutil
import signal
import time
from functools import partial
from pathlib import Path

from chaos_cluster import ROOT, Cli, Json, eventually


def replica_of(cli: Cli, job: int) -> Json:
    attempts = cli("status", job)[0]["attempts"]
    return attempts[-1]["replicas"][0] if attempts else {"pid": 0}


def time_failovers(folder: Path, rounds: int, chance: random.Random) -> list[float]:
    """From SIGKILL until a job has been acknowledged and the worker is ready again."""
    cli = Cli(folder, {})
    (folder / "sleep.yaml").write_text("command: sleep 1000")
    cli("up", "--schedulers", 2)
    job = cli("submit", "sleep.yaml")[0]["id"]
    pid = eventually(lambda: replica_of(cli, job)["pid"], "the job to start")

    seconds = []
    for _ in range(rounds):
        [cluster] = cli("up")
        processes = {process["metrics_url"]: process["pid"] for process in cluster["processes"]}
        time.sleep(0.5 + chance.random() / 2)  # To any moment between two renewals of the lease.
        start = time.monotonic()
        os.kill(processes[cluster["metrics_url"]], signal.SIGKILL)
        cli("submit", "--hold", "sleep.yaml")
        eventually(lambda: cli("node", "list")[0]["state"] == "NODE_STATE_READY", "the worker")
        seconds.append(time.monotonic() - start)

    [status] = cli("status", job)
    if len(status["attempts"]) != 1 or not Path(f"/proc/{pid}").exists():
        raise RuntimeError(f"a failover restarted the running job: {status}")
    cli("cancel", job)
    cli("down")
    return seconds


def time_trainer_restarts(folder: Path, rounds: int, text: Path) -> list[float]:
    """From SIGKILL until the next attempt, resumed from a checkpoint, has reported a step."""
    cli = Cli(folder, {})
    shutil.copy(ROOT / "benchmarks/jobs/small.yaml", folder)
    shutil.copy(text, folder / "input.txt")
    cli("up")
    [status] = cli("submit", "small.yaml", "--set=train.steps=1000000", f"--retries={rounds}")
    job = status["id"]
    eventually(lambda: cli("status", job)[0]["checkpoints"], "a checkpoint", pause=0.5)

    def has_stepped(attempt: int) -> bool:
        files = folder.glob(f"home/cluster/*/attempts/{job}-{attempt}-*/rank-0/metrics.jsonl")
        return any('"loss"' in file.read_text() for file in files)

    seconds = []
    for attempt in range(2, 2 + rounds):
        time.sleep(1)
        pid = replica_of(cli, job)["pid"]
        start = time.monotonic()
        os.kill(pid, signal.SIGKILL)
        eventually(partial(has_stepped, attempt), "a step", pause=0.01)
        seconds.append(time.monotonic() - start)

    if cli("metrics", job)[0]["attempt"] != 1:
        raise RuntimeError("the trainer started over")
    cli("down")
    return seconds
