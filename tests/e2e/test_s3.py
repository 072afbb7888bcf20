"""Whole clusters whose store, checkpoints or data are in S3."""

import json
import os
import re
import threading
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
import s3_server
from harness import Cluster, end_reasons, eventually, fetch, kill, lose, train_job
from mock_server import MockServer, Reply, s3_error

STEPS = 1500
JOB = train_job(STEPS, checkpoint={"every": "100 steps"})
ENDLESS = 10**6


@contextmanager
def s3_cluster(folder, minio, *flags, **variables):
    """Its store is below `prefix`, and it reaches MinIO through `mock`. None unsets a variable."""
    with MockServer(minio.port) as mock:
        cluster = Cluster(folder)
        cluster.mock, cluster.prefix = mock, uuid.uuid4().hex
        own = {"AWS_ENDPOINT_URL": mock.url}
        env = s3_server.without_aws(cluster.env) | minio.env | own | variables
        cluster.env = {name: str(value) for name, value in env.items() if value is not None}
        try:
            yield cluster.up("--store", minio.uri(cluster.prefix), *flags)
        finally:
            mock.rule = lambda _: None
            mock.closing.set()
            if cluster.info:
                cluster.cancel_all()
            cluster.close()


@pytest.fixture(scope="module")
def shared(tmp_path_factory, minio):
    with s3_cluster(tmp_path_factory.mktemp("s3"), minio, STOKER_CACHE_SIZE="50KiB") as cluster:
        yield cluster


@pytest.fixture
def s3(shared):
    yield shared
    shared.mock.rule = lambda _: None
    shared.cancel_all()


def losses(cluster, job):
    return [(step["step"], step["loss"]) for step in cluster.json("metrics", job)]


def durable_step(status):
    return max((checkpoint["step"] for checkpoint in status["checkpoints"]), default=0)


def keys_of(minio, prefix, job):
    return [key for key in minio.keys(prefix) if f"/jobs/{job}-" in key]


def attempts_on(cluster, node="worker-1"):
    return list(Path(cluster.daemon(node)["directory"]).glob("attempts/*"))


def field_of(pid, name):
    return int(re.search(rf"{name}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


def test_a_job_whose_worker_is_destroyed_finishes_on_another(tmp_path, minio):
    with s3_cluster(tmp_path, minio, "--workers", 2, "--node-timeout", "3s") as cluster:
        cluster.wait(unbroken := cluster.submit(JOB))

        job = cluster.submit(JOB)
        saved = durable_step(status := cluster.until(job, durable_step, "a durable checkpoint"))
        [replica] = status["attempts"][0]["replicas"]
        worker = cluster.daemon(replica["node"])
        for pid in [worker["pid"], field_of(replica["pid"], "PPid"), replica["pid"]]:
            kill(pid)
        lose(worker["directory"])

        status = cluster.wait(job)
        assert (end_reasons(status), status["retries_used"]) == (["NODE_LOST", "SUCCEEDED"], 0)
        assert status["attempts"][1]["replicas"][0]["node"] != replica["node"]
        assert losses(cluster, job) == losses(cluster, unbroken)
        steps = cluster.json("metrics", job)
        assert len(steps) == STEPS
        assert {step["attempt"] for step in steps[:saved]} == {1}


def test_a_gang_on_two_workers_resumes_from_s3(tmp_path, minio):
    with s3_cluster(tmp_path, minio, "--workers", 2, "--cpus", 1) as cluster:
        job = cluster.submit(train_job(ENDLESS, replicas=2, checkpoint={"every": "50 steps"}))
        cluster.until(job, durable_step)
        cluster.cli("preempt", job)
        status = cluster.until(job, lambda status: len(status["attempts"]) == 2, "a second attempt")
        saved = status["checkpoints"][-1]
        assert saved["parts"] == 2
        step = saved["step"]
        cluster.until_step(job, step + 1)
        around = cluster.json("metrics", job)[step - 1 : step + 1]
        assert [line["attempt"] for line in around] == [1, 2]


@pytest.mark.parametrize(
    ("bucket", "secret", "words"),
    [
        ("missing", s3_server.SECRET, "no such bucket"),
        ("stoker", "wrong", "refuses the credentials"),
    ],
    ids=["bucket", "secret"],
)
def test_up_refuses_a_store_that_will_never_work(idle, minio, bucket, secret, words):
    idle.env = s3_server.without_aws(idle.env) | minio.env | {"AWS_SECRET_ACCESS_KEY": secret}
    try:
        assert words in idle.cli("up", "--store", f"s3://{bucket}/none", code=1).stderr
    finally:
        idle.cli("down")


def test_old_checkpoints_are_rotated_and_a_deleted_job_leaves_nothing(s3, minio, tmp_path):
    s3.wait(job := s3.submit(train_job(100, checkpoint={"every": "10 steps", "keep": 2})))
    kept = s3.json("checkpoints", job)
    assert [checkpoint["durable"] for checkpoint in kept] == [True, True]
    assert kept[-1]["step"] == 100

    def stored():
        keys = [key for key in keys_of(minio, s3.prefix, job) if "/checkpoints/" in key]
        return {minio.uri(re.match(r".*/checkpoints/[^/.]*", key)[0]) for key in keys}

    eventually(lambda: stored() == {checkpoint["uri"] for checkpoint in kept}, "rotation")

    eventually(lambda: not attempts_on(s3), "the worker to forget the job")
    assert "step" in s3.logs(job)
    assert len(losses(s3, job)) == 100
    s3.cli("export", job, tmp_path / "model")
    assert json.loads((tmp_path / "model/config.json").read_text())["n_layer"] == 2

    s3.cli("delete", job)
    assert keys_of(minio, s3.prefix, job) == []
    s3.cli("status", job, code=1)


def test_a_commands_output_and_log_come_from_s3_and_it_sees_no_credentials(s3, tmp_path):
    command = 'env; head -c 9000000 /dev/urandom | tee "$STOKER_OUTPUT_DIR/a+b ü" | cksum'
    s3.wait(job := s3.submit({"command": command}))
    eventually(lambda: not attempts_on(s3), "the worker to forget the job")
    s3.cli("export", job, tmp_path / "out")
    assert (tmp_path / "out/a+b ü").stat().st_size == 9_000_000
    log = s3.logs(job)
    assert "STOKER_JOB_ID=" in log and log.endswith(" 9000000\n")
    assert "AWS_" not in log


SAVES_ONCE = """
if [ -e "$STOKER_CHECKPOINT_DIR/one/state" ]; then cat "$STOKER_CHECKPOINT_DIR/one/state"; exit; fi
mkdir "$STOKER_CHECKPOINT_DIR/one"
yes restored | head -c ${BYTES:-9} > "$STOKER_CHECKPOINT_DIR/one/state"
echo '{"step": 1, "checkpoint": "one"}' >> "$STOKER_METRICS_FILE"
sleep 1000
"""


@pytest.mark.parametrize("place", ["s3", "folder"])
def test_checkpoints_go_where_the_job_says_if_that_is_allowed(by_hand, minio, tmp_path, place):
    prefix = uuid.uuid4().hex
    allowed = minio.uri(prefix) if place == "s3" else f"{tmp_path}/allowed"

    def stored():
        names = minio.keys(prefix) if place == "s3" else map(str, Path(allowed).rglob("*"))
        return [name for name in names if name.endswith("/state")]

    cluster = by_hand
    cluster.env = s3_server.without_aws(cluster.env) | minio.env
    scheduler = cluster.scheduler(redis=cluster.redis().address, allow_storage=allowed)
    cluster.dial(scheduler)
    cluster.worker()
    eventually(lambda: cluster.json("node", "list", code=None), "the worker")

    def saving_to(to):
        return {"command": SAVES_ONCE, "preemptible": True, "checkpoint": {"to": to}}

    for elsewhere in [f"{allowed}-not", f"{allowed}/../other"]:
        file = cluster.write("job.json", json.dumps(saving_to(elsewhere)))
        refusal = cluster.cli("submit", file, code=None)
        assert refusal.returncode != 0 and "`checkpoint.to`" in refusal.stderr
    assert cluster.json("jobs", "--all") == []

    job = cluster.submit(saving_to(f"{allowed}/mine"))
    [checkpoint] = cluster.until(job, durable_step)["checkpoints"]
    assert checkpoint["uri"].removeprefix("file://").startswith(f"{allowed}/mine/")
    assert len(stored()) == 1
    assert list((cluster.root / "store").rglob("state")) == []

    cluster.cli("preempt", job)
    cluster.wait(job)
    assert "restored" in cluster.logs(job)
    cluster.cli("delete", job)
    assert stored() == []


def training_on(*paths):
    job = train_job(5, retries=0)
    job["train"]["data"]["path"] = list(paths)
    return job


def test_data_in_s3_is_cached_within_its_bound(s3, minio):
    text = (s3.folder / "text.txt").read_text()
    assert 17 << 10 < len(text) < 25 << 10, "two copies fit in the cache, and three do not"
    uris = {name: minio.uri(f"shared/{s3.prefix}/{name} ü.txt") for name in "abc"}
    for name in uris:
        minio.put(f"shared/{s3.prefix}/{name} ü.txt", text)

    def train(path):
        s3.wait(job := s3.submit(training_on(path)))
        eventually(lambda: not attempts_on(s3), "the worker to forget the job")
        return losses(s3, job)

    def downloads():
        reads = [r.path for r in s3.mock.requests if r.headers["If-Match"] and "shared/" in r.path]
        return "".join(path.rpartition("/")[2][0] for path in reads)

    expected = train("text.txt")
    for name in "abaca":
        assert train(uris[name]) == expected
    assert downloads() == "abc"
    assert len(os.listdir(Path(s3.daemon("worker-1")["directory"], "cache/objects"))) == 2

    status = s3.wait(s3.submit(training_on(*uris.values())), "FAILED")
    assert "this node's data cache holds 50" in status["reason"]


def test_data_that_is_not_there_is_refused_at_submission(s3, minio):
    file = s3.write("job.json", json.dumps(training_on(minio.uri("shared/none.txt"))))
    assert "there is no object at s3://" in s3.cli("submit", file, code=2).stderr


def disk_use(folders):
    sizes = {}
    for folder in folders:
        for parent, _, names in os.walk(folder):
            for name in names:
                with suppress(FileNotFoundError):
                    status = os.stat(Path(parent, name))
                    sizes[status.st_ino] = status.st_size
    return sum(sizes.values())


def test_c4_behind_a_slow_store_memory_and_disk_are_bounded_and_the_lag_shows(s3):
    turns = threading.Semaphore(1)  # A checkpoint is stored only when the test allows one.

    def slowly(request):
        if request.method == "PUT" and request.path.endswith(".manifest.json"):
            turns.acquire()

    s3.mock.rule = slowly
    spec = train_job(ENDLESS, checkpoint={"every": "1 steps", "keep": 2})
    spec["train"] |= {"batch_size": 1}
    spec["train"]["model"] |= {"hidden_size": 128}
    job = s3.submit(spec)
    try:
        [first] = s3.until(job, durable_step)["checkpoints"]
        size, stored_by = int(first["bytes"]), time.monotonic()
        start = s3.until_step(job, first["step"] + 10)["progress"]["step"]
        pids = [s3.daemon("worker-1")["pid"], s3.pid(job)]
        before = [field_of(pid, "VmRSS") for pid in pids]

        s3.until_step(job, start + 50)
        for pid, kib in zip(pids, before, strict=True):
            assert (field_of(pid, "VmRSS") - kib) * 1024 < 10 * size
        assert disk_use(attempts_on(s3)) < 10 * size

        durable, pending = s3.json("checkpoints", job)
        assert (durable["durable"], pending["durable"]) == (True, False)
        assert pending["step"] - durable["step"] > 50
        waited = time.monotonic() - stored_by
        scrape = fetch(s3.info["metrics_url"])
        assert float(re.search(r"(?m)^stoker_checkpoint_age_seconds\S* (\S+)", scrape)[1]) >= waited

        # The one in flight, and then a recent one: not the fifty between them.
        turns.release(2)
        s3.until(job, lambda status: durable_step(status) >= pending["step"] - 2, "it to catch up")
    finally:
        turns.release(ENDLESS)


def test_c6_training_goes_on_through_expired_credentials_and_catches_up(tmp_path, minio):
    def renew():
        lent = minio.temporary_credentials()
        (tmp_path / "new").write_text(s3_server.profile_of(lent))
        (tmp_path / "new").replace(tmp_path / "credentials")
        return lent["SessionToken"]

    token = renew()
    variables = {"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None}
    variables["AWS_SHARED_CREDENTIALS_FILE"] = tmp_path / "credentials"
    with s3_cluster(tmp_path, minio, **variables) as cluster:
        job = cluster.submit(train_job(ENDLESS, checkpoint={"every": "50 steps"}))
        cluster.until(job, durable_step)
        expired = s3_error(400, "ExpiredToken", f"The token {token} has expired.")
        cluster.mock.rule = lambda r: r.headers["x-amz-security-token"] == token and expired

        def stuck():
            newest = cluster.json("checkpoints", job)[-1]
            return "ExpiredToken" in newest["reason"] and newest

        pending = eventually(stuck, "the cause to show")
        assert not pending["durable"]
        status = cluster.until_step(job, pending["step"] + 200)
        assert durable_step(status) < pending["step"] + 200
        assert "refuses the credentials" in cluster.cli("checkpoints", job).stdout

        renew()
        step = status["progress"]["step"]
        status = cluster.until(job, lambda status: durable_step(status) >= step, "it to catch up")
        assert len(status["attempts"]) == 1
        for text in [
            json.dumps(pending),
            *map(Path.read_text, tmp_path.glob("home/cluster/*/log")),
        ]:
            assert token not in text


def test_the_upload_of_a_killed_worker_is_cleared_away(tmp_path, minio):
    with s3_cluster(tmp_path, minio, STOKER_CLEAN_INTERVAL="2s") as cluster:
        mock = cluster.mock
        mock.once(lambda r: r.completes_upload, lambda _: mock.closing.wait() and Reply(500))
        job = cluster.submit({"command": SAVES_ONCE, "env": {"BYTES": "9000000"}})
        eventually(lambda: any(request.completes_upload for request in mock.requests))
        kill(cluster.daemon("worker-1")["pid"])

        eventually(lambda: not minio.unfinished_uploads(cluster.prefix), "the sweep")
        assert not any(key.endswith("/state") for key in minio.keys(cluster.prefix))
        cluster.up().until(job, durable_step, "the upload to be made again")
