"""`stoker secret`: values reach the process, and nothing else."""

import base64
import hashlib
import json
import queue
import subprocess

import pytest
from grpc_client import Api
from harness import ADMIN_TOKEN, WORKER_TOKEN, ByHand, eventually, fetch, files_in, loopback
from terminal import Terminal

VALUE = "hunter2-é\n$(second line) "
MARK = b"hunter2"
PRINT_DIGEST = 'printf %s "$KEY" | sha256sum'


def digest(value):
    return f"{hashlib.sha256(value.encode()).hexdigest()}  -\n"


def delivered(cluster):
    """The digest of the KEY that a job gets."""
    job = cluster.submit({"command": PRINT_DIGEST, "secrets": ["KEY"]})
    cluster.wait(job)
    return cluster.logs(job)


def names(cluster):
    return [secret["name"] for secret in cluster.json("secret", "list")]


def refusal(cluster, *secrets):
    job = cluster.write("job.json", json.dumps({"command": "true", "secrets": secrets}))
    return cluster.cli("submit", job, code=1).stderr


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Its worker has credentials of its own."""
    site = ByHand(tmp_path_factory.mktemp("secrets"))
    site.leader = site.scheduler(redis=site.redis().address, metrics_listen=(port := loopback()))
    site.metrics = [f"http://{port}/metrics"]
    site.dial(site.leader.until_says("leading cluster"))
    site.env |= {"AWS_SECRET_ACCESS_KEY": "the-workers-key", "HF_TOKEN": "the-workers-hub-token"}
    site.metrics.append(f"http://{site.worker().until_says('connected to').address}/metrics")
    yield site
    site.close()


@pytest.fixture
def user(site, request):
    yield site.using(token=site.token(request.node.name[:60]))
    site.cancel_all()


def test_a_secret_reaches_the_process_and_nothing_else(site, user):
    """D2."""
    assert user.cli("secret", "set", "KEY", input=VALUE + "\n").stdout == "secret KEY is set\n"
    script = f"{PRINT_DIGEST}; env -u KEY; echo ready; sleep 600"
    job = user.submit({"command": script, "secrets": ["KEY"]})
    user.until_logged(job, "ready")
    assert user.logs(job).startswith(digest(VALUE))
    for credential in (WORKER_TOKEN, ADMIN_TOKEN, "the-workers-key", "the-workers-hub-token"):
        assert credential not in user.logs(job)

    site.cli("backup", "saved")
    shown = [fetch(url) for url in site.metrics]
    for reader in (user, site):
        for command in (["status", job], ["spec", job], ["jobs"], ["secret", "list"]):
            shown += [reader.cli(*command).stdout, reader.cli(*command, "--json").stdout]
    shown.append(audit := site.cli("audit", "--all", "--json").stdout)
    assert '"action":"SetSecret","target":"secret KEY"' in audit
    assert user.status(job)["spec"]["secrets"] == ["KEY"]
    assert MARK.decode() not in "".join(shown)

    files = files_in(site.root)
    assert {"assignment.pb", "log", "saved", "appendonly.aof.1.incr.aof"} <= {f.name for f in files}
    for path, contents in files.items():
        for form in (MARK, MARK.hex().encode(), base64.b64encode(MARK[:6])):
            assert form not in contents, path


def test_a_secret_is_its_users_alone(site, user):
    other = site.using(token=site.token("other"))
    user.cli("secret", "set", "KEY", input="mine")
    for stranger in (other, site):
        assert names(stranger) == []
        assert "hint: set it with `stoker secret set KEY`" in refusal(stranger, "KEY")
        assert "you have no secret named" in stranger.cli("secret", "delete", "KEY", code=1).stderr
    other.cli("secret", "set", "KEY", input="theirs\r\n")
    assert (delivered(user), delivered(other)) == (digest("mine"), digest("theirs"))
    with Api(site.leader.address, user.env["STOKER_TOKEN"]) as api:
        assert not api("ListSecrets").secrets[0].encrypted_value
        assert "PERMISSION_DENIED" in api.error("ListSecrets", for_backup=True)


def test_an_attempt_gets_the_value_of_its_start(user):
    user.cli("secret", "set", "KEY", input="old")
    changed, deleted = (
        user.submit({"command": PRINT_DIGEST, "secrets": ["KEY"]}, "--hold") for _ in range(2)
    )
    user.cli("secret", "set", "KEY", input="new\n\n")
    user.cli("release", changed)
    user.wait(changed)
    assert user.logs(changed) == digest("new\n")
    user.cli("secret", "delete", "KEY")
    user.cli("release", deleted)
    assert "KEY" in user.wait(deleted, "FAILED")["reason"]
    assert "`stoker secret set KEY`" in user.cli("retry", deleted, code=1).stderr


def test_a_worker_is_sent_the_values_until_its_share_runs(site, user):
    user.cli("secret", "set", "KEY", input=VALUE)
    offer = {"cpus": 1, "memory_bytes": 1 << 30, "disk_bytes": 1 << 30, "labels": {"made": "up"}}
    node = {"node": "made-up", "node_uid": "a1", "run_uid": "b2", "address": "127.0.0.1"}
    reports = queue.Queue()
    with Api(site.leader.address, WORKER_TOKEN) as api:
        answers = api.stream("Join", iter(reports.get, None))

        def report(serial, *shares):
            fields = node | {"offer": offer, "serial": serial, "shares": shares}
            reports.put(api.request("Join", {"report": fields}))
            return next(answers).orders.shares

        report(1)
        job = {"command": "true", "secrets": ["KEY"], "resources": {"labels": {"made": "up"}}}
        job = user.submit(job)
        [orders] = next(answer.orders.shares for answer in answers if answer.orders.shares)
        assert orders.secrets == {"KEY": VALUE}
        assert MARK not in orders.assignment.SerializeToString()
        share = {"job_id": job, "attempt_uid": orders.attempt_uid, "replicas": [{}]}
        for serial, phase in enumerate(["PREPARING", "READY", "RUNNING"], 2):
            [orders] = report(serial, share | {"phase": f"SHARE_PHASE_{phase}"})
            assert orders.secrets == ({} if phase == "RUNNING" else {"KEY": VALUE})
        reports.put(None)
        list(answers)
    eventually(lambda: site.cli("node", "delete", "made-up", code=None).returncode == 0)


def test_what_cannot_be_a_secret_is_refused_without_repeating_it(user):
    for arguments, value, words in [
        (["KEY", "hunter2"], "x", "never an argument"),
        (["KEY=hunter2"], "x", "never an argument"),
        (["hunter2!"], "x", "name must be"),
        (["RANK"], "x", "name must be"),
        (["KEY"], "\n", "is empty"),
        (["KEY"], "hunter2\0", "no NUL"),
        (["KEY"], "x" * (32 * 1024 + 1), "limit of 32"),
    ]:
        error = user.cli("secret", "set", *arguments, input=value, code=2).stderr
        assert words in error and "hunter2" not in error
    with user.start("secret", "set", "KEY", stdin=subprocess.PIPE, text=False) as setter:
        assert b"`base64`" in setter.communicate(b"\xff\xfe")[1]
    assert names(user) == []
    user.cli("secret", "set", "KEY", input="x" * 32 * 1024 + "\n")
    assert delivered(user) == digest("x" * 32 * 1024)


def test_a_user_has_at_most_100_and_they_are_listed_in_pages(site, user):
    with Api(site.leader.address, user.env["STOKER_TOKEN"]) as api:
        for number in range(100):
            api("SetSecret", name=f"S{number:02}", value="x")
        assert "limit of 100 secrets" in api.error("SetSecret", name="MORE", value="x")
        assert "is empty" in api.error("SetSecret", name="S00")
        api("SetSecret", name="S00", value="replaced")
        first = api("ListSecrets", page_size=60)
        last = api("ListSecrets", page_size=60, page_token=first.next_page_token)
    assert [each.name for each in [*first.secrets, *last.secrets]] == names(user)
    assert (len(first.secrets), len(last.secrets), last.next_page_token) == (60, 40, "")


def test_a_terminal_hides_what_is_typed_and_takes_no_part_of_a_paste(user):
    for keys, code in [("hunter2\n", 0), ("a\nhunter2", 2), ("x" * 5000 + "\n", 2), ("a\x03", -2)]:
        with Terminal(user, "secret", "set", "KEY") as terminal:
            terminal.expect("value of KEY: ")
            terminal.type(keys)
            assert terminal.end() == code
            assert "hunter2" not in terminal.shown and terminal.is_as_found()
    assert delivered(user) == digest("hunter2")


def test_secrets_outlive_a_failover_the_loss_of_redis_and_a_new_token(by_hand):
    redis = by_hand.redis()
    first = by_hand.scheduler(redis=redis.address).until_says("leading cluster")
    by_hand.dial(first, leader := by_hand.scheduler(redis=redis.address))
    by_hand.worker()
    user = by_hand.using(token=by_hand.token("keeper"))
    for name in ("KEY", "GONE"):
        user.cli("secret", "set", name, input=VALUE)
    user.cli("secret", "delete", "GONE")
    first.process.terminate()
    assert names(user) == ["KEY"] and delivered(user) == digest(VALUE)
    assert "1 secret and" in by_hand.cli("backup", "saved").stdout

    def restart(**variables):
        nonlocal leader
        leader.process.terminate()
        leader.process.wait()
        leader = by_hand.scheduler(redis=redis.address, listen=leader.address, **variables)
        return leader.until_says("leading cluster")

    redis = by_hand.redis()
    by_hand.env["STOKER_TOKEN"] = "the-next-admins-token"
    restart()
    assert "cannot read 1 secret" in by_hand.cli("restore", "saved").stderr
    assert user.json("secret", "list")[0]["unreadable"]
    assert "--former-token" in refusal(user, "KEY")
    restart(former_token=ADMIN_TOKEN).until_says("moved 1 secret")
    restart()
    assert delivered(user) == digest(VALUE)
