"""Who may do what: tokens, roles, the audit log, and limits."""

import base64
import hashlib
import json
import os
import queue
import re
import shutil
from contextlib import contextmanager

import grpc
import pytest
from grpc_client import Api
from harness import (
    ADMIN_TOKEN,
    PATIENCE,
    WORKER_TOKEN,
    Gate,
    eventually,
    fetch,
    files_in,
    kill,
    loopback,
)

OWNER, USER, ADMIN, WORKER = "owner", "user", "admin", "worker"
USERS = {OWNER, USER, ADMIN}
# Whom each method lets in, where the request names a job or a token of OWNER's. WORKER has no job.
AUDIENCES = {
    method: audience
    for methods, audience in [
        ("GetCaller", USERS | {WORKER}),
        ("SubmitJob GetJob ListJobs WatchJob FindMissingInputs UploadInput", USERS),
        ("GetCluster GetPlanningFacts ListUsage ListNodes ListTokens", USERS),
        ("CancelJob HoldJob ReleaseJob PreemptJob RetryJob DeleteJob", {OWNER, ADMIN}),
        ("SubmitJobs ExplainJob ListQueues", USERS),
        ("SetJobPriority MoveJob", {OWNER, ADMIN}),
        ("SetQueue PauseQueue ResumeQueue DeleteQueue", {ADMIN}),
        ("StreamLogs StreamMetrics DownloadFiles RevokeToken", {OWNER, ADMIN}),
        ("DrainNode UndrainNode DeleteNode CheckCluster RestoreRecords", {ADMIN}),
        ("CreateToken ListAuditEntries", {ADMIN}),
        ("SetSecret ListSecrets DeleteSecret", USERS),
        ("ExecJob", {OWNER}),
        ("Join Attach", {WORKER}),
        ("PutObject CopyObject GetObject StatObject ListObjects", set()),
    ]
    for method in methods.split()
}


def outcome(api, method, fields, authorization=None):
    try:
        list(api.stream(method, [api.request(method, fields)], authorization))
    except grpc.RpcError as error:
        return error.code().name
    return "OK"


def test_every_method_lets_in_its_audience_and_nobody_else(api, cluster):
    """D1."""
    assert api.methods.keys() == AUDIENCES.keys(), "say above whom the new method is for"
    tokens = {role: cluster.token(role, role) for role in (USER, ADMIN, WORKER)}
    tokens[OWNER] = cluster.token(OWNER)
    revoked = api("CreateToken", user=OWNER, role="ROLE_ADMIN")
    api("RevokeToken", id=revoked.token.id)
    store = api("GetCluster").cluster.store_uri

    def request_for(method):
        if method == "RevokeToken":
            return {"id": api("CreateToken", user=OWNER, role="ROLE_USER").token.id}
        job = api.using(tokens[OWNER])("SubmitJob", spec={"command": ["true"]}, hold=True).job
        api("CancelJob", id=job.id)
        if method.endswith(("Object", "Objects")):
            key = f"jobs/{job.id}-{job.uid}/x"
            return {"name": {"store_uri": store, "key": key, "job_id": job.id}}
        return dict.fromkeys(
            {"id", "job_id"} & set(api.methods[method].input_type.fields_by_name), job.id
        )

    good = tokens[ADMIN]
    strangers = ["", "Bearer ", "Bearer wrong", f"Bearer {good}x", good, f"Bearer {revoked.secret}"]
    strangers.append(f"Bearer {hashlib.sha256(good.encode()).hexdigest()}")
    for method, audience in AUDIENCES.items():
        fields = request_for(method)
        for header in strangers:
            assert outcome(api, method, fields, header) == "UNAUTHENTICATED", (method, header)
        for who, token in tokens.items():
            code = outcome(api.using(token), method, request_for(method))
            assert code != "UNAUTHENTICATED"
            assert (code != "PERMISSION_DENIED") == (who in audience), (method, who, code)


def test_another_user_sees_a_job_but_not_its_env_logs_or_files(cluster):
    """D2, as far as `env` goes."""
    owner, other = (cluster.using(token=cluster.token(name)) for name in ("first", "second"))
    script = "echo $KEY; echo $KEY > $STOKER_OUTPUT_DIR/key"
    job = owner.submit({"name": "mine", "command": script, "env": {"KEY": "hunter2"}})
    owner.wait(job)
    for reader in (owner, cluster):
        assert reader.status(job)["spec"]["env"] == {"KEY": "hunter2"}
        assert reader.logs(job) == "hunter2\n"

    for command in (["status", job], ["jobs", "--all"], ["wait", job], ["spec", job]):
        assert "hunter2" not in other.cli(*command).stdout
        shown = other.cli(*command, "--json").stdout
        assert "hunter2" not in shown and '"KEY":"(hidden)"' in shown
    for command in (["logs", job], ["metrics", job], ["export", job, "out"], ["delete", job]):
        assert f"job {job} belongs to first" in other.cli(*command, code=1).stderr
    assert "no job named" in other.cli("status", "mine", code=1).stderr
    assert "only an admin" in other.cli("backup", "saved", code=1).stderr
    assert other.json("node", "list")[0]["uid"] == ""
    copy = other.write("copy.yaml", other.cli("spec", job).stdout)
    assert "give its real value" in other.cli("submit", copy, code=2).stderr


def test_another_user_is_not_told_a_failure_in_the_jobs_own_words(cluster):
    line = '{"error": "row 7 is private"}'
    script = 'echo "$LINE" > $STOKER_METRICS_FILE; exit 1'
    job = cluster.submit({"command": script, "env": {"LINE": line}})
    assert "row 7" in cluster.wait(job, "FAILED")["reason"]
    assert "row 7" not in str(cluster.using(token=cluster.token("second")).status(job))


def test_knowing_a_files_digest_does_not_get_another_user_the_file(api, cluster):
    owner, other = (api.using(cluster.token(name)) for name in ("first", "second"))
    text = b"private words " * 100
    digest = hashlib.sha256(text).hexdigest()
    owner("UploadInput", sha256=digest, data=base64.b64encode(text).decode())
    assert other("FindMissingInputs", sha256=[digest]).sha256 == [digest]
    model = {"family": "MODEL_FAMILY_GPT2", "layers": 1, "heads": 1, "hidden_size": 8}
    train = {"model": model, "data": {"path": ["a.txt"]}, "sequence_length": 8}
    spec = {"train": train, "inputs": {"a.txt": digest}}
    owner("SubmitJob", spec=spec, validate_only=True)
    assert "does not have its contents from you" in other.error("SubmitJob", spec=spec)


def test_a_users_token_cannot_reach_their_own_admin_token(cluster):
    [strong] = cluster.json("token", "create", "--user", "both", "--role", "admin")
    [weak] = cluster.json("token", "create", "--user", "both")
    user = cluster.using(token=weak["secret"])
    assert [token["id"] for token in user.json("token", "list")] == [weak["token"]["id"]]
    assert "not yours" in user.cli("token", "revoke", strong["token"]["id"], code=1).stderr
    mistake = user.cli("token", "revoke", weak["secret"], code=1).stderr
    assert "shows the ids" in mistake and weak["secret"] not in mistake
    user.cli("token", "revoke", weak["token"]["id"])
    assert "has been revoked" in user.cli("jobs", code=1).stderr


def test_revoking_a_token_ends_its_streams_and_spares_its_jobs(cluster):
    [made] = cluster.json("token", "create", "--user", "leaver")
    user = cluster.using(token=made["secret"])
    gate = Gate(user)
    with user.start("logs", "-f", gate.id) as follower:
        assert follower.stdout.readline() == "waiting\n"
        cluster.cli("token", "revoke", made["token"]["id"])
        assert follower.wait(PATIENCE) == 1
        assert "has been revoked" in follower.stderr.read()
    gate.cluster = cluster
    gate.pass_unbroken()


def test_a_worker_with_a_new_token_takes_up_its_jobs(by_hand):
    by_hand.dial(by_hand.scheduler(redis=by_hand.redis().address).until_says("leading"))
    [made] = by_hand.json("token", "create", "--user", "gpu-01", "--role", "worker")
    worker = by_hand.worker(token=made["secret"]).until_says("connected to")
    gate = Gate(by_hand)
    by_hand.cli("token", "revoke", made["token"]["id"])
    worker.until_says("has been revoked")
    eventually(lambda: by_hand.json("node", "list")[0]["state"] == "NODE_STATE_DOWN")
    worker.kill()
    worker.env["STOKER_TOKEN"] = by_hand.token("gpu-01", "worker")
    worker.start()
    gate.pass_unbroken()


def test_a_job_cannot_read_its_workers_token(by_hand):
    scheduler = by_hand.scheduler(redis=by_hand.redis().address, tls_authority=".")
    by_hand.dial(scheduler.until_says("leading"))
    by_hand.env["STOKER_TLS_CA"] = str(scheduler.folder / "ca.crt")
    worker = by_hand.worker()
    if os.geteuid() == 0:  # Root may read any process.
        worker.kill()
        worker.command = [
            "setpriv",
            "--bounding-set=-sys_ptrace,-sys_admin,-perfmon",
            *worker.command,
        ]
        worker.start()
    eventually(lambda: by_hand.json("node", "list", code=None))
    script = f"cat /proc/self/environ /proc/$PPID/environ /proc/{worker.process.pid}/environ"
    seen = by_hand.cli("run", "--", "sh", "-c", script, code=None).stdout
    assert "STOKER_JOB_ID" in seen and WORKER_TOKEN not in seen


@contextmanager
def joined(api, name):
    """Plays a worker. What it yields sends a report, and returns the next orders."""
    reports = queue.Queue()
    answers = api.stream("Join", iter(reports.get, None))

    def report(*shares):
        fields = {"node": name, "node_uid": name, "offer": {"cpus": 1, "memory_bytes": 2**30}}
        request = api.request("Join", {"report": fields})
        for share in shares:
            request.report.shares.add(**share)
        reports.put(request)
        return next(answers).orders

    try:
        report()
        yield report
    finally:
        reports.put(None)
        answers.cancel()


def next_assignment(report):
    return eventually(lambda: report().shares)[0].assignment


@pytest.fixture
def bare_api(by_hand):
    """A scheduler with no worker."""
    scheduler = by_hand.scheduler(redis=by_hand.redis().address).until_says("leading")
    by_hand.dial(scheduler)
    with Api(scheduler.address, ADMIN_TOKEN) as api:
        yield api


def test_a_worker_reaches_only_the_files_of_its_own_jobs(by_hand, bare_api):
    ours, theirs = (bare_api.using(by_hand.token(name, "worker")) for name in ("a", "b"))
    for name in ("ours", "theirs"):
        by_hand.write(f"{name}/code.py", name)
    with joined(ours, "a") as report_a:
        by_hand.submit({"command": "true", "workdir": "ours"})
        own = next_assignment(report_a)
        with joined(theirs, "b") as report_b:
            by_hand.submit({"command": "true", "workdir": "theirs"})
            other = next_assignment(report_b)

            def root(assignment):
                return f"jobs/{assignment.job.id}-{assignment.job.uid}"

            def upload(text):
                return f"inputs/{b'admin'.hex()}/{hashlib.sha256(text).hexdigest()}"

            def attempt(api, method, key, of=own, **changes):
                name = {"store_uri": of.store_uri, "key": key, "job_id": of.job.id}
                name |= {"attempt_uid": of.job.attempts[0].uid} | changes
                more = {"data": "YQ==", "last": True} if method == "PutObject" else {}
                return outcome(api, method, {"name": name} | more)

            assert attempt(theirs, "PutObject", f"{root(other)}/x", of=other) == "OK"
            assert attempt(ours, "PutObject", f"{root(own)}/x") == "OK"
            for key in (f"{root(own)}/x", "format", upload(b"ours")):
                assert attempt(ours, "GetObject", key) == "OK"

            refused = [attempt(ours, "PutObject", key) for key in ("format", upload(b"ours"))]
            for method in ("GetObject", "StatObject", "ListObjects", "PutObject"):
                beyond = [f"{root(other)}/x", f"{root(own)}/../../{root(other)}/x", "jobs", ""]
                refused += [attempt(ours, method, key) for key in [*beyond, upload(b"theirs")]]
                refused.append(attempt(ours, method, f"{root(other)}/x", of=other))
                refused.append(attempt(ours, method, f"{root(own)}/x", attempt_uid="earlier"))
                refused.append(attempt(ours, method, f"{root(own)}/x", store_uri="file:///tmp"))
            assert set(refused) == {"PERMISSION_DENIED"}


def test_a_worker_cannot_point_a_job_at_files_that_are_not_its_own(by_hand, bare_api):
    with joined(bare_api.using(WORKER_TOKEN), "a") as report:
        by_hand.submit({"command": "true"})
        job = next_assignment(report).job
        root = f"jobs/{job.id}-{job.uid}/checkpoints"
        stored = [
            {"key": f"{root}/1"},
            {"key": f"{root}/2", "folder": "/etc"},
            {"key": f"{root}/3", "parts": 2**31 - 1},
            {"key": f"{root}/4/../../../2-other/checkpoints/1"},
            {"key": "jobs/2-other/checkpoints/1"},
        ]
        share = {"job_id": job.id, "attempt_uid": job.attempts[0].uid, "replicas": [{"pid": 1}]}
        report(share | {"stored_checkpoints": stored, "found_checkpoint": stored[-1]})
        kept = eventually(lambda: by_hand.status(job.id)["checkpoints"])
        assert [checkpoint["key"] for checkpoint in kept] == [f"{root}/1"]


def test_a_worker_cannot_submit_by_bringing_back_a_job_that_it_made_up(by_hand, bare_api):
    with joined(bare_api.using(WORKER_TOKEN), "a") as report:
        by_hand.submit({"command": "true"})
        real = next_assignment(report)
        forged = real.job
        forged.id, forged.uid, forged.attempts[0].uid = 2, "madeup", "madeup"
        share = {"job_id": 2, "attempt_uid": "madeup", "phase": "SHARE_PHASE_RUNNING"}
        share |= {"replicas": [{"pid": 1}], "job": forged, "seal": real.seal}
        eventually(lambda: "madeup" in report(share).discarded_attempt_uids)
    assert [job["id"] for job in by_hand.json("jobs", "--all")] == [1]


def test_tokens_are_stored_hashed_and_outlast_a_failover_and_the_loss_of_redis(idle):
    idle.up("--schedulers", 2)
    kept, lost = (idle.json("token", "create", "--user", name)[0] for name in ("kept", "lost"))
    idle.cli("token", "revoke", lost["token"]["id"])
    assert idle.json("backup", "saved")[0]["tokens"] == 2

    def check():
        assert "as kept (user)" in idle.using(token=kept["secret"]).cli("login").stdout
        assert "revoked" in idle.using(token=lost["secret"]).cli("jobs", code=1).stderr

    everything = b"".join(files_in(idle.home.parent).values())
    assert kept["token"]["sha256"] == hashlib.sha256(kept["secret"].encode()).hexdigest()
    assert kept["token"]["sha256"].encode() in everything
    assert kept["secret"].encode() not in everything

    processes = idle.info["processes"]
    kill(next(p["pid"] for p in processes if p["metrics_url"] == idle.info["metrics_url"]))
    check()
    kill(idle.daemon("redis")["pid"])
    shutil.rmtree(idle.daemon("redis")["directory"])
    idle.cli("up", code=1)
    idle.cli("restore", "saved")
    check()


def test_the_audit_log_has_each_change_once_and_nothing_else(api, cluster):
    [made] = cluster.json("token", "create", "--user", "doer")
    user, own_id = api.using(made["secret"]), made["token"]["id"]
    request = {"spec": {"command": ["true"], "env": {"KEY": "hunter2"}}, "hold": True}
    [job] = {user("SubmitJob", **request, request_id="same").job.id for _ in range(2)}
    user("SubmitJob", **request, validate_only=True)
    user.error("RetryJob", id=job)
    user.error("DrainNode", name="worker-1")
    for _ in range(2):
        api("CancelJob", id=job)
    user("DeleteJob", id=job)
    cluster.cli("node", "drain", "worker-1", "--reason", "new fans")
    cluster.cli("node", "undrain", "worker-1")
    api("RevokeToken", id=own_id)

    admin = cluster.json("login")[0]["user"]
    entries = cluster.json("audit", "--last", 7)
    assert [(e["user"], e["token_id"], e["action"], e["target"], e["detail"]) for e in entries] == [
        (admin, "", "CreateToken", f"token {own_id}", "user doer"),
        ("doer", own_id, "SubmitJob", f"job {job}", "true, of doer"),
        (admin, "", "CancelJob", f"job {job}", "true, of doer"),
        ("doer", own_id, "DeleteJob", f"job {job}", "true, of doer"),
        (admin, "", "DrainNode", "node worker-1", "new fans"),
        (admin, "", "UndrainNode", "node worker-1", ""),
        (admin, "", "RevokeToken", f"token {own_id}", "user doer"),
    ]
    assert {entry["address"] for entry in entries} == {"127.0.0.1"}
    log = (cluster.home / "cluster/scheduler/log").read_text()
    assert f'audit: action=DeleteJob target="job {job}" user="doer"' in log
    assert "hunter2" not in log

    serials, token = [], ""
    while not serials or token:
        page = api("ListAuditEntries", page_size=3, page_token=token)
        serials += [entry.serial for entry in page.entries]
        token = page.next_page_token
    assert serials == list(range(1, int(entries[-1]["serial"]) + 1))


def test_limits_on_rate_and_size(by_hand):
    metrics = loopback()
    limits = {"rate_limit": 2, "max_upload_size": "1MiB", "metrics_listen": metrics}
    scheduler = by_hand.scheduler(redis=by_hand.redis().address, **limits).until_says("leading")
    by_hand.dial(scheduler)
    with Api(scheduler.address, ADMIN_TOKEN) as admin:
        eager, other = (admin.using(by_hand.token(name)) for name in ("eager", "other"))
        eventually(lambda: outcome(eager, "ListJobs", {}) == "RESOURCE_EXHAUSTED")
        assert {outcome(admin, "ListJobs", {}) for _ in range(50)} == {"OK"}
        assert outcome(other, "ListJobs", {}) == "OK"
        by_hand.using(token=eager.token).cli("jobs")  # The CLI waits its turn.
        counted = r'stoker_requests_refused_total\{reason="rate"\} [1-9]'
        assert re.search(counted, fetch(f"http://{metrics}/metrics"))

        assert outcome(admin, "SubmitJob", {"request_id": "x" * 2**22}) == "RESOURCE_EXHAUSTED"
        unannounced = base64.b64encode(bytes(2**20 + 1)).decode()
        assert "at most 1.0 MiB" in admin.error("UploadInput", sha256="0" * 64, data=unannounced)
    by_hand.worker().until_says("connected to")
    by_hand.write("work/large.bin", "x" * (2**20 + 1))
    refusal = by_hand.cli("submit", "--workdir", "work", "--", "true", code=1).stderr
    assert "large.bin" in refusal and "--max-upload-size" in refusal


@pytest.mark.parametrize("name", ["../../escape", "o'\"; touch owned #", "{a}:1:b\\n$(id)%s", "-é"])
def test_odd_names_stay_text(cluster, name):
    user = cluster.using(token=cluster.token(name))
    user.write("work/file", "contents")
    gate = Gate(user, f"--name={name}", "--workdir", "work")
    assert (user.status(gate.id)["user"], user.status(gate.id)["spec"]["name"]) == (name, name)
    assert [job["id"] for job in cluster.json("jobs", f"--user={name}")] == [gate.id]
    assert user.cli("status", "--", name).stdout.startswith(f"job {gate.id} ({name})")
    quoted = json.dumps(name, ensure_ascii=False)
    assert f"user={quoted}" in (cluster.home / "cluster/scheduler/log").read_text()
    assert f"user={quoted}" in fetch(cluster.info["metrics_url"])
    gate.pass_unbroken()
    for table in (["jobs", "--all"], ["token", "list"], ["audit"]):
        assert name in cluster.cli(*table).stdout
    assert not [p for p in cluster.home.parent.rglob("*") if p.name in ("escape", "owned")]


@pytest.mark.parametrize("name", ["two\nlines", "\x1b]0;title\x07", "\x9b2J"])
def test_names_with_control_characters_are_refused_and_never_echoed(cluster, by_hand, name):
    results = [
        cluster.cli("token", "create", "--user", name, code=2),
        cluster.cli("token", "create", "--user", "u", "--role", name, code=2),
        cluster.cli("token", "revoke", name, code=1),
        cluster.cli("submit", "--name", name, "--", "true", code=2),
        cluster.cli("node", "drain", name, code=1),
        cluster.cli("login", "--token", "t", "--fingerprint", name, "127.0.0.1:1", code=2),
    ]
    access = {"endpoint": cluster.info["endpoint"], "token": cluster.token("n", "worker")}
    worker = by_hand.worker(**access, name=name)
    worker.until_refuses("printable bytes")
    texts = [result.stdout + result.stderr for result in results]
    texts += [worker.log(), (cluster.home / "cluster/scheduler/log").read_text()]
    assert not [text for text in texts if name in text]


def test_a_scheduler_refuses_weak_tokens(by_hand):
    by_hand.scheduler(token="secret").until_refuses("shorter than 16", code=2)
    by_hand.scheduler(worker_token=ADMIN_TOKEN).until_refuses("same as the other", code=2)
