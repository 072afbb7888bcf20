"""However a job is interrupted, it goes on as if it had not been."""

import os
import re
import shutil
import signal
from datetime import UTC, datetime
from pathlib import Path

import pytest
from harness import (
    Cluster,
    end_reasons,
    eventually,
    freeze,
    has_room_for_copies,
    is_alive,
    kill,
    train_job,
)

STEPS = 1500
JOB = train_job(STEPS, checkpoint={"every": "50 steps"})


def history(cluster, job):
    keys = ("step", "loss", "grad_norm", "learning_rate", "validation_loss")
    return [tuple(step.get(key) for key in keys) for step in cluster.json("metrics", job)]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("unbroken")).up()
    try:
        cluster.wait(job := cluster.submit(JOB))
        steps = history(cluster, job)
    finally:
        cluster.close()
    assert len(steps) == STEPS
    return steps


def started(cluster, checkpoints=1):
    job = cluster.submit(JOB)
    cluster.until(job, lambda status: len(status["checkpoints"]) >= checkpoints, "a checkpoint")
    return job


def held(cluster):
    """A held job whose checkpoints are in the store alone."""
    job = started(cluster, checkpoints=3)
    cluster.cli("hold", job)
    uid = cluster.until_state(job, "HELD")["uid"]
    folder = Path(cluster.daemon("worker-1")["directory"])
    eventually(lambda: not list(folder.glob(f"attempts/{job}-*")), "the discard")
    shutil.rmtree(folder / "kept" / uid, ignore_errors=True)
    return job, cluster.json("checkpoints", job)


def test_preempted(cluster, unbroken):
    job = started(cluster)
    cluster.cli("preempt", job)
    status = cluster.wait(job)
    assert (end_reasons(status), status["retries_used"]) == (["PREEMPTED", "SUCCEEDED"], 0)
    assert history(cluster, job) == unbroken
    assert {step["attempt"] for step in cluster.json("metrics", job)} == {1, 2}
    folder = Path(cluster.daemon("worker-1")["directory"])
    if has_room_for_copies(folder):
        log = (folder / "log").read_text()
        assert re.search(rf"job {job}: restored .* and 0 B from the store", log)


def test_trainer_killed(cluster, unbroken):
    job = started(cluster)
    kill(cluster.pid(job))
    status = cluster.wait(job)
    assert (end_reasons(status), status["retries_used"]) == (["FAILED", "SUCCEEDED"], 1)
    assert status["attempts"][0]["reason"] == "killed by SIGKILL"
    assert history(cluster, job) == unbroken


def test_cancelled_and_retried(cluster, unbroken):
    job = started(cluster)
    cluster.cli("cancel", job)
    cluster.wait(job, "CANCELLED")
    cluster.cli("retry", job)
    cluster.wait(job)
    assert history(cluster, job) == unbroken
    assert cluster.json("metrics", job)[0]["attempt"] == 1


def test_down_and_up(idle, unbroken):
    job = started(idle.up())
    before, trainer = idle.info, idle.pid(job)
    idle.cli("down")
    assert not any(map(is_alive, [trainer, *(p["pid"] for p in before["processes"])]))
    idle.cli("jobs", code=3)

    assert (idle.up().info["endpoint"], idle.info["token"]) == (before["endpoint"], before["token"])
    status = idle.wait(job)
    assert (end_reasons(status), status["retries_used"]) == (["DRAINED", "SUCCEEDED"], 0)
    assert history(idle, job) == unbroken


def test_a_power_cut(idle, unbroken):
    job = started(idle.up())
    trainer = idle.pid(job)
    supervisor = int(Path(f"/proc/{trainer}/stat").read_text().split()[3])
    for pid in [*(process["pid"] for process in idle.info["processes"]), supervisor, trainer]:
        kill(pid)
    cut = datetime.now(UTC)
    status = idle.up().wait(job)
    assert (end_reasons(status), status["retries_used"]) == (["NODE_LOST", "SUCCEEDED"], 0)
    assert history(idle, job) == unbroken
    assert datetime.fromisoformat(status["attempts"][0]["replicas"][0]["exit_time"]) < cut


def test_no_daemons_restart_disturbs_it(idle, unbroken):
    job = started(idle.up())
    freeze(trainer := idle.pid(job))  # So that it outlasts all three.
    for name in ("scheduler", "worker-1", "redis"):
        kill(idle.daemon(name)["pid"])
        idle.up()
    os.kill(trainer, signal.SIGCONT)
    assert end_reasons(idle.wait(job)) == ["SUCCEEDED"]
    assert history(idle, job) == unbroken


def remove_manifest(folder):
    (folder / "manifest.json").unlink()


def remove_stores_manifest(folder):
    Path(f"{folder}.manifest.json").unlink()


def empty_shard(folder):
    next(folder.glob("*.safetensors")).write_bytes(b"")


def flip_byte(folder):
    shard = next(folder.glob("*.safetensors"))
    contents = bytearray(shard.read_bytes())
    contents[-5] ^= 1
    shard.write_bytes(contents)


def folder_of(checkpoint):
    return Path(checkpoint["uri"].removeprefix("file://"))


@pytest.mark.parametrize("spoil", [remove_manifest, remove_stores_manifest, empty_shard, flip_byte])
def test_a_damaged_checkpoint_is_passed_over(cluster, unbroken, spoil):
    job, checkpoints = held(cluster)
    spoil(folder_of(checkpoints[-1]))
    cluster.cli("release", job)
    assert end_reasons(cluster.wait(job)) == ["HELD", "SUCCEEDED"]
    assert f"passing over the checkpoint of step {checkpoints[-1]['step']}:" in cluster.logs(job)
    rerun = [step["step"] for step in cluster.json("metrics", job) if step["attempt"] == 2]
    assert rerun[0] == checkpoints[-2]["step"] + 1
    assert history(cluster, job) == unbroken


def test_with_no_sound_checkpoint_it_never_starts_over(cluster):
    job, checkpoints = held(cluster)
    for checkpoint in checkpoints:
        flip_byte(folder_of(checkpoint))
    cluster.cli("release", job)
    status = cluster.wait(job, "FAILED")
    assert "no checkpoint verifies" in status["reason"]
    assert len(status["attempts"]) == 2
    assert {step["attempt"] for step in cluster.json("metrics", job)} == {1}


def test_an_old_checkpoint_stays_until_its_successor_is_durable(idle):
    job = idle.up().submit(train_job(10**6, checkpoint={"every": "20 steps", "keep": 1}))
    idle.until(job, lambda status: status["checkpoints"])
    [partial] = idle.home.glob("cluster/store/*/partial")

    def break_store():
        try:
            partial.is_dir() and partial.rmdir()
            partial.write_text("in the way")
        except OSError:
            return False
        return True

    eventually(break_store)
    status = idle.until(job, lambda status: "not yet durable" in status["reason"])
    idle.until_step(job, status["progress"]["step"] + 100)
    last, pending = idle.json("checkpoints", job)
    assert (last["durable"], pending["durable"]) == (True, False)
    assert (folder_of(last) / "manifest.json").exists()

    partial.unlink()
    idle.until(job, lambda status: status["checkpoints"][0]["step"] > last["step"])
    eventually(lambda: not folder_of(last).exists(), "the old checkpoint to go")


def test_a_home_of_format_1_comes_up_with_its_settings_jobs_and_files(idle):
    shutil.copytree(Path(__file__).parent / "format-1/home", idle.home)
    assert idle.up().info["token"] == "example-admin-token"
    assert [node["offer"]["cpus"] for node in idle.json("node", "list")] == [2, 2]
    assert [job["spec"]["name"] for job in idle.json("jobs", "--all")] == ["spread", "packed"]
    # By its id, since a name finds only the caller's own jobs.
    assert idle.cli("logs", 1, "--rank", 1).stdout == "this is rank 1\n"
    idle.cli("export", 1, "out")
    assert (idle.folder / "out/result-1").read_text() == "done\n"
    assert idle.submit({"command": "true"}) == 3


def test_a_cluster_that_has_had_jobs_runs_on_in_another_store(idle):
    idle.up().cli("run", "--", "true")
    idle.cli("down")
    assert idle.up("--store", "elsewhere").cli("run", "--", "echo", "hello").stdout == "hello\n"
    assert list(idle.folder.glob("elsewhere/*/jobs/2-*"))
