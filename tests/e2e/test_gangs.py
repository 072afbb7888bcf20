"""Jobs of several replicas, on one node and across nodes."""

import json
import os
import signal

import pytest
from harness import (
    PYTHON,
    Cluster,
    end_reasons,
    eventually,
    freeze,
    is_alive,
    kill,
    send,
    train_job,
)


@pytest.fixture(scope="module")
def three_nodes(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("gangs"))
    yield cluster.up("--workers", 3, "--cpus", 4, "--declare-gpus", 2)
    cluster.close()


@pytest.fixture
def nodes(three_nodes):
    """Three workers with 4 CPUs and 2 declared GPUs each, and no live job."""
    yield three_nodes
    three_nodes.cancel_all()


def gang(replicas, command, gpus=1, **settings):
    return {"command": command, "replicas": replicas, "resources": {"gpus": gpus}} | settings


def replicas_of(status):
    return status["attempts"][-1]["replicas"]


def test_every_rank_sees_what_torchrun_would_show_it(nodes):
    show = [PYTHON, "-c", "import json, os; print(json.dumps(dict(os.environ)))"]
    job = nodes.submit(gang(3, show, grace_period="90s"))
    placed = replicas_of(nodes.wait(job))
    seen = [json.loads(nodes.cli("logs", job, "--rank", rank).stdout) for rank in range(3)]

    names = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "NODE_RANK", "GROUP_RANK")
    assert ["".join(env[name] for name in names) for env in seen] == ["030200", "131200", "230111"]
    both = ",".join(placed[0]["gpus"] + placed[1]["gpus"])
    assert [env["CUDA_VISIBLE_DEVICES"] for env in seen] == [both, both, placed[2]["gpus"][0]]
    assert len({(env["MASTER_ADDR"], env["MASTER_PORT"]) for env in seen}) == 1
    assert len({env["STOKER_CHECKPOINT_DIR"] for env in seen}) == 2
    assert len({env["STOKER_METRICS_FILE"] for env in seen}) == 3
    assert seen[2]["TORCH_ELASTIC_SHUTDOWN_TIMEOUT"] == "90"  # W4
    assert "has only ranks 0 to 2" in nodes.cli("logs", job, "--rank", 3, code=1).stderr


def test_w5_two_pytorch_gangs_meet_side_by_side_on_one_node(nodes):
    program = """
import os, torch, torch.distributed as dist
dist.init_process_group("gloo")
total = torch.tensor(int(os.environ["STOKER_JOB_ID"]))
dist.all_reduce(total)
print("sum", total.item())
dist.destroy_process_group()
"""
    spec = nodes.write("ddp.json", json.dumps(gang(2, [PYTHON, "-c", program], gpus=0)))
    jobs = [int(job) for job in nodes.cli("submit", spec, spec).stdout.split()]
    ended = [nodes.wait(job) for job in jobs]
    assert len({replica["node"] for status in ended for replica in replicas_of(status)}) == 1
    assert ended[1]["attempts"][0]["start_time"] < ended[0]["end_time"]
    for job in jobs:
        assert f"sum {2 * job}" in nodes.logs(job)


def test_no_rank_starts_until_every_node_is_ready(nodes):
    freeze(slow := nodes.daemon("worker-3")["pid"])
    try:
        job = nodes.submit(gang(3, ["true"], gpus=2))
        folders = nodes.home / "cluster"
        eventually(lambda: len(list(folders.glob(f"*/attempts/{job}-*/checkpoints"))) == 2)
        status = nodes.status(job)
        assert status["state"] == "JOB_STATE_PREPARING"
        assert not list(folders.glob(f"*/attempts/{job}-*/rank-*/supervisor"))
    finally:
        os.kill(slow, signal.SIGCONT)
    nodes.wait(job)


def test_w7_a_rank_that_fails_ends_the_others_and_is_named(nodes):
    script = "trap '' TERM\nif [ $RANK = 2 ]; then exit 7; fi\nsleep 600"
    status = nodes.wait(nodes.submit(gang(3, script, grace_period="1h")), "FAILED")
    assert status["reason"] == f"rank 2 on {replicas_of(status)[2]['node']}: exited with code 7"
    assert status["exit_code"] == 7
    assert not any(is_alive(replica["pid"]) for replica in replicas_of(status))


SAVER = """
import json, os, pathlib, signal, sys, time
rank, attempt = os.environ["NODE_RANK"], os.environ["STOKER_ATTEMPT"]
folder = pathlib.Path(os.environ["STOKER_CHECKPOINT_DIR"])
def commit(name):
    with open(os.environ["STOKER_METRICS_FILE"], "a") as file:
        print(json.dumps({"step": 5, "checkpoint": name}), file=file)
print("found", {str(f.relative_to(folder)): f.read_text() for f in sorted(folder.rglob("*.txt"))})
"""


def test_a_checkpoint_needs_every_ranks_line_and_comes_back_merged(nodes):
    program = f"""{SAVER}
for name in ("whole", "half") if attempt == "1" else ():
    (folder / name).mkdir(exist_ok=True)
    if rank != "1":
        (folder / name / f"{{rank}}.txt").write_text(name)
    if name == "whole" or rank != "2":
        commit(name)
(pathlib.Path(os.environ["STOKER_OUTPUT_DIR"]) / rank).write_text(attempt)
print("ready")
time.sleep(600 if attempt == "1" else 0)
"""
    job = nodes.submit(gang(3, [PYTHON, "-c", program], gpus=2))
    nodes.until(job, lambda status: status["checkpoints"])
    for rank in range(3):
        eventually(lambda rank=rank: "ready" in nodes.cli("logs", job, "--rank", rank).stdout)
    nodes.cli("preempt", job)
    assert [kept["folder"] for kept in nodes.wait(job)["checkpoints"]] == ["whole"]
    for rank in range(3):
        log = nodes.cli("logs", job, "--rank", rank).stdout
        assert "found {'whole/0.txt': 'whole', 'whole/2.txt': 'whole'}" in log

    nodes.cli("export", job, "out")
    exported = {file.name: file.read_text() for file in (nodes.folder / "out").iterdir()}
    assert exported == {"0": "2", "1": "2", "2": "2"}


def test_what_one_node_saves_on_a_stop_replaces_the_others_stale_copies(nodes):
    program = f"""{SAVER}
def save(*_):
    if rank == "1":
        (folder / "model.txt").write_text(attempt)
    sys.exit()
signal.signal(signal.SIGTERM, save)
print("ready", attempt)
time.sleep(600 if attempt < "3" else 0)
"""
    job = nodes.submit(gang(2, [PYTHON, "-c", program], gpus=2))
    for attempt in (1, 2):
        for rank in (0, 1):
            logs = ("logs", job, "--rank", rank)
            eventually(lambda a=attempt, logs=logs: f"ready {a}" in nodes.cli(*logs).stdout)
        nodes.cli("preempt", job)
    nodes.wait(job)
    assert "found {'model.txt': '2'}\nready 3" in nodes.logs(job)


def test_a_worker_restarts_under_a_gang_without_stopping_it(nodes):
    flag = nodes.folder / "go"
    job = nodes.submit(gang(4, f"until [ -e {flag} ]; do sleep 0.05; done"))
    for node in {replica["node"] for replica in replicas_of(nodes.until_state(job, "RUNNING"))}:
        kill(nodes.daemon(node)["pid"])
    nodes.up()
    flag.touch()
    assert end_reasons(nodes.wait(job)) == ["SUCCEEDED"]


STEPS = 300


def training(replicas, **settings):
    return train_job(STEPS, replicas=replicas, checkpoint={"every": "20 steps"}) | settings


def losses(cluster, job):
    return [step["loss"] for step in cluster.json("metrics", job)]


def saved_once(cluster, job):
    return replicas_of(cluster.until(job, lambda status: status["checkpoints"], "a checkpoint"))


@pytest.fixture(scope="module")
def unbroken(three_nodes):
    """The losses on three replicas, two of them on one node."""
    three_nodes.wait(job := three_nodes.submit(training(3)))
    return losses(three_nodes, job)


def test_replicas_across_nodes_train_as_one_does(nodes, unbroken):
    nodes.wait(alone := nodes.submit(training(1)))
    assert len(unbroken) == STEPS
    assert unbroken[:50] == pytest.approx(losses(nodes, alone)[:50], abs=1e-4)
    assert nodes.cli("generate", alone - 1, "--prompt", "the", "--max-tokens", 5).stdout


def test_t7_ranks_that_move_between_attempts_give_the_same_bits(nodes, unbroken):
    job = nodes.submit(training(3))
    before = [replica["node"] for replica in saved_once(nodes, job)]
    nodes.cli("node", "drain", before[0])
    status = nodes.wait(job)
    nodes.cli("node", "undrain", before[0])
    assert end_reasons(status) == ["DRAINED", "SUCCEEDED"]
    assert all(now["node"] != was for now, was in zip(replicas_of(status), before, strict=True))
    assert losses(nodes, job) == unbroken
    assert "passing over" not in nodes.logs(job)


@pytest.mark.parametrize(
    ("how", "ending", "words"),
    [
        (signal.SIGKILL, "FAILED", "rank 2 on {}: killed by SIGKILL"),
        (signal.SIGSTOP, "STALLED", "stalled: it reported no step for 4s; rank 2 on {} was susp"),
    ],
)
def test_w7_a_dead_or_stalled_rank_is_named_and_the_job_goes_on(
    nodes, unbroken, how, ending, words
):
    job = nodes.submit(training(3, stall_timeout="4s", grace_period="1h"))
    victim = saved_once(nodes, job)[2]
    send(victim["pid"], how)
    status = nodes.wait(job)
    assert (end_reasons(status), status["retries_used"]) == ([ending, "SUCCEEDED"], 1)
    assert status["attempts"][0]["reason"].startswith(words.format(victim["node"]))
    assert losses(nodes, job) == unbroken


def test_replicas_divide_the_cores_of_a_node_without_gpus(idle):
    spec = train_job(5, replicas=3, resources={})
    status = idle.up("--cpus", 7).wait(idle.submit(spec))
    assert [replica["cpus"] for replica in replicas_of(status)] == [2, 2, 2]


def test_a_gang_that_the_cluster_cannot_hold_is_refused(nodes):
    refusal = nodes.cli("submit", "--replicas", 7, "--gpus", 1, "--", "true", code=1).stderr
    assert "needs 7 replicas with 1 GPU and 1 CPU each, and the whole cluster holds 6" in refusal


def test_s5_only_a_jobs_own_failures_cost_retries(idle):
    idle.up("--workers", 3, "--cpus", 1, "--node-timeout", "3s")
    job = idle.submit(gang(2, ["sleep", "600"], gpus=0, retries=0, preemptible=True))

    def runs(attempt):
        def holds(status):
            return (status["state"], len(status["attempts"])) == ("JOB_STATE_RUNNING", attempt)

        return replicas_of(idle.until(job, holds, f"attempt {attempt}"))

    for attempt in range(1, 6):
        runs(attempt)
        idle.cli("preempt", job)
    idle.cli("node", "drain", drained := runs(6)[0]["node"])
    lost = runs(7)[1]
    assert drained not in {replica["node"] for replica in runs(7)}
    idle.cli("node", "undrain", drained)
    kill(idle.daemon(lost["node"])["pid"])
    runs(8)
    idle.up().cli("cancel", job)
    expected = [*["PREEMPTED"] * 5, "DRAINED", "NODE_LOST", "CANCELLED"]
    assert end_reasons(idle.wait(job, "CANCELLED")) == expected

    broken = idle.submit(gang(2, "exit 1", gpus=0, retries=2))
    assert end_reasons(idle.wait(broken, "FAILED")) == ["FAILED"] * 3
