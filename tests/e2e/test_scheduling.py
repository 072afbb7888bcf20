"""Placement, order and recovery, on real daemons."""

import os
import signal
import socket

from harness import eventually, freeze, kill


def sleeper(cluster, *flags):
    return int(cluster.cli("submit", *flags, "--", "sleep", 600).stdout)


def test_jobs_wait_for_gpus_cpus_and_memory(cluster):
    for flag, amount, reason in [
        ("--gpus", 2, "waiting for 2 GPUs and 1 CPU"),
        ("--cpus", 3, "waiting for 3 CPUs"),
        ("--memory", "5G", "waiting for 1 CPU and 5.0 GiB of memory"),
    ]:
        first, second = sleeper(cluster, flag, amount), sleeper(cluster, flag, amount)
        cluster.until_state(first, "RUNNING")
        assert (cluster.state(second), cluster.status(second)["reason"]) == ("QUEUED", reason)
        assert reason in cluster.cli("jobs").stdout
        cluster.cli("cancel", first)
        cluster.until_state(second, "RUNNING")
        cluster.cancel_all()


def test_priority_comes_first_and_then_arrival(cluster):
    blocker = sleeper(cluster, "--cpus", 4)
    order = cluster.write("order", "")
    jobs = [
        cluster.submit({"command": f"echo {name} >> {order}"}, "--cpus", 4, "--priority", priority)
        for name, priority in [("d", -1), ("b", 0), ("a", 5), ("c", 0)]
    ]
    cluster.cli("cancel", blocker)
    cluster.cli("wait", *jobs)
    assert order.read_text().split() == ["a", "b", "c", "d"]


def test_node_list_and_the_filters_of_jobs(cluster):
    running, held = sleeper(cluster, "--gpus", 1), sleeper(cluster, "--hold", "--name", "napping")
    cluster.until_state(running, "RUNNING")
    [node] = cluster.json("node", "list")
    assert (node["name"], node["free_gpus"], node["job_ids"]) == ("worker-1", 1, [running])
    assert "declared" in cluster.cli("node", "list").stdout

    def listed(*flags):
        return [job["id"] for job in cluster.json("jobs", *flags)]

    assert listed() == [running, held]
    assert listed("--state", "held") == [held]
    assert listed("--user", "nobody") == listed("--queue", "none") == []
    cluster.cli("wait", "napping", "--timeout", "100ms", code=124)
    assert "only a held job" in cluster.cli("release", running, held, code=1).stderr
    cluster.until_state(held, "RUNNING")
    cluster.cli("cancel", held)
    cluster.wait(held, "CANCELLED")
    assert listed() == [running] and listed("--all")[-2:] == [running, held]


def test_a_killed_scheduler_recovers_everything(idle):
    idle.up("--cpus", 1)
    done = idle.submit({"command": "echo done"})
    idle.wait(done)
    go = idle.folder / "go"
    running = idle.submit({"command": f"echo a; until [ -e {go} ]; do sleep 0.01; done; echo b"})
    queued = idle.submit({"command": "true"})
    sleeper(idle, "--hold")
    idle.until_state(running, "RUNNING")

    def snapshot():
        jobs = idle.json("jobs", "--all")
        return [(job["uid"], job["state"], job["spec"], len(job["attempts"])) for job in jobs]

    before = snapshot()
    with idle.start("logs", "-f", running) as follower:
        assert follower.stdout.readline() == "a\n"
        kill(idle.daemon("scheduler")["pid"])
        idle.up()
        assert snapshot() == before
        go.touch()
        assert (follower.stdout.read(), follower.wait()) == ("b\n", 0)
    idle.wait(queued)
    assert idle.logs(done) == "done\n"
    assert sleeper(idle, "--hold") == 5


def test_nothing_is_acknowledged_while_redis_is_away_and_nothing_is_doubled(idle):
    idle.up()
    freeze(redis := idle.daemon("redis")["pid"])
    with idle.start("submit", "--hold", "--", "true") as submit:
        kill(redis)
        assert "trying again for" in submit.stderr.readline() + submit.stderr.readline()
        idle.up()
        assert (submit.stdout.read(), submit.wait()) == ("1\n", 0)
    assert len(idle.json("jobs", "--all")) == 1


def test_a_job_that_ends_while_its_worker_is_away_keeps_its_exit_code(idle):
    go = idle.up().folder / "go"
    job = idle.submit({"command": f"until [ -e {go} ]; do sleep 0.01; done; echo late; exit 5"})
    idle.until_state(job, "RUNNING")
    pid = idle.pid(job)
    kill(idle.daemon("worker-1")["pid"], signal.SIGTERM)
    go.touch()
    eventually(lambda: not os.path.exists(f"/proc/{pid}"))
    assert idle.up().wait(job, "FAILED")["exit_code"] == 5
    assert idle.logs(job) == "late\n"


def test_up_keeps_its_settings_and_changes_them_only_when_down(idle):
    first = idle.up("--workers", 2, "--cpus", 3).info
    assert idle.up().info == first
    assert "stoker down" in idle.cli("up", "--cpus", 5, code=1).stderr
    idle.cli("down")
    assert [node["offer"]["cpus"] for node in idle.up("--cpus", 5).json("node", "list")] == [5, 5]


def test_a_worker_that_has_left_no_longer_counts(idle):
    idle.up("--workers", 2, "--declare-gpus", 1).cli("down")
    assert len(idle.up("--workers", 1, "--declare-gpus", 0).json("node", "list")) == 1
    idle.cli("submit", "--gpus", 1, "--", "true", code=1)


def test_up_replaces_a_port_that_was_taken_meanwhile(idle):
    host, port = idle.up().info["endpoint"].split(":")
    idle.cli("down")
    with socket.create_server((host, int(port))):
        assert idle.up().info["endpoint"] != f"{host}:{port}"
        idle.cli("run", "--", "true")


def test_a_job_waits_while_its_node_cannot_see_the_store(idle):
    [mark] = idle.up().home.glob("cluster/store/*/format")
    hidden = mark.rename(mark.with_name("hidden"))
    job = idle.submit({"command": "true"})
    idle.until(job, lambda status: "is not visible here" in status["reason"])
    hidden.rename(mark)
    assert len(idle.wait(job)["attempts"]) == 1
