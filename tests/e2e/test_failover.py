"""Several schedulers, and a local cluster in every state that failures leave it in."""

import os
import signal
from pathlib import Path

import grpc
import pytest
import s3_server
from harness import (
    Gate,
    end_reasons,
    eventually,
    freeze,
    is_alive,
    kill,
    leads,
    loopback,
    lose,
    send,
    train_job,
)
from relay import Relay


def schedulers(cluster):
    """The leader, and the standby."""
    both = [process for process in cluster.info["processes"] if process["role"] == "scheduler"]
    return sorted(both, key=lambda process: not leads(process["metrics_url"]))


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM])
def test_jobs_and_clients_ride_through_the_loss_of_the_leader(idle, how):
    job = Gate(idle.up("--schedulers", 2, "--cpus", 2))
    leader, standby = schedulers(idle)
    assert idle.info["metrics_url"] == leader["metrics_url"]
    with idle.start("logs", "-f", job.id) as follower, idle.start("wait", job.id) as waiter:
        assert follower.stdout.readline() == "waiting\n"
        send(leader["pid"], how)
        assert idle.cli("run", "--", "echo", "served").stdout == "served\n"
        assert leads(standby["metrics_url"])
        job.pass_unbroken()
        assert (follower.stdout.read(), follower.wait(), waiter.wait()) == ("through\n", 0, 0)
    assert [each["id"] for each in idle.json("jobs", "--all")] == [1, 2]


def test_an_old_leader_that_wakes_commits_nothing_and_stands_by(idle):
    job = Gate(idle.up("--schedulers", 2))
    old, new = schedulers(idle)
    with grpc.insecure_channel(old["address"], [("grpc.enable_http_proxy", 0)]) as channel:
        grpc.channel_ready_future(channel).result()
        freeze(old["pid"])
        cancel = channel.unary_unary("/stoker.v1.JobService/CancelJob").future(
            bytes([8, job.id]), metadata=[("authorization", f"Bearer {idle.info['token']}")]
        )
        held = idle.submit({"command": "true"}, "--hold")
        os.kill(old["pid"], signal.SIGCONT)
        assert cancel.code() == grpc.StatusCode.UNAVAILABLE
    assert (idle.state(job.id), leads(old["metrics_url"])) == ("RUNNING", False)

    kill(new["pid"], signal.SIGTERM)
    assert idle.state(held) == "HELD"
    job.pass_unbroken()


def test_a_leader_that_is_cut_off_from_redis_is_left_although_it_answers(by_hand):
    redis = by_hand.redis()
    with Relay(redis.port) as link:
        first = by_hand.scheduler(redis=link.address).until_says("leading cluster")
        by_hand.dial(first, second := by_hand.scheduler(redis=redis.address))
        worker = by_hand.worker().until_says(f"connected to {first.address}")
        job = Gate(by_hand)
        link.is_deaf = True
        worker.until_says(f"connected to {second.address}")
        job.pass_unbroken()
        assert first.process.poll() is None


def test_a_scheduler_that_is_only_slow_is_not_left(idle):
    job = Gate(idle.up())
    freeze(scheduler := idle.daemon("scheduler")["pid"])
    with idle.start("status", job.id) as status:
        idle.cli("wait", job.id, "--timeout", "4s", code=124)  # Longer than the lease.
        os.kill(scheduler, signal.SIGCONT)
        assert status.wait() == 0
    job.pass_unbroken()
    assert (idle.home / "cluster/worker-1/log").read_text().count("connected to") == 1


def test_a_request_whose_answer_is_lost_takes_effect_once(idle):
    endpoint = idle.up().info["endpoint"]
    job = Gate(idle, "--set", "preemptible=true")

    def lose_answer(method, *arguments, until):
        with Relay(int(endpoint.split(":")[1])) as link:
            link.trap = method
            idle.env["STOKER_ENDPOINT"] = link.address
            with idle.start(*arguments) as command:
                del idle.env["STOKER_ENDPOINT"]
                eventually(until)
                link.hang_up()
                assert (command.wait(), link.trap) == (0, None), command.stderr.read()

    def runs_again():
        return idle.logs(job.id).count("waiting") == 2

    lose_answer(b"PreemptJob", "preempt", job.id, until=runs_again)
    job.path.touch()
    assert end_reasons(idle.wait(job.id)) == ["PREEMPTED", "SUCCEEDED"]
    lose_answer(b"DeleteJob", "delete", job.id, until=lambda: not idle.json("jobs", "--all"))
    lose_answer(b"SubmitJob", "submit", "--hold", "--", "true", until=lambda: idle.json("jobs"))
    assert [each["id"] for each in idle.json("jobs", "--all")] == [2]


def test_an_endpoint_is_a_list_of_addresses_and_names(cluster):
    port = cluster.info["endpoint"].split(":")[1]
    dead = f"{loopback()},{loopback()}"
    for endpoint, code, words in [
        (f"{dead}, localhost:{port}", 0, "no jobs"),
        (dead, 3, f"cannot reach the scheduler at {dead} (Connection refused)"),
        (f"{dead},", 2, "`` is not an address"),
    ]:
        cluster.env["STOKER_ENDPOINT"] = endpoint
        try:
            assert words in cluster.cli("jobs", code=code).stderr
        finally:
            del cluster.env["STOKER_ENDPOINT"]


def test_up_remembers_its_schedulers_timeout_and_store(idle):
    idle.up("--schedulers", 2, "--node-timeout", "2s", "--store", "my store").cli("down")
    job = Gate(idle.up())
    assert len(idle.info["endpoint"].split(",")) == 2
    assert list(idle.folder.glob("my store/*/format"))
    kill(idle.daemon("worker-1")["pid"])
    status = idle.until_state(job.id, "QUEUED")
    assert "silent for 2" in status["attempts"][0]["reason"]
    for flag in (["--schedulers", 0], ["--node-timeout", "1s"], ["--node-timeout", 60]):
        assert flag[0] in idle.cli("up", *flag, code=2).stderr


def test_a_store_that_cannot_be_used_is_named_and_can_be_replaced(idle):
    assert "ftp://x" in idle.cli("up", "--store", "ftp://x", code=1).stderr
    idle.up("--store", "store").cli("run", "--", "true")


def test_up_replaces_a_worker_whose_folder_was_destroyed(idle):
    job = Gate(idle.up())
    lose(idle.daemon("worker-1")["directory"])
    idle.up()
    assert not is_alive(job.pid)
    job.path.touch()
    assert end_reasons(idle.wait(job.id))[1:] == ["SUCCEEDED"]


@pytest.mark.skipif(not s3_server.PROGRAM, reason=s3_server.WHY_MISSING)
def test_a_job_whose_worker_is_destroyed_finishes_on_another_from_s3(idle, tmp_path):
    with s3_server.S3Server(tmp_path / "s3") as s3:
        idle.env = s3_server.without_aws(idle.env) | s3.env
        idle.up("--workers", 2, "--store", s3.uri("jobs"))
        job = idle.submit(train_job(1000, checkpoint={"every": "50 steps"}))
        status = idle.until(job, lambda status: status["checkpoints"])
        replica = status["attempts"][0]["replicas"][0]
        supervisor = int(Path(f"/proc/{replica['pid']}/stat").read_text().split()[3])
        worker = idle.daemon(replica["node"])
        for pid in (worker["pid"], supervisor, replica["pid"]):
            kill(pid)
        lose(worker["directory"])
        eventually(lambda: "down" in idle.cli("node", "list").stdout)
        idle.cli("node", "delete", worker["name"])

        status = idle.wait(job)
        assert end_reasons(status) == ["NODE_LOST", "SUCCEEDED"]
        assert status["attempts"][1]["replicas"][0]["node"] != worker["name"]
        steps = idle.json("metrics", job)
        assert (len(steps), steps[0]["attempt"], steps[-1]["attempt"]) == (1000, 1, 2)
        idle.cli("down")


@pytest.mark.parametrize(
    "state", ["frozen", "without Redis's records", "without a worker's folder"]
)
def test_down_leaves_no_process_behind(idle, state):
    job = Gate(idle.up("--schedulers", 2))
    pids = [process["pid"] for process in idle.info["processes"]]
    if state == "frozen":
        for pid in pids:
            freeze(pid)
    else:
        lost = idle.daemon("redis" if "Redis" in state else "worker-1")
        kill(lost["pid"])
        lose(lost["directory"])
    warned = "stay in the workers' folders" in idle.cli("down").stderr
    assert warned == ("Redis" in state)
    assert not any(map(is_alive, [job.pid, *pids]))
    assert idle.json("down") == [{"processes": []}]


def test_nodes_are_drained_undrained_and_removed(idle):
    job = Gate(idle.up("--workers", 2))
    busy = idle.status(job.id)["attempts"][0]["replicas"][0]["node"]
    spared = idle.cli("node", "drain", busy, "--reason", "new \x1b[2Jfans")
    assert (spared.stdout, "run on: 1" in spared.stderr) == (f"{busy} is draining\n", True)
    assert "new \\x1b[2Jfans" in idle.cli("node", "list").stdout

    forced = idle.cli("node", "drain", "nobody", busy, "--force", code=1)
    assert "nobody" in forced.stderr and busy in forced.stdout
    idle.until_logged(job.id, "waiting", times=2)
    assert busy in idle.cli("node", "delete", busy, code=1).stderr

    kill(idle.daemon(busy)["pid"])
    eventually(lambda: "down and drained" in idle.cli("node", "list").stdout)
    assert idle.cli("node", "undrain", busy).stdout == f"{busy} is down\n"
    assert idle.json("node", "delete", busy) == [{"name": busy, "deleted": True}]
    assert busy not in [node["name"] for node in idle.json("node", "list")]


def test_status_and_logs_show_each_replica(cluster):
    job = int(cluster.cli("submit", "--replicas", 2, "--", "printenv", "RANK").stdout)
    replicas = cluster.wait(job)["attempts"][0]["replicas"]
    rows = cluster.cli("status", job).stdout.splitlines()[-2:]
    for row, replica in zip(rows, replicas, strict=True):
        assert f" {replica['rank']} worker-1 {replica['pid']} " in f" {' '.join(row.split())} "
    assert cluster.json("logs", job, "--rank", 1) == [{"attempt": 1, "rank": 1, "line": "1"}]


def test_delete_takes_each_name_once_and_nothing_if_a_job_is_unknown(cluster):
    older, newer = (cluster.submit({"name": "twin", "command": "echo x"}) for _ in range(2))
    cluster.cli("wait", older, newer)
    assert "there is no job 9999" in cluster.cli("delete", newer, 9999, code=1).stderr
    assert cluster.json("delete", newer, "twin") == [{"id": newer, "deleted": True}]
    assert cluster.status("twin")["id"] == older
    logs = "cluster/store/*/jobs/{}-*/**/log-*/*"
    assert [bool(list(cluster.home.glob(logs.format(job)))) for job in (older, newer)] == [
        True,
        False,
    ]
