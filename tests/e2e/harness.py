"""Real clusters for the tests, driven through the CLI as a user would."""

import copy
import itertools
import json
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import suppress
from pathlib import Path

import yaml

BUILD = Path(os.environ.get("STOKER_BUILD_DIR", "build")).resolve()
BIN = BUILD / "bin"
PYTHON = sys.executable
PATIENCE = 120
ADMIN_TOKEN = "the-first-admins-token"
WORKER_TOKEN = "the-token-of-all-workers"


def eventually(probe, what="the condition", pause=0.02):
    """Polls until `probe` gives something true, and returns that."""
    deadline = time.monotonic() + PATIENCE
    while not (result := probe()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(pause)
    return result


def state_in(folder):
    """The letter for the process or thread that has this folder in /proc."""
    return (folder / "stat").read_text().rpartition(") ")[2][0]


def is_alive(pid):
    folder = Path(f"/proc/{pid}")
    try:
        return len(list((folder / "task").iterdir())) > 1 or state_in(folder) != "Z"
    except OSError:
        return False


def freeze(pid):
    """A signal is only queued, and a thread may still answer a call before SIGSTOP reaches it."""

    def is_frozen():
        with suppress(FileNotFoundError, ProcessLookupError):  # A thread has just ended.
            return all(state_in(task) in "TZ" for task in Path(f"/proc/{pid}/task").glob("*"))
        return False

    os.kill(pid, signal.SIGSTOP)
    eventually(is_frozen, f"process {pid} to stop", pause=0.001)


def send(pid, how):
    if how == signal.SIGSTOP:
        freeze(pid)
    else:
        os.kill(pid, how)


def kill(pid, how=signal.SIGKILL):
    os.kill(pid, how)
    eventually(lambda: not is_alive(pid), f"process {pid} to exit")


# Below the range of outgoing connections, and below the one that `up` draws from. Each process of a
# parallel run has its own part.
RUNNER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
OWN_PORTS = range(15000 + RUNNER, 20000, int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1)))
PORTS = itertools.cycle(random.SystemRandom().sample(OWN_PORTS, k=len(OWN_PORTS)))


def free_port():
    """None is given again before all others have been, as its taker may not listen yet."""
    while True:
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port := next(PORTS)))
            return port


def loopback():
    return f"127.0.0.1:{free_port()}"


def fetch(url):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(url, timeout=PATIENCE) as response:
        return response.read().decode()


def clean_environment():
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("STOKER_") and name != "CUDA_VISIBLE_DEVICES"
    }


def train_job(steps, family="gpt2", **settings):
    return {
        "train": {
            "model": {"family": family, "layers": 2, "heads": 2, "hidden_size": 32},
            "data": {"path": "text.txt"},
            "sequence_length": 32,
            "batch_size": 8,
            "steps": steps,
            "optimizer": {"learning_rate": 3e-3},
        },
        "resources": {"cpus": 1},
    } | settings


class Cluster:
    """A STOKER_HOME, and beside it the folder that the user works in."""

    program = BIN / "stoker"

    def __init__(self, root):
        self.home = root / "home"
        self.folder = root / "user"
        self.folder.mkdir()
        self.env = clean_environment() | {"STOKER_HOME": str(self.home)}
        self.info = None
        words = "the stoker feeds coal to a fire and steam turns wheels.\n".split(" ")
        self.write("text.txt", " ".join(random.Random(1).choices(words, k=4000)))

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def start(self, *arguments, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
        command = [self.program, *map(str, arguments)]
        return subprocess.Popen(command, cwd=self.folder, env=self.env, **options)

    def cli(self, *arguments, code=0, input=""):
        with self.start(*arguments, stdin=subprocess.PIPE) as process:
            try:
                out, err = process.communicate(input, timeout=PATIENCE * 4)
            finally:
                process.kill()
        assert code in (None, process.returncode), f"exit {process.returncode}\n{out}\n{err}"
        return subprocess.CompletedProcess(process.args, process.returncode, out, err)

    def json(self, *arguments, code=0):
        output = self.cli(*arguments, "--json", code=code).stdout
        return [json.loads(line) for line in output.splitlines()]

    def up(self, *flags):
        [self.info] = self.json("up", *flags)
        return self

    def token(self, user, role="user"):
        return self.cli("token", "create", f"--user={user}", "--role", role).stdout.strip()

    def using(self, **variables):
        """The same cluster, for a CLI with other STOKER_ variables. None unsets one."""
        other = copy.copy(self)
        merged = self.env | {f"STOKER_{name.upper()}": value for name, value in variables.items()}
        other.env = {name: str(value) for name, value in merged.items() if value is not None}
        return other

    def daemon(self, name):
        return next(process for process in self.info["processes"] if process["name"] == name)

    def submit(self, job, *flags):
        return int(self.cli("submit", self.write("job.yaml", yaml.dump(job)), *flags).stdout)

    def status(self, job):
        return self.json("status", job)[0]

    def state(self, job):
        return self.status(job)["state"].removeprefix("JOB_STATE_")

    def until(self, job, holds, what="the job"):
        def probe():
            status = self.status(job)
            assert holds(status) or "end_time" not in status, f"it ended first: {status}"
            return holds(status) and status

        return eventually(probe, what)

    def until_saved(self, job, attempt=1):
        def has_saved(status):
            return attempt in [checkpoint["attempt"] for checkpoint in status["checkpoints"]]

        return self.until(job, has_saved, f"a checkpoint of attempt {attempt}")

    def until_state(self, job, state):
        return self.until(job, lambda status: status["state"] == f"JOB_STATE_{state}", state)

    def until_step(self, job, step):
        return self.until(job, lambda status: status["progress"]["step"] >= step, f"step {step}")

    def until_logged(self, job, text, times=1):
        eventually(lambda: self.logs(job).count(text) >= times, f"{text!r} in the log")

    def wait(self, job, state="SUCCEEDED"):
        [status] = self.json("wait", job, "--timeout", "8m", code=None)
        assert status["state"] == f"JOB_STATE_{state}", (status, self.logs(job))
        return status

    def logs(self, job):
        return self.cli("logs", job).stdout

    def pid(self, job):
        return self.status(job)["attempts"][-1]["replicas"][0]["pid"]

    def cancel_all(self):
        if live := [job["id"] for job in self.json("jobs")]:
            self.cli("cancel", *live, code=None)
            self.cli("wait", *live, code=None)

    def close(self):
        if self.info:
            self.cli("down")
        for log in self.home.glob("cluster/*/log"):
            check_no_sanitizer_spoke(log.read_text())


def files_in(folder):
    """Each file's contents by its path, less any that a daemon renames or removes meanwhile."""
    files = {}
    for parent, _, names in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            with suppress(FileNotFoundError):
                if path.is_file():
                    files[path] = path.read_bytes()
    return files


def lose(folder):
    """Deletes it in one step, since a job or its supervisor may still be writing there."""
    shutil.rmtree(Path(folder).rename(f"{folder}.lost"))


def leads(metrics_url):
    """Waits for ever on a frozen scheduler."""
    with suppress(OSError):
        return "stoker_scheduler_leader 1" in fetch(metrics_url)
    return False


class Gate:
    """A job that prints "waiting", runs until it is let through, and then prints "through"."""

    def __init__(self, cluster, *flags):
        self.cluster = cluster
        self.path = cluster.folder / f"gate-{os.urandom(4).hex()}"
        wait = f"until [ -e {self.path} ]; do sleep 0.05; done"
        self.id = cluster.submit({"command": f"echo waiting; {wait}; echo through"}, *flags)
        cluster.until_logged(self.id, "waiting")
        self.pid = eventually(lambda: cluster.pid(self.id))

    def pass_unbroken(self):
        """Lets it through, and checks that it ran once, in the process that it began in."""
        self.path.touch()
        [attempt] = self.cluster.wait(self.id)["attempts"]
        assert attempt["replicas"][0]["pid"] == self.pid
        assert self.cluster.logs(self.id) == "waiting\nthrough\n"


class Daemon:
    """A process with a folder, in which it keeps its log."""

    def __init__(self, folder, command, env, address):
        self.folder, self.command, self.env, self.address = folder, command, env, address
        self.port = int(address.rpartition(":")[2])
        self.start()

    def start(self):
        self.folder.mkdir(exist_ok=True)
        with (self.folder / "log").open("a") as log:
            command = list(map(str, self.command))
            self.process = subprocess.Popen(
                command, env=self.env, cwd=self.folder, stdout=log, stderr=log
            )

    def kill(self):
        self.process.kill()
        self.process.wait()

    def signal(self, how):
        self.process.send_signal(how)

    def log(self):
        return (self.folder / "log").read_text()

    def until_says(self, words):
        def has_said():
            is_running = self.process.poll() is None
            assert words in self.log() or is_running, self.log()
            return words in self.log()

        eventually(has_said, f"{self.folder.name} to say {words!r}")
        return self

    def until_refuses(self, words, code=1):
        assert self.until_says(words).process.wait(PATIENCE) == code


class ByHand(Cluster):
    """A cluster whose daemons are started one by one, and set by variables."""

    def __init__(self, root):
        super().__init__(root)
        self.root = root
        self.env["STOKER_TOKEN"] = ADMIN_TOKEN
        self.daemons = []

    def launch(self, role, command, address, variables):
        folder = self.root / f"{role}-{len(self.daemons)}"
        env = self.env | {f"STOKER_{name.upper()}": str(value) for name, value in variables.items()}
        self.daemons.append(Daemon(folder, command, env, address))
        return self.daemons[-1]

    def redis(self, *settings, program="redis-server"):
        """A durable one, unless `settings` say otherwise. In those, {port} is its own."""
        address = loopback()
        lines = ["bind 127.0.0.1", "port {port}", "set-proc-title no"]
        if program == "redis-server":
            lines += ["appendonly yes", "appendfsync always", 'save ""']
        path = self.root / f"redis-{len(self.daemons)}.conf"
        path.write_text("\n".join([*lines, *settings]).replace("{port}", address.split(":")[1]))
        daemon = self.launch(program, [program, path], address, {})
        # A scheduler that came first would log an outage, which a test could take for its own.
        return daemon.until_says("Ready to accept" if program == "redis-server" else "+monitor")

    def scheduler(self, **variables):
        defaults = {
            "listen": loopback(),
            "metrics_listen": loopback(),
            "store": self.root / "store",
            "worker_token": WORKER_TOKEN,
        }
        variables = defaults | variables
        return self.launch("scheduler", [BIN / "stoker-scheduler"], variables["listen"], variables)

    def dial(self, *schedulers):
        """Leads the CLI to them, and the workers that are started from now on."""
        self.env["STOKER_ENDPOINT"] = ",".join(scheduler.address for scheduler in schedulers)

    def worker(self, **variables):
        defaults = {"name": "worker", "directory": ".", "cpus": 8, "metrics_listen": loopback()}
        # An empty `job_account` has a root worker isolate its jobs.
        variables = defaults | {"token": WORKER_TOKEN, "job_account": os.geteuid()} | variables
        address = variables["metrics_listen"]
        return self.launch("worker", [BIN / "stoker-worker"], address, variables)

    def close(self):
        for daemon in self.daemons:
            daemon.kill()
        ours = f"\0supervise\0{self.root}/"
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if ours in (process / "cmdline").read_text(errors="replace"):
                    kill(int(process.name), signal.SIGUSR1)
        for daemon in self.daemons:
            check_no_sanitizer_spoke(daemon.log())


def check_no_sanitizer_spoke(log):
    assert "Sanitizer" not in log and "runtime error" not in log, log


def has_room_for_copies(folder):
    """A worker keeps no checkpoint of a stopped job on a disk that is nearly full."""
    disk = shutil.disk_usage(folder)
    return disk.free > min(8 << 30, disk.total / 10) + (1 << 30)


def end_reasons(status):
    return [attempt["end_reason"].removeprefix("END_REASON_") for attempt in status["attempts"]]
