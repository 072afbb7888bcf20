"""Redis as it is run in earnest: behind TLS and an ACL, under Sentinel, and going back in time."""

import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from harness import Gate, eventually, loopback, send

HERE = Path(__file__).parent
OPERATIONS = (HERE / "../../docs/operations.md").read_text()
LEAST_ACL = re.search(r"^user stoker .*", OPERATIONS, re.MULTILINE)[0].replace("PASSWORD", "ours")
LOGIN = {"redis_user": "stoker", "redis_password": "ours"}


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    """Certificates and their keys: the servers' and the client's from `ca`, and a stranger's."""
    folder = tmp_path_factory.mktemp("keys")
    signed = "-CA ca.crt -CAkey ca.key"
    for name, more in [
        ("ca", ""),
        ("stranger", ""),
        ("server", f"{signed} -addext subjectAltName=DNS:redis.test"),
        ("client", signed),
    ]:
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
        command += f" -subj /CN={name} -keyout {name}.key -out {name}.crt {more}"
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return folder


def tls_settings(keys):
    files = {"cert": "server.crt", "key": "server.key", "ca-cert": "ca.crt"}
    lines = [f"tls-{setting}-file {keys / file}" for setting, file in files.items()]
    return ["port 0", "tls-port {port}", "tls-replication yes", *lines]


def tls_variables(keys):
    files = {"redis_ca": "ca.crt", "redis_cert": "client.crt", "redis_key": "client.key"}
    return {name: keys / file for name, file in files.items()} | {"redis_server_name": "redis.test"}


def redis_cli(server, *arguments, keys=None, **options):
    command = ["redis-cli", "-p", str(server.port)]
    if keys:
        command += ["--tls", "--cacert", keys / "ca.crt", "--no-auth-warning", "-a", "root"]
        command += ["--cert", keys / "client.crt", "--key", keys / "client.key"]
    return subprocess.run([*command, *arguments], capture_output=True, text=True, **options).stdout


def test_a_redis_that_could_lose_jobs_is_refused_unless_allowed(by_hand):
    for setting, words in [
        ("appendonly no", "appendonly no"),
        ("maxmemory-policy allkeys-lru", "allkeys-lru"),
        ("maxmemory-policy volatile-lru", "evict the leader's lease"),
        (LEAST_ACL.replace(" +config|get", ""), "it refuses CONFIG GET"),
    ]:
        access = {"redis": by_hand.redis(setting).address} | (LOGIN if "user" in setting else {})
        refused = by_hand.scheduler(**access)
        refused.until_refuses("--allow-unsafe-redis")
        assert words in refused.log()
        by_hand.scheduler(**access, allow_unsafe_redis=1).until_says("leading cluster")


def test_an_acl_that_would_fail_within_a_commit_is_refused_at_the_start(by_hand):
    redis = by_hand.redis(LEAST_ACL.replace(" +hdel", ""))
    by_hand.scheduler(redis=redis.address, **LOGIN).until_refuses("has the ACL")
    assert redis_cli(redis, "EXISTS", "stoker:cluster") == "0\n"


def test_wrong_settings_are_named(by_hand, keys):
    redis = by_hand.redis(*tls_settings(keys), LEAST_ACL, "requirepass root")
    right = {"redis": redis.address} | LOGIN | tls_variables(keys)
    for change, words in [
        ({"redis_server_name": "other.test"}, "not valid for other.test: hostname mismatch"),
        ({"redis_server_name": ""}, "not valid for 127.0.0.1: IP address mismatch"),
        ({"redis_ca": keys / "stranger.crt"}, "its certificate is not valid"),
        ({"redis_ca": keys / "ca.key"}, "ca.key does not hold a certificate"),
        ({"redis_ca": keys / "none"}, "No such file"),
        ({"redis_key": keys / "stranger.key"}, "stranger.key does not hold the certificate's"),
        ({"redis_password": "wrong"}, "check the user and the password"),
        ({"redis_user": "", "redis_password": ""}, "check the user and the password"),
    ]:
        by_hand.scheduler(**right | change).until_refuses(words)
    by_hand.scheduler(**right | {"redis_cert": "", "redis_key": ""}).until_says("Redis at")
    by_hand.scheduler(**right).until_says("leading cluster")


def test_the_primary_is_followed_when_it_is_demoted_frozen_and_killed(by_hand, keys):
    """S6, over TLS and with the least ACL."""
    settings = [*tls_settings(keys), "requirepass root"]
    server = [*settings, LEAST_ACL, "masterauth root", "repl-diskless-sync-delay 0"]
    first = by_hand.redis(*server)
    servers = [first, *(by_hand.redis(*server, f"replicaof 127.0.0.1 {first.port}") for _ in "ab")]
    eventually(lambda: redis_cli(first, "INFO", keys=keys).count("state=online") == 2)
    sentinel = by_hand.redis(
        *settings,
        "user asker on >theirs +sentinel|get-master-addr-by-name",
        f"sentinel monitor jobs 127.0.0.1 {first.port} 1",
        "sentinel auth-pass jobs root",
        "sentinel down-after-milliseconds jobs 1000",
        "sentinel failover-timeout jobs 3000",
        program="redis-sentinel",
    )

    def ask(*words):
        return redis_cli(sentinel, "SENTINEL", *words, keys=keys)

    def primary():
        port = int(ask("GET-MASTER-ADDR-BY-NAME", "jobs").split()[1])
        return next(server for server in servers if server.port == port)

    access = LOGIN | tls_variables(keys)
    access |= {"redis_sentinel_user": "asker", "redis_sentinel_password": "theirs"}
    by_hand.scheduler(**access, redis_sentinels=sentinel.address).until_refuses("--redis-primary")
    # The first sentinel in the list is gone.
    access |= {"redis_sentinels": f"{loopback()},{sentinel.address}", "redis_primary": "jobs"}
    by_hand.dial(by_hand.scheduler(**access), by_hand.scheduler(**access))
    by_hand.worker().until_says("connected to")
    job = Gate(by_hand)
    acknowledged = [job.id]

    def submit_until_replaced(old):
        has_moved = False
        while not has_moved:
            has_moved = primary() is not old
            acknowledged.append(by_hand.submit({"command": "true"}, "--hold"))
        assert [each["id"] for each in by_hand.json("jobs")] == acknowledged
        assert redis_cli(primary(), "ZCARD", "stoker:live", keys=keys) == f"{len(acknowledged)}\n"

    # A replica is listed up to a second before it is sent anything, and Sentinel could promote it.
    for replica in servers:
        eventually(lambda r=replica: redis_cli(r, "ZCARD", "stoker:live", keys=keys) == "1\n")
    eventually(lambda: ask("FAILOVER", "jobs") == "OK\n")
    submit_until_replaced(first)
    for how in (signal.SIGSTOP, signal.SIGKILL):
        eventually(lambda: "failover" not in ask("MASTER", "jobs").split("flags\n")[1].split()[0])
        old = primary()
        eventually(lambda old=old: "state=online" in redis_cli(old, "INFO", keys=keys))
        send(old.process.pid, how)
        submit_until_replaced(old)
        old.signal(signal.SIGCONT)

    by_hand.cli("cancel", acknowledged[-1])
    by_hand.cli("delete", acknowledged[-1])
    job.pass_unbroken()


def start_with_a_copy_of_redis(by_hand):
    """Returns the scheduler, and a way to take Redis back to this moment."""
    redis = by_hand.redis()
    by_hand.dial(scheduler := by_hand.scheduler(redis=redis.address))
    by_hand.worker().until_says("connected to")
    by_hand.cli("run", "--", "true")
    files = redis.folder / "appendonlydir"
    copy = shutil.copytree(files, by_hand.root / "copy")

    def go_back():
        redis.kill()
        shutil.rmtree(files)
        copy.rename(files)
        redis.start()

    return scheduler, go_back


def test_a_scheduler_that_lives_through_redis_going_back_loses_nothing(by_hand):
    """S6."""
    scheduler, go_back = start_with_a_copy_of_redis(by_hand)
    by_hand.cli("run", "--name", "ended", "--", "true")
    job = Gate(by_hand)
    by_hand.submit({"command": "true"}, "--hold")
    before = [(each["uid"], each["state"]) for each in by_hand.json("jobs", "--all")]
    go_back()
    scheduler.until_says("gone back in time")

    assert by_hand.status("ended")["id"] == 2
    scheduler.kill()  # What follows is from Redis alone.
    scheduler.start()
    eventually(lambda: by_hand.cli("jobs", code=None).returncode == 0)
    assert [(each["uid"], each["state"]) for each in by_hand.json("jobs", "--all")] == before
    assert by_hand.submit({"command": "true"}) == 5
    job.pass_unbroken()


def test_a_running_job_that_redis_and_the_scheduler_forgot_is_adopted(by_hand):
    """S6."""
    scheduler, go_back = start_with_a_copy_of_redis(by_hand)
    job = Gate(by_hand)
    scheduler.kill()
    go_back()
    scheduler.start()
    eventually(lambda: scheduler.log().count("leading cluster") == 2)
    assert by_hand.submit({"command": "true"}) == job.id + 1
    job.pass_unbroken()


def test_records_of_format_1_are_opened(by_hand):
    redis = by_hand.redis()
    assert "ERR" not in redis_cli(redis, input=(HERE / "format-1/redis.txt").read_text())
    store = by_hand.root / "store" / redis_cli(redis, "HGET", "stoker:cluster", "uid").strip()
    store.mkdir(parents=True)
    (store / "format").write_text("1\n")
    by_hand.dial(by_hand.scheduler(redis=redis.address, token_user="ada").until_says("leading"))

    jobs = [(job["id"], job["spec"]["name"], job["state"]) for job in by_hand.json("jobs", "--all")]
    assert jobs == [
        (1, "hello", "JOB_STATE_SUCCEEDED"),
        (2, "broken", "JOB_STATE_FAILED"),
        (4, "later", "JOB_STATE_HELD"),
        (5, "gang", "JOB_STATE_RUNNING"),
    ]
    assert "there is no job 3" in by_hand.cli("status", 3, code=1).stderr
    assert (by_hand.status("hello")["id"], by_hand.status("broken")["exit_code"]) == (1, 7)
    assert [replica["rank"] for replica in by_hand.status(5)["attempts"][0]["replicas"]] == [0, 1]
    nodes = [(node["name"], node["drain_reason"]) for node in by_hand.json("node", "list")]
    assert nodes == [("one", ""), ("two", "new fans")]
    queues = [
        (each["name"], each["gpus"], each["weight"]) for each in by_hand.json("queue", "list")
    ]
    assert queues == [("default", 0, 1), ("research", 4, 2)]
    [usage] = by_hand.json("usage", "--since=2026-12-24", "--until=2026-12-24", "--queue=research")
    assert (usage["gpu_hours"], usage["cpu_hours"], usage["energy_kwh"]) == (2, 8, 1)

    assert "as ada (user)" in by_hand.using(token="example-live-token").cli("login").stdout
    assert "revoked" in by_hand.using(token="example-revoked-token").cli("jobs", code=1).stderr

    by_hand.cli("delete", "hello")
    changes = [(entry["serial"], entry["action"]) for entry in by_hand.json("audit")]
    assert changes == [("1", "DrainNode"), ("2", "DeleteJob")]
    assert "no job named" in by_hand.cli("status", "hello", code=1).stderr
    assert by_hand.json("release", "later")[0]["state"] == "JOB_STATE_QUEUED"
    assert by_hand.submit({"command": "true"}) == 6
