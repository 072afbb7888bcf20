"""`exec`, `shell` and `logs -f`, on two workers."""

import os
import queue
import random
import re
import signal
import subprocess
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import grpc
import pytest
from grpc_client import Api
from harness import PATIENCE, PYTHON, Cluster, end_reasons, eventually, is_alive, kill, leads
from terminal import Terminal


@pytest.fixture(scope="module")
def two_nodes(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("interactive"))
    yield cluster.up("--workers", 2, "--schedulers", 2, "--cpus", 4, "--declare-gpus", 1)
    cluster.close()


@pytest.fixture
def nodes(two_nodes):
    """Two workers with a declared GPU each, and no live job."""
    yield two_nodes
    two_nodes.cancel_all()


def running(cluster, **settings):
    job = cluster.submit({"command": "sleep 600"} | settings)
    cluster.until_state(job, "RUNNING")
    return job


@pytest.fixture
def job(nodes):
    return running(nodes)


def inside(cluster, job, script="exec sleep 600", **options):
    """The CLI, and the pid of its command, once that runs."""
    options = {"stdin": subprocess.PIPE} | options
    visitor = cluster.start("exec", job, "--", "sh", "-c", f"echo $$; {script}", **options)
    return visitor, int(visitor.stdout.readline())


def leader_of(cluster):
    schedulers = [each for each in cluster.info["processes"] if each["role"] == "scheduler"]
    return next(each for each in schedulers if leads(each["metrics_url"]))


def test_a_command_has_its_replicas_variables_and_folder_and_passes_on_its_code(nodes):
    nodes.cli("secret", "set", "KEY", input="hunter2")
    settings = {"replicas": 2, "resources": {"gpus": 1}, "env": {"A": "b"}, "secrets": ["KEY"]}
    job = running(nodes, command="echo $RANK > mine; echo ready; sleep 600", **settings)
    eventually(lambda: nodes.cli("logs", job, "--rank=all").stdout.count("ready") == 2)
    script = 'echo $RANK $A $KEY "$1" $(cat mine); echo oops > /dev/stderr; [ -t 0 ] || exit 7'
    result = nodes.cli("exec", job, "--rank", 1, "--", "sh", "-c", script, "-", "a  --b", code=7)
    assert (result.stdout, result.stderr) == ("1 b hunter2 a  --b 1\n", "oops\n")
    assert nodes.cli("exec", job, "--", "cat", "mine").stdout == "0\n"
    nodes.cli("exec", job, "--", "sh", "-c", "kill -9 $$", code=137)
    assert "absent" in nodes.cli("exec", job, "--", "absent", code=127).stderr
    assert nodes.logs(job) == "ready\n"
    entry = nodes.json("audit", "--last", 4)[0]
    assert (entry["action"], entry["target"]) == ("ExecJob", f"job {job}")
    assert re.fullmatch(r"rank 1, on worker-\d: sh", entry["detail"])


def test_a_command_starts_as_soon_as_its_worker_has_attached(nodes, job):
    start = time.monotonic()
    nodes.cli("exec", job, "--", "true")
    assert time.monotonic() - start < 8  # The scheduler gives a worker 10 s to come.


def test_pipes_carry_any_bytes_both_ways_and_their_end(nodes, job):
    data = random.Random(1).randbytes(8 << 20)
    with nodes.start("exec", job, "--", "tee", "/dev/stderr", stdin=-1, text=False) as copier:
        assert copier.communicate(data, timeout=PATIENCE) == (data, data)
    assert copier.returncode == 0
    with nodes.start("exec", job, "--", "head", "-c1", stdin=-1, text=False) as early:
        assert early.communicate(data, timeout=PATIENCE) == (data[:1], b"")
    assert early.returncode == 0
    packer = subprocess.Popen(["tar", "c", "text.txt"], cwd=nodes.folder, stdout=subprocess.PIPE)
    with packer, nodes.start("exec", job, "--", "tar", "x", stdin=packer.stdout) as unpacker:
        assert unpacker.wait(PATIENCE) == 0
    copy = nodes.cli("exec", job, "--", "cat", "text.txt").stdout
    assert copy == (nodes.folder / "text.txt").read_text()


def test_what_a_command_leaves_running_does_not_hold_the_caller(nodes, job):
    assert nodes.cli("exec", job, "--", "sh", "-c", "sleep 600 & echo left").stdout == "left\n"
    nodes.cli("exec", job, "--", "sh", "-c", "yes & exit 3", code=3)


def test_a_side_that_does_not_read_holds_up_its_writer_and_nothing_else(nodes):
    job = running(nodes, resources={"gpus": 1})
    script = "dd if=/dev/zero bs=64K count=16K & echo $! >&2; wait"
    visitor, pid = inside(nodes, job, script, text=False)
    writer = int(visitor.stderr.readline())
    sent = 0

    def send():
        nonlocal sent
        with suppress(BrokenPipeError):
            while sent < 1 << 30:
                sent += os.write(visitor.stdin.fileno(), bytes(1 << 16))

    (sender := threading.Thread(target=send)).start()
    try:
        # Both workers go on taking orders, and meanwhile a gigabyte could have passed each way.
        for _ in range(3):
            nodes.wait(nodes.submit({"command": "true", "replicas": 7}))
        assert nodes.cli("exec", job, "--", "echo", "served").stdout == "served\n"
        written = int(re.search(r"wchar: (\d+)", Path(f"/proc/{writer}/io").read_text())[1])
        assert 0 < written < 64 << 20 and 0 < sent < 64 << 20
    finally:
        visitor.kill()
        sender.join()
        visitor.communicate()
    eventually(lambda: not is_alive(pid) and not is_alive(writer), "the hang-up")


# With no children: a shell that is suspended in the middle of a vfork never reports it.
SHOW_SIZE = """
import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGWINCH])
print("listening")
while signal.sigwait([signal.SIGWINCH]):
    print(*reversed(os.get_terminal_size()))
"""


def test_a_terminal_has_its_size_type_keys_and_job_control(nodes, job):
    with Terminal(nodes, "exec", job, "--", "bash", "--norc", size=(30, 100)) as terminal:
        terminal.expect(r"[$#] ")
        terminal.type("echo $TERM $(stty size) $(tty) > /dev/stderr\r")
        terminal.expect(r"vt220 30 100 /dev/pts/\d+\r\n")
        terminal.type(f"{PYTHON} {nodes.write('size.py', SHOW_SIZE)}\r")
        terminal.expect("listening")
        terminal.resize((41, 123))
        terminal.expect("41 123")
        terminal.type("\x1a")
        terminal.expect("Stopped")
        terminal.type("kill -9 %1; sh -c 'echo s$?; exec sleep 600'\r")
        terminal.expect("s0")
        terminal.type("\x03")
        terminal.expect(r"\^C")
        terminal.type("echo code $?; seq 30000; exit 9\r")
        terminal.expect("code 130")
        assert terminal.end() == 9
        assert "".join(f"{number}\r\n" for number in range(1, 30001)) in terminal.shown
        assert terminal.is_as_found()


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGHUP, "cancel"])
def test_a_terminal_is_left_as_it_was_found_and_the_command_is_ended(nodes, job, how):
    script = "trap '' HUP; echo pid $$.; exec sleep 600"
    with Terminal(nodes, "exec", job, "--", "sh", "-c", script) as terminal:
        pid = int(terminal.expect(r"pid (\d+)\.")[1])
        assert not terminal.is_as_found()
        nodes.cli("cancel", job) if how == "cancel" else terminal.process.send_signal(how)
        assert terminal.end() == (125 if how == "cancel" else -how)
        assert terminal.is_as_found()
    eventually(lambda: not is_alive(pid), "the hang-up")


def test_only_its_owner_enters_a_job_and_only_while_it_runs(nodes):
    [made] = nodes.json("token", "create", "--user", "owner")
    owner, other = nodes.using(token=made["secret"]), nodes.using(token=nodes.token("other"))
    job = running(owner)
    held, ended = (owner.submit({"command": "true"}, *flags) for flags in (["--hold"], []))
    owner.wait(ended)
    for caller, arguments, words in [
        (other, [job, "--", "id"], "only they may enter it"),
        (nodes, [job, "--", "id"], "only they may enter it"),
        (owner, [held, "--", "id"], f"job {held} is held, and only a running job can be entered"),
        (owner, [ended, "--", "id"], f"job {ended} has succeeded, and only a running job"),
        (owner, [job, "--rank", 1, "--", "id"], "has only rank 0"),
        (owner, [99999, "--", "id"], "there is no job"),
        (owner, [job], "put it after `--`"),
        (owner, [job, "--wrong", "--", "id"], "--wrong"),
    ]:
        assert words in caller.cli("exec", *arguments, code=125).stderr
    visitor, pid = inside(owner, job)
    nodes.cli("token", "revoke", made["token"]["id"])
    assert "has been revoked" in visitor.communicate(timeout=PATIENCE)[1]
    eventually(lambda: not is_alive(pid), "the hang-up")


def test_a_caller_is_told_that_the_job_was_preempted_or_has_finished(nodes):
    job = running(nodes, command="until [ -e done ]; do sleep 0.05; done")
    visitor, _ = inside(nodes, job)
    nodes.cli("preempt", job)
    error = visitor.communicate(timeout=PATIENCE)[1]
    assert error == f"error: job {job} has stopped, which ended the command: preempted\n"
    assert visitor.returncode == 125
    nodes.until(job, lambda status: len(status["attempts"]) == 2)
    result = nodes.cli("exec", job, "--", "sh", "-c", "touch done; sleep 600", code=125)
    assert f"job {job} has finished" in result.stderr
    assert end_reasons(nodes.wait(job)) == ["PREEMPTED", "SUCCEEDED"]


def test_a_user_has_at_most_32_commands_inside_jobs(nodes):
    user = nodes.using(token=nodes.token("busy"))
    job = running(user)
    with Api(leader_of(nodes)["address"], user.env["STOKER_TOKEN"]) as api, ExitStack() as stack:
        calls = []
        for _ in range(32):
            requests = queue.Queue()
            requests.put(api.request("ExecJob", {"id": job, "command": {"words": ["cat"]}}))
            stack.callback(requests.put, None)
            calls.append(api.stream("ExecJob", iter(requests.get, None)))
        assert all(next(call).output.started for call in calls)
        assert "which is the limit" in user.cli("exec", job, "--", "true", code=125).stderr
        large = api.request("ExecJob", {})
        large.input.data = bytes(65537)
        requests.put(large)
        with pytest.raises(grpc.RpcError, match="at most 64"):
            next(calls[-1])
        eventually(lambda: user.cli("exec", job, "--", "true", code=None).returncode == 0)


def free_gpus(cluster):
    return sum(node["free_gpus"] for node in cluster.json("node", "list"))


def test_a_shell_waits_for_its_allocation_and_gives_it_back(nodes):
    hog = running(nodes, replicas=2, resources={"gpus": 1})
    with Terminal(nodes, "shell", "--gpus", 1) as impatient:
        job = impatient.expect(r"job (\d+) \(shell\) is queued: waiting for 1 GPU")[1]
        impatient.type("\x03")
        assert impatient.end() == -signal.SIGINT
        assert nodes.state(job) == "CANCELLED"

    flags = ["--gpus", 1, "--cpus", 2, "--memory", "1G", "--time-limit", "1h"]
    with Terminal(nodes, "shell", *flags) as terminal:
        terminal.expect("is queued")
        nodes.cli("cancel", hog)
        job = terminal.expect(r"job (\d+) has 1 GPU and 2 CPUs on worker")[1]
        terminal.expect(r"[$#] ")
        terminal.type("echo on $CUDA_VISIBLE_DEVICES. $-; sleep 600 & exit 4\r")
        [gpu] = nodes.status(job)["attempts"][0]["replicas"][0]["gpus"]
        terminal.expect(rf"on {gpu}\. \w*im")
        assert terminal.end() == 4 and terminal.is_as_found()
    status = nodes.wait(job)
    assert (status["spec"]["time_limit"], status["attempts"][0]["output_parts"]) == ("3600s", [])
    eventually(lambda: free_gpus(nodes) == 2)
    assert nodes.cli("shell", input="echo $OMP_NUM_THREADS").stdout == "1\n"
    assert "GPU" in nodes.cli("shell", "--gpus", 9, code=125).stderr


@pytest.mark.parametrize("victim", ["the CLI", "the scheduler"])
def test_a_shell_that_is_cut_off_frees_its_gpu(nodes, victim):
    with Terminal(nodes, "shell", "--gpus", 1) as terminal:
        job = terminal.expect(r"job (\d+) has 1 GPU")[1]
        terminal.expect(r"[$#] ")
        terminal.type("trap '' HUP; echo s$?; sleep 600\r")
        terminal.expect("s0")
        assert free_gpus(nodes) == 1
        if victim == "the CLI":
            terminal.process.kill()
        else:
            kill(leader_of(nodes)["pid"], signal.SIGTERM)
            terminal.expect("lost the scheduler")
            assert terminal.end() == 125 and terminal.is_as_found()
            nodes.up()
    nodes.cli("wait", job, "--timeout", "1m", code=None)
    assert free_gpus(nodes) == 2


def test_a_command_ends_with_its_worker_and_the_job_goes_on(nodes, job):
    visitor, pid = inside(nodes, job)
    [attempt] = nodes.status(job)["attempts"]
    kill(nodes.daemon(attempt["replicas"][0]["node"])["pid"], signal.SIGTERM)
    assert "the connection to its worker was lost" in visitor.communicate(timeout=PATIENCE)[1]
    eventually(lambda: not is_alive(pid), "the hang-up")
    assert nodes.up().cli("exec", job, "--", "printenv", "STOKER_ATTEMPT").stdout == "1\n"


def test_a_command_goes_on_while_redis_is_away(by_hand):
    redis = by_hand.redis()
    by_hand.dial(scheduler := by_hand.scheduler(redis=redis.address).until_says("leading"))
    by_hand.worker().until_says("connected to")
    # The scheduler looks the job up once a second.
    visitor, _ = inside(by_hand, running(by_hand), "read word; sleep 1.5; echo $word")
    redis.kill()
    scheduler.until_says("cannot store its state")
    assert visitor.communicate("alive\n", timeout=PATIENCE) == ("alive\n", "")
    assert visitor.returncode == 0


COUNTER = """
trap 'printf "stopped at $n"; exit' TERM
for ((n = 1; ; n++)); do
  printf "$STOKER_ATTEMPT "; sleep 0.01 || :; echo $n
  [ ! -e {done} ] || exit 0
done
"""


def test_following_every_rank_through_a_preemption_and_a_failover_loses_and_repeats_nothing(nodes):
    done = nodes.folder / "done"
    job = running(nodes, command=COUNTER.format(done=done), replicas=2, resources={"gpus": 1})
    lines = []
    with nodes.start("logs", "-f", job, "--rank", "all", stderr=subprocess.STDOUT) as follower:

        def read_until(*wanted):
            while not set(wanted) <= set(lines):
                assert (line := follower.stdout.readline()), lines
                lines.append(line.rstrip("\n"))

        read_until("[0] 1 5", "[1] 1 5")
        nodes.cli("preempt", job)
        read_until("[0] 2 5", "[1] 2 5")
        kill(leader_of(nodes)["pid"], signal.SIGTERM)
        read_until("[0] 2 100", "[1] 2 100")
        done.touch()
        lines += follower.stdout.read().splitlines()
    assert follower.returncode == 0
    nodes.up()

    marks = [line for line in lines if line.startswith("---")]
    assert marks == ["--- attempt 1 ended: preempted ---", "--- attempt 2 ---"]
    border = lines.index(marks[0])
    assert not any(re.match(r"\[.\] 2 ", line) for line in lines[:border])
    assert not any(re.match(r"\[.\] (1 |stopped)", line) for line in lines[border:])
    for rank in range(2):
        stored = nodes.cli("logs", job, "--rank", rank).stdout.splitlines()
        assert [line[4:] for line in lines if line.startswith(f"[{rank}] ")] == stored
        second = [line for line in stored if line.startswith("2 ")]
        assert second == [f"2 {number + 1}" for number in range(len(second))]
        assert re.search(r"stopped at \d+$", stored[-len(second) - 1])
    as_json = nodes.json("logs", job, "--rank", "all")
    assert sorted(f"[{each['rank']}] {each['line']}" for each in as_json) == sorted(
        line for line in lines if line.startswith("[")
    )


def test_a_follower_sees_progress_bars_by_the_line_and_how_the_job_ended(nodes):
    job = nodes.submit({"command": r"printf '\r1%%\r2%%\r\n\r\nend\n\nlast'; exit 3"})
    result = nodes.cli("logs", "-f", job, "--rank", "all")
    assert result.stdout == "[0] 1%\n[0] 2%\n[0] \n[0] end\n[0] \n[0] last\n"
    assert re.fullmatch(rf"--- job {job} \(job\) has failed: .*3.* ---\n", result.stderr)
    assert "a number or `all`" in nodes.cli("logs", job, "--rank", "any", code=2).stderr
