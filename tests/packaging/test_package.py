"""From the .deb to a cluster, on machines with a real systemd and no checkout."""

import json
import shlex
import subprocess

import pytest
from harness import BUILD, end_reasons, eventually
from machines import Machine

UNITS = "stoker-redis.service stoker-scheduler.service stoker-worker.service"
# It prints what it resumed from, and on SIGTERM takes a moment to save.
SAVER = """
cat "$STOKER_CHECKPOINT_DIR/state" 2>/dev/null || echo fresh
trap 'sleep 0.5; echo "saved by $STOKER_ATTEMPT" >"$STOKER_CHECKPOINT_DIR/state"; exit' TERM
echo waiting
while true; do sleep 0.05 || true; done
"""


@pytest.fixture(scope="module")
def pair(package, tmp_path_factory):
    """`head` has the scheduler and no worker, and `node` has joined it."""
    folder = tmp_path_factory.mktemp("machines")
    machines = []
    try:
        for name in ("head", "node"):
            machines.append(Machine(folder, name))
            machines[-1].install(package)
        head, node = machines
        head.wire_to(node)
        head.sudo("init --listen 0.0.0.0:7400 --no-worker")
        node.invitation = head.cli("node", "invite", "gpu 'one' $HOME").stdout.strip()
        node.sh(node.invitation, "alice")
        yield machines
    finally:
        for machine in machines:
            machine.close()


@pytest.fixture
def head(pair):
    yield pair[0]
    pair[0].cancel_all()


@pytest.fixture
def node(pair):
    return pair[1]


def start_saver(machine):
    job = machine.submit({"command": SAVER, "preemptible": True})
    machine.until_logged(job, "waiting")
    return job


def test_it_depends_on_the_libraries_and_not_on_cuda(package, unpacked):
    depends = subprocess.check_output(["dpkg-deb", "--field", package, "Depends"], text=True)
    assert "libssl" in depends and "libcurl4" in depends and "redis-tools" in depends
    assert "cublas" not in depends and "cuda" not in depends
    module = "lib/stoker/libstoker_cuda.so"
    if "STOKER_CUDA:BOOL=ON" in (BUILD / "CMakeCache.txt").read_text():
        assert "not found" not in subprocess.check_output(["ldd", unpacked / module], text=True)
    for name in ("stoker/monitoring/alerts.yaml", "doc/stoker/examples/tiny.yaml"):
        assert (unpacked / "share" / name).is_file()


def test_init_invite_join_and_the_main_job_over_tls(head, node, run_main_job):
    assert node.invitation.startswith("sudo stoker join 10.0.0.1:7400 --token ")
    [joined] = head.json("node", "list")
    assert (joined["name"], joined["address"]) == ("gpu 'one' $HOME", "10.0.0.2")
    assert node.listeners() == ["0.0.0.0:7402"]
    handshake = "openssl s_client -connect 10.0.0.1:7400 -alpn h2 -CAfile /etc/stoker/ca.crt"
    assert "Verification: OK" in node.sh(f"{handshake} -verify_ip 10.0.0.1 -brief 2>&1 >/dev/null")

    node.sh(f"test ! -e {shlex.quote(str(BUILD))}")
    assert run_main_job(head)["user"] == "alice"
    assert head.sh("stat -c '%U %a' ~alice/.stoker/client.json") == "alice 600\n"


def test_d5_jobs_outlive_a_restart_a_crash_and_an_upgrade(head, node, package):
    job = start_saver(head)
    pid = eventually(lambda: head.pid(job))

    def replace(machine, unit, how):
        before = machine.main_pid(unit)
        how()
        eventually(lambda: machine.main_pid(unit) not in (0, before), f"another {unit}")
        eventually(lambda: head.json("node", "list")[0]["state"] == "NODE_STATE_READY")

    replace(node, "worker", lambda: node.sh("systemctl restart stoker-worker"))
    replace(node, "worker", lambda: node.sh(f"kill -9 {node.main_pid('worker')}"))
    replace(head, "scheduler", lambda: head.install(package))
    replace(node, "worker", lambda: node.install(package))
    assert head.main_pid("worker") == node.main_pid("scheduler") == 0

    node.sh(f"kill -0 {pid}")
    assert (head.state(job), len(head.status(job)["attempts"])) == ("RUNNING", 1)
    assert head.logs(job) == "fresh\nwaiting\n"


def test_a_failed_join_says_why_and_leaves_a_working_node_as_it_was(head, node):
    before, job = node.settings(), start_saver(head)
    words = shlex.split(node.invitation)

    def join_with(flag, value, code=1):
        changed = list(words)
        if flag in changed:
            del changed[changed.index(flag) : changed.index(flag) + 2]
        refusal = node.sh(shlex.join([*changed, flag, value]), "alice", code)
        assert node.settings() == before
        return refusal

    users = head.cli("token", "create", "--user", "bob", "--role", "user").stdout.strip()
    assert "not a worker's" in join_with("--token", users)
    assert "token" in join_with("--token", "0" * 48)
    assert "fingerprint" in join_with("--fingerprint", "0" * 64)
    assert "control characters" in join_with("--name", "a\nSTOKER_INSECURE=true", code=2)
    assert "is not like `zone=a`" in join_with("--label", "zone", code=2)
    assert "/etc holds other files" in join_with("--directory", "/etc", code=2)
    # Only the worker itself can find this one out.
    refusal = join_with("--directory", "/etc/passwd/work")
    assert "/etc/passwd is a file" in refusal
    assert "is a node of the cluster at 10.0.0.1:7400" in node.sh("stoker init", code=1)
    assert "only root" in node.sh(shlex.join(words[1:]), "alice", code=1)

    assert node.sudo(shlex.join(words[2:]))["node"] == "gpu 'one' $HOME"
    assert node.settings() == before
    offer = ["--label=zone=a", "--label=rack=7", "--resource=tpu=4", "--disk=5G"]
    node.sudo(shlex.join([*words[2:], *offer]))
    offered = head.json("node", "list")[0]["offer"]
    assert (offered["labels"], offered["other"]) == ({"zone": "a", "rack": "7"}, {"tpu": 4})
    assert offered["disk_bytes"] == str(5 * 2**30)
    assert (head.state(job), len(head.status(job)["attempts"])) == ("RUNNING", 1)


def test_one_machine_from_installation_to_purge(boot, package):
    machine = boot("alone")
    machine.install(package)
    assert machine.listeners() == []
    machine.sh("rm -f /usr/bin/redis-server")  # The package does not depend on it.
    assert machine.sh(f"systemd-analyze verify {UNITS} 2>&1") == ""

    # A first try that fails leaves nothing in the way of the next.
    assert "Permission denied" in machine.sh("stoker init --store /var/log", code=1)
    other = {"endpoint": "127.0.0.1:7400", "token": "that-of-another-cluster"}
    logins = json.dumps({"format": 1, "clusters": [other]})
    machine.sh(f"mkdir .stoker; echo '{logins}' >.stoker/client.json", "alice")
    store = "/srv/it's a $store"
    (machine.path(store) / "lost+found").mkdir(parents=True)  # As on a fresh disk.
    first = machine.sudo(f"init --store {shlex.quote(store)}")
    assert machine.sh("cat .stoker/client.json.*", "alice") == logins + "\n"

    secrets = "/etc/stoker/*.env /etc/stoker/redis.conf /var/lib/stoker/{redis,scheduler} /srv/it*"
    environment = " ".join(f"/proc/{machine.main_pid(u)}/environ" for u in ("scheduler", "worker"))
    peek = f'for each in {secrets} {environment}; do [ ! -r "$each" ] || echo $each; done'
    limits = "grep 'open files' /proc/self/limits | tr -dc '0-9 ' | xargs"
    job = machine.submit({"command": f"id -un; {peek}; {limits}"})
    machine.wait(job)
    user, open_files = machine.logs(job).splitlines()
    assert user == "alice" and int(open_files.split()[0]) > 1024
    assert "NOAUTH" in machine.sh("redis-cli -p 7403 ping")

    # A shutdown has the job saved, although the scheduler is going down too.
    job = start_saver(machine)
    machine.shut_down()
    machine.boot()
    eventually(lambda: machine.cli("jobs", code=None).returncode == 0, "the scheduler")
    machine.until_logged(job, "saved by 1")

    assert "are saved" in machine.sh("dpkg --remove stoker")
    assert machine.listeners() == []
    assert machine.sh("grep -ls STOKER_JOB_ID /proc/*/environ || true") == ""
    kept = machine.sh("dpkg --purge stoker").partition("are kept, in:\n")[2]
    assert shlex.split(kept) == ["/var/lib/stoker", store]
    assert not machine.path("/etc/stoker").exists()

    machine.install(package)
    assert machine.sudo(f"init --store {shlex.quote(store)}") == first
    machine.until_logged(job, "saved by 2")
    assert end_reasons(machine.status(job))[:2] == ["DRAINED", "DRAINED"]


def test_init_again_keeps_secrets_and_edits_however_they_were_saved(boot, package):
    machine = boot("alone")
    machine.install(package)
    first = machine.sudo("init")
    file = machine.path("/etc/stoker/scheduler.env")
    edits = '\n; Ours.\n  STOKER_RATE_LIMIT = "500"  \nNOTE="two\nSTOKER_TOKEN=lines \\" $x"\n'
    clean = file.read_text() + edits
    file.write_text(clean)
    before = machine.settings(), machine.json("token", "list")

    for saved in (clean, "\ufeff" + clean.replace("\n", "\r\n"), clean.rstrip()):
        file.write_bytes(saved.encode())
        assert machine.sudo("init") == first
        assert (machine.settings(), machine.json("token", "list")) == before

    line = clean.count("\n") + 1
    for saved, words in (
        (clean.encode("utf-16"), "is not UTF-8"),
        (f"{clean}export A=b\n".encode(), f"scheduler.env:{line}: systemd would ignore"),
        (f"{clean}A='b\n".encode(), f"scheduler.env:{line}: a quote is never closed"),
    ):
        file.write_bytes(saved)
        assert words in machine.sh("stoker init", code=1)
        assert file.read_bytes() == saved
    file.write_text(clean)
    assert "this cluster's store is" in machine.sh("stoker init --store /srv/other", code=1)
    assert "s3://BUCKET" in machine.sh("stoker init --store s3:/bucket", code=2)
    assert "no network interface" in machine.sh("stoker init --listen 10.9.9.9:7400", code=2)

    odd = "a 'b' \"c\" \\ $d `e` %f #é "
    machine.sudo(f"init --listen 127.0.0.1:7500 --env {shlex.quote('ODD=' + odd)}")
    assert file.read_text().startswith(clean.replace(":7400", ":7500"))
    assert f"\0ODD={odd}\0" in "\0" + machine.sh(
        f"cat /proc/{machine.main_pid('scheduler')}/environ"
    )
    assert machine.cli("run", "--", "echo", "moved").stdout == "moved\n"


def test_without_systemd_up_works_and_init_says_what_to_run(boot, package):
    machine = boot("alone")
    machine.install(package)
    machine.sh("mv /run/systemd/system /run/systemd/hidden; rm -f /usr/bin/redis-server")
    assert machine.up().cli("run", "--", "id", "-un").stdout == "alice\n"
    machine.cli("down")

    for daemon in ("scheduler", "worker"):
        advice = machine.sh("sudo stoker init", "alice", code=1)
        assert f"no systemd here to start stoker-{daemon}" in advice
        for command in advice.partition("repeat this command\n")[2].splitlines():
            # It is slow to start, and the next `init` has to wait for it.
            machine.sh(f"(sleep 1; {command}) >/dev/null 2>&1 &")
    machine.sudo("init")
    assert machine.cli("run", "--", "id", "-un").stdout == "alice\n"
