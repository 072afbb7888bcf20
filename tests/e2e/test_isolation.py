"""A root worker keeps jobs apart, and within what they asked for."""

import os
import pwd
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from fake_gpus import FakeGpus
from harness import (
    BIN,
    WORKER_TOKEN,
    ByHand,
    end_reasons,
    eventually,
    files_in,
    is_alive,
    kill,
    train_job,
)

pytestmark = pytest.mark.skipif(
    os.geteuid() != 0 or subprocess.run(["unshare", "--mount", "true"]).returncode != 0,
    reason="only root, with the right to make namespaces, can isolate jobs",
)
PYTHON = "/usr/bin/python3"  # One that every account can run.
CAROL = 4321
HAS_CGROUPS = "STOKER_TEST_CGROUPS" in os.environ

# The worker gets a /dev with GPUs in it, and an /etc/passwd with one more person.
MACHINE = f"""
    mount -t tmpfs -o mode=755 dev dev; cp -a /dev/null /dev/zero /dev/urandom /dev/tty dev
    for gpu in nvidia0 nvidia1 nvidia2 nvidia3 nvidiactl; do cp -a /dev/null dev/$gpu; done
    mkdir dev/pts dev/shm; mount --bind /dev/pts dev/pts; cp -a /dev/ptmx /dev/std* /dev/fd dev
    mount --rbind dev /dev
    {{ cat /etc/passwd; echo carol:x:{CAROL}:{CAROL}::/tmp:/bin/sh; }} > passwd
    mount --bind passwd /etc/passwd
"""
# What a container's root has, at the `baseline` level of Kubernetes.
IN_A_POD = "setpriv --bounding-set=-all,+chown,+dac_override,+fowner,+kill,+setgid,+setuid"


class Rooted(ByHand):
    """Its workers leave the machine's cgroups alone, unless scripts/check-cgroups made it."""

    setting = "exec"

    def launch(self, role, command, address, variables):
        if role == "worker":
            hiding = "" if HAS_CGROUPS else "mount -t tmpfs -o ro none /sys/fs/cgroup;"
            script = f'{hiding} {self.setting} "$@"'
            command = ["unshare", "--mount", "sh", "-ec", script, "-", *command]
        return super().launch(role, command, address, variables)


class Lab(Rooted):
    """One root worker, in a folder that anybody may enter, and two users."""

    def __init__(self, wrapper="", **flags):
        super().__init__(Path(tempfile.mkdtemp(prefix="stoker-lab-")))
        self.root.chmod(0o755)
        self.env |= FakeGpus(self.root / "gpus", "h100,h100,h100,h100").env
        self.keys = self.write("keys", "[default]\naws_secret_access_key = the-workers-key\n")
        self.env |= {"AWS_SHARED_CREDENTIALS_FILE": str(self.keys), "PATH": os.defpath}
        self.dial(self.scheduler(redis=self.redis().address))
        self.setting = f"mkdir -p dev; {MACHINE} exec {wrapper}"
        self.node = self.worker(**{"job_account": "", "directory": "work"} | flags)
        self.node.until_says("connected to")
        self.alice, self.bob = self.user("alice"), self.user("bob")

    def user(self, name):
        return self.using(token=self.token(name))

    def offer(self):
        return self.json("node", "list")[0]["offer"]

    def close(self):
        self.cancel_all()
        super().close()
        shutil.rmtree(self.root)


@pytest.fixture(scope="module")
def lab():
    yield (lab := Lab(max_log_size="1MiB", max_job_disk="64MiB"))
    lab.close()


@pytest.fixture(scope="module")
def pod():
    yield (lab := Lab(IN_A_POD))
    lab.close()


@pytest.fixture
def limited(lab):
    if not HAS_CGROUPS:
        pytest.skip("scripts/check-cgroups runs this, in a virtual machine")
    assert lab.offer()["isolated"], lab.offer()["isolation_gaps"]
    return lab


@pytest.fixture
def by_hand(tmp_path):
    yield (cluster := Rooted(tmp_path))
    cluster.close()


def run(user, script, state="SUCCEEDED", **settings):
    """The job's status, with its log."""
    job = user.submit({"command": script} | settings)
    return user.wait(job, state) | {"log": user.logs(job)}


def test_a_job_runs_as_its_users_account_or_a_uid_of_that_users_own_and_never_as_root(lab):
    script = (
        "echo $(id -u) $(id -G) $USER; touch ~/a ./a $STOKER_OUTPUT_DIR/a; echo -n >/dev/stdout"
    )
    users = {"alice": lab.alice, "bob": lab.bob} | {n: lab.user(n) for n in ("root", "daemon")}
    uids = []
    for name, user in users.items():
        uid, groups, called = run(user, script)["log"].split()
        assert (groups, called) == (uid, name)
        uids.append(int(uid))
    assert len(set(uids)) == 4 and not set(uids) & {each.pw_uid for each in pwd.getpwall()}
    assert run(lab.alice, "id -u")["log"] == f"{uids[0]}\n"
    assert run(lab.user("carol"), "echo $(id -u) $HOME")["log"] == f"{CAROL} /tmp\n"


@pytest.mark.parametrize("machine", ["lab", "pod"])
def test_neither_of_two_users_can_read_signal_or_enter_the_others_job(request, machine):
    lab = request.getfixturevalue(machine)
    lab.wait(lab.submit({"command": "echo private > $STOKER_OUTPUT_DIR/result"}))
    victim = """
        echo private | tee notes $STOKER_CHECKPOINT_DIR/state $STOKER_OUTPUT_DIR/model
        echo '{"step": 1, "checkpoint": ".", "private": 1}' >> $STOKER_METRICS_FILE
        exec sleep 999
    """
    jobs = [user.submit({"command": victim}) for user in (lab.alice, lab.bob)]
    for job in jobs:
        lab.until(job, lambda status: status["checkpoints"])

    for user, own, other in (lab.alice, *jobs), (lab.bob, *reversed(jobs)):
        pid, work = lab.pid(other), lab.node.folder / "work"
        [folder] = work.glob(f"attempts/{other}-*")
        files = [path for path, contents in files_in(folder).items() if b"private" in contents]
        assert len(files) >= 7
        files += [f"/proc/{pid}/{name}" for name in ("environ", "cwd/notes", "mem", "fd/1")]
        files += [work / "worker.json", work / "accounts.json"]
        files += [f"/proc/{lab.node.process.pid}/environ"]
        if machine == "lab":
            files += [*(lab.root / "store").rglob("result"), f"/proc/{pid}/cmdline"]
        script = f"""
            for file in {" ".join(map(str, files))}; do
              if (exec < $file) 2>&-; then echo read $file; fi
            done
            for folder in {work} {work}/attempts {folder}/work; do ls $folder 2>&- || true; done
            touch {folder}/checkpoints/planted {folder}/rank-0/planted 2>&- && echo wrote
            for pid in {pid} {lab.node.process.pid} $PPID; do kill $pid 2>&- && echo killed; done
            nsenter --target {pid} --mount true 2>&- && echo entered
            env | grep -e {WORKER_TOKEN} -e AWS_ || true
        """
        job = user.submit({"command": script})
        user.wait(job)
        # With a view of its own, it is shown the way to its own folder.
        assert [
            w for w in user.logs(job).split() if not w.startswith((f"{job}-", "attempts"))
        ] == []
        assert is_alive(pid)
        assert "private" not in user.cli("logs", other, code=1).stdout
        assert user.cli("exec", other, "--", "cat", "notes", code=125).stdout == ""
        inside = user.cli("exec", own, "--", "sh", "-c", "cat notes; id -u").stdout.split()
        assert inside == ["private", str(Path(f"/proc/{lab.pid(own)}").stat().st_uid)]
    lab.cancel_all()


def test_a_job_sees_neither_its_users_other_jobs_nor_the_workers_credential_files(lab):
    first = lab.alice.submit({"command": "echo private > notes; echo $PWD; sleep 999"})
    folder = eventually(lambda: lab.logs(first)).strip()
    assert run(lab.alice, f"cat {lab.keys}; [ ! -e {folder}/notes ]")["log"] == ""
    lab.cancel_all()


def test_a_link_gets_none_of_roots_files_stored(lab):
    secret = lab.node.folder / "work/worker.json"
    script = f"""
        cd $STOKER_OUTPUT_DIR; ln -s {secret} file; ln -s {secret.parent} folder; echo mine > own
        ln -s {secret.parent} $STOKER_CHECKPOINT_DIR/step-1
        echo '{{"step": 1, "checkpoint": "step-1"}}' >> $STOKER_METRICS_FILE
    """
    status = run(lab.alice, script)
    assert status["checkpoints"] == [] and "behind a link" in status["log"]
    lab.alice.cli("export", status["id"], "linked")
    assert [path.name for path in (lab.folder / "linked").iterdir()] == ["own"]


def test_w6_a_job_can_open_only_its_own_gpus_whose_files_are_in_another_order(lab):
    script = "cd /dev; for gpu in nvidia*; do if (exec < $gpu) 2>&-; then echo $gpu; fi; done"
    assert run(lab.alice, script)["log"] == "nvidiactl\n"
    status = run(lab.alice, script, resources={"gpus": 1})
    assert status["attempts"][0]["replicas"][0]["gpus"] == [FakeGpus.uuid(0)]
    assert status["log"] == "nvidia1\nnvidiactl\n"


def test_the_kernel_kills_at_the_memory_limit_and_the_job_says_so(limited):
    # The shell would go on without its child, and the child is gone between two polls.
    script = f"{PYTHON} -c 'bytearray(b\"x\") * (1 << 30)' || true; sleep 999"
    status = run(limited.alice, script, "FAILED", resources={"memory": "32MiB"})
    assert end_reasons(status) == ["OUT_OF_MEMORY"] and "limit of 32.0 MiB" in status["reason"]
    assert int(status["attempts"][0]["replicas"][0]["peak_memory_bytes"]) < 48 << 20
    # Files that pass through the page cache do not count.
    run(
        limited.alice,
        "head -c 48M /dev/zero > large; cat large >/dev/null",
        resources={"memory": "32MiB"},
    )


def test_without_cgroups_memory_is_polled_and_the_node_says_what_is_lacking(pod):
    script = f"{PYTHON} -c 'import time; x = b\"x\" * (200 << 20); time.sleep(999)'"
    status = run(pod.alice, script, "FAILED", resources={"memory": "32MiB"})
    assert end_reasons(status) == ["OUT_OF_MEMORY"]
    assert not pod.offer()["isolated"]
    assert "on worker, a job can open others' GPUs" in pod.cli("node", "list").stderr


def test_a_job_is_held_to_its_cpus_and_its_cgroup_goes_with_a_killed_supervisor(limited):
    job = limited.alice.submit(
        {"command": "env -i setsid sleep 999 & echo $!; wait"}, "--set", "resources.cpus=3"
    )
    detached = int(eventually(lambda: limited.logs(job)))
    lines = [line.split(":") for line in Path(f"/proc/{detached}/cgroup").read_text().split()]
    [(controllers, group)] = [
        (names, group) for _, names, group in lines if "stoker" in group and "memory" not in names
    ]
    folder = Path(f"/sys/fs/cgroup/{controllers}{group}")
    quota = folder / ("cpu.cfs_quota_us" if controllers else "cpu.max")
    assert quota.read_text().split()[0] == "300000"

    supervisor = Path(f"/proc/{limited.pid(job)}/stat").read_text().rpartition(") ")[2].split()[1]
    kill(int(supervisor))
    limited.wait(job, "FAILED")
    assert not is_alive(detached) and not folder.exists()


def test_a_log_past_its_limit_keeps_its_start_and_its_end(lab):
    log = run(lab.alice, "seq 1000000; echo the cause")["log"]
    assert log.startswith("1\n2\n") and log.endswith("999999\n1000000\nthe cause\n")
    assert "reached its limit of 1.0 MiB" in log and "5.3 MiB left out" in log
    assert len(log) < 1.3 * (1 << 20)


@pytest.mark.parametrize("resources, limit", [({"disk": "8MiB"}, "8.0"), ({}, "64.0")])
def test_a_job_past_its_disk_limit_is_killed_with_the_figures(lab, resources, limit):
    script = "fallocate -l 80MiB $STOKER_CHECKPOINT_DIR/large; sleep 999"
    reason = run(lab.alice, script, "FAILED", resources=resources)["reason"]
    assert f"killed for using 80.0 MiB of disk, over its limit of {limit} MiB" in reason


@pytest.mark.parametrize("machine", ["lab", "pod"])
def test_a_program_saves_on_a_stop_and_can_write_over_what_it_gets_back(request, machine):
    alice = request.getfixturevalue(machine).alice
    alice.write("project/save.py", SAVE_ON_STOP)
    job = {"command": f"cd . && {PYTHON} save.py | cat", "workdir": "project"}
    job = alice.submit(job | {"setup": "touch ~/installed save.py"})
    for attempt in (1, 2):
        alice.until_logged(job, f"has {attempt - 1} lines")
        alice.cli("preempt", job)
    alice.until_logged(job, "has 2 lines")
    alice.cancel_all()


SAVE_ON_STOP = """
import os, pathlib, signal, time
stops = []
signal.signal(signal.SIGTERM, lambda *_: stops.append(True))
path = pathlib.Path(os.environ["STOKER_CHECKPOINT_DIR"], "deep/state")
print("has", len(path.read_text().split()) if path.exists() else 0, "lines")
while not stops:
    time.sleep(0.02)
path.parent.mkdir(exist_ok=True)
with path.open("a") as file:
    print("saved", file=file)
"""


def test_the_trainer_runs_as_its_user_even_from_behind_roots_own_folder(by_hand):
    assert by_hand.root.parent.stat().st_mode & 0o777 == 0o700
    by_hand.dial(by_hand.scheduler(redis=by_hand.redis().address))
    by_hand.worker(job_account="").until_says("connected to")
    job = by_hand.submit(train_job(10**6))
    by_hand.until_step(job, 2)
    assert Path(f"/proc/{by_hand.pid(job)}").stat().st_uid >= 70_000
    by_hand.cli("preempt", job)
    by_hand.until_logged(job, "esum")
    by_hand.cancel_all()


def test_a_configured_account_runs_every_job_and_a_wrong_one_is_refused(by_hand):
    by_hand.dial(by_hand.scheduler(redis=by_hand.redis().address))
    by_hand.worker(job_account="nobdy").until_refuses("has no account `nobdy`", code=2)
    by_hand.worker(job_account="nobody").until_says("connected to")
    assert by_hand.cli("run", "--", "id", "-un").stdout == "nobody\n"
    assert "all users' jobs run as `nobody`" in by_hand.cli("node", "list").stderr


def test_a_root_worker_that_cannot_change_its_uid_does_not_start(by_hand):
    command = ["setpriv", "--bounding-set=-setuid", BIN / "stoker-worker", "--directory=."]
    by_hand.launch("worker", command, "127.0.0.1:0", {}).until_refuses("so jobs would run as root")
