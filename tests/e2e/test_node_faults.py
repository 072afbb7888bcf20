"""Trouble on a worker's own disk, and a record that is older than the store."""

import shutil
import subprocess

import pytest
from harness import BIN, WORKER_TOKEN, end_reasons, eventually, freeze, loopback, train_job


@pytest.fixture
def started(by_hand):
    by_hand.ledger = by_hand.redis()
    by_hand.leader = by_hand.scheduler(redis=by_hand.ledger.address)
    by_hand.dial(by_hand.leader)
    return by_hand


def test_a_job_that_fills_the_disk_fails_and_frees_it(started):
    own_mounts = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*own_mounts, "true"], capture_output=True).returncode != 0:
        pytest.skip("a small disk needs a mount namespace, which this user cannot make")
    (disk := started.root / "disk").mkdir()
    script = (
        f"mount -t tmpfs -o size=4m disk {disk} && exec {BIN / 'stoker-worker'} --job-account=0"
    )
    variables = {"directory": disk, "metrics_listen": loopback(), "token": WORKER_TOKEN}
    worker = started.launch("worker", [*own_mounts, "sh", "-c", script], loopback(), variables)
    worker.until_says("connected to")

    status = started.wait(started.submit({"command": "cat /dev/zero > junk"}), "FAILED")
    assert status["reason"] == "exited with code 1"
    started.wait(started.submit({"command": "head -c 2M /dev/zero > junk"}))


def test_a_snapshot_outlives_the_worker_and_the_jobs_own_copy(started):
    worker = started.worker().until_says("connected to")
    flags = {name: started.folder / name for name in ("save", "delete")}
    script = f"""
cd $STOKER_CHECKPOINT_DIR
until [ -e {flags["save"]} ]; do sleep 0.05; done
mkdir one; echo state > one/file; echo '{{"step": 1, "checkpoint": "one"}}' >> $STOKER_METRICS_FILE
until [ -e {flags["delete"]} ]; do sleep 0.05; done
rm -r one
"""
    started.until_state(job := started.submit({"command": script}), "RUNNING")
    [partial] = started.root.glob("store/*/partial")
    partial.rmdir()
    partial.write_text("in the way")
    flags["save"].touch()
    started.until(job, lambda status: "not yet durable" in status["reason"])
    worker.kill()
    flags["delete"].touch()
    eventually(lambda: not list(worker.folder.glob("attempts/*/checkpoints/one")))

    partial.unlink()
    worker.start()
    assert [kept["bytes"] for kept in started.wait(job)["checkpoints"]] == ["6"]


def test_s6_a_record_older_than_its_checkpoints_resumes_from_the_store(started):
    started.worker().until_says("connected to")
    job = started.submit(train_job(10**6, checkpoint={"every": "50 steps", "keep": 1}))
    started.until(job, lambda status: status["checkpoints"])
    freeze(started.pid(job))
    files, old = started.ledger.folder / "appendonlydir", started.root / "old"
    shutil.copytree(files, old)

    started.cli("preempt", job)
    started.until(job, lambda status: status["checkpoints"][0]["attempt"] == 2)
    started.cli("hold", job)
    [newest] = started.until_state(job, "HELD")["checkpoints"]
    stored = f"store/*/jobs/{job}-*/checkpoints/*.manifest.json"
    eventually(lambda: len(list(started.root.glob(stored))) == 1)
    for daemon in (started.leader, started.ledger):
        daemon.kill()
    shutil.rmtree(files)
    old.rename(files)
    for daemon in (started.ledger, started.leader):
        daemon.start()

    started.leader.until_says("a checkpoint of a later attempt was found")
    status = started.until(job, lambda status: status["checkpoints"][0]["attempt"] == 3)
    assert (end_reasons(status)[:2], status["retries_used"]) == (["NODE_LOST", "PREEMPTED"], 0)
    assert f"resuming from step {newest['step']}, which was in the store" in started.logs(job)
    assert status["checkpoints"][0]["step"] > newest["step"]
