"""Features in combination, where each is tested alone elsewhere."""

import signal
import subprocess
import uuid

import numpy
import pytest
import s3_server
from harness import PATIENCE, Cluster, end_reasons, eventually, is_alive, kill, leads, train_job
from safetensors.numpy import load_file


@pytest.fixture(scope="module")
def site(tmp_path_factory, minio):
    cluster = Cluster(tmp_path_factory.mktemp("together"))
    cluster.env = s3_server.without_aws(cluster.env) | minio.env
    flags = ["--workers=3", "--cpus=1", "--schedulers=2", "--node-timeout=5s"]
    yield cluster.up(*flags, "--store", minio.uri(uuid.uuid4().hex))
    cluster.close()


@pytest.fixture
def nodes(site):
    """Two schedulers, three workers with a CPU each, and a store in S3."""
    yield site.up()
    site.cancel_all()


def losses(cluster, job):
    return [step["loss"] for step in cluster.json("metrics", job)]


def losses_of_unbroken(cluster, job):
    cluster.wait(unbroken := cluster.submit(job))
    return unbroken, losses(cluster, unbroken)


def replicas_of(status):
    return status["attempts"][-1]["replicas"]


@pytest.mark.parametrize("bits", [16, 4])
def test_lora_on_sharded_weights_resumes_and_exports_as_on_one_replica(nodes, bits):
    nodes.wait(base := nodes.submit(train_job(20, "llama")))
    alone = train_job(200, checkpoint={"every": "10 steps"})
    alone["train"] |= {"model": {"from": f"job:{base}"}, "lora": {"rank": 3, "base_bits": bits}}
    job = nodes.submit(alone, "--set=replicas=3", "--set=train.parallel.shard=all")
    nodes.until_saved(job)
    nodes.cli("preempt", job)
    status = nodes.wait(job)
    assert end_reasons(status) == ["PREEMPTED", "SUCCEEDED"]
    assert status["attempts"][1]["layout"]["shard"] == "SHARDING_ALL"

    unbroken, expected = losses_of_unbroken(nodes, alone)
    assert losses(nodes, job) == pytest.approx(expected, abs=1e-4)
    for flags, name in ([], "model"), (["--adapter"], "adapter_model"):
        exports = []
        for each in (job, unbroken):
            nodes.cli("export", each, folder := nodes.folder / f"{name}-{each}", *flags)
            exports.append(load_file(folder / f"{name}.safetensors"))
        assert exports[0].keys() == exports[1].keys()
        for key, weights in exports[0].items():
            numpy.testing.assert_allclose(weights, exports[1][key], atol=1e-3)


def test_an_elastic_job_loses_a_node_and_the_leader_at_once_and_goes_on_from_s3(nodes):
    alone = train_job(400, checkpoint={"every": "10 steps"})
    job = nodes.submit(alone | {"replicas": 3, "min_replicas": 1, "retries": 0})
    victim = replicas_of(nodes.until_saved(job))[0]
    schedulers = [each for each in nodes.info["processes"] if each["role"] == "scheduler"]
    leader = next(each for each in schedulers if leads(each["metrics_url"]))
    for pid in (nodes.daemon(victim["node"])["pid"], leader["pid"], victim["pid"]):
        kill(pid)

    status = nodes.wait(job)
    assert end_reasons(status) == ["NODE_LOST", "SUCCEEDED"]
    assert len(replicas_of(status)) == 2 and "resum" in nodes.logs(job).lower()
    assert losses(nodes, job) == pytest.approx(losses_of_unbroken(nodes, alone)[1], abs=1e-3)


def test_a_drain_in_the_middle_of_a_pipelines_step_loses_no_step(nodes):
    piped = train_job(500, "llama", retries=0)
    piped["train"] |= {"parallel": {"pipeline": 2}, "micro_batch_size": 1}
    job = nodes.submit(piped)
    first, last = replicas_of(nodes.until_step(job, 1))
    # With the first stage frozen, the last is held inside a step when its order comes.
    # The stop then wakes the first.
    nodes.cli("exec", job, "--", "kill", "-STOP", first["pid"])
    nodes.cli("node", "drain", last["node"])

    status = nodes.wait(job)
    nodes.cli("node", "undrain", last["node"])
    assert end_reasons(status) == ["DRAINED", "SUCCEEDED"]
    assert last["node"] not in [replica["node"] for replica in replicas_of(status)]
    stop = nodes.json("checkpoints", job)[0]["step"]
    attempts = [step["attempt"] for step in nodes.json("metrics", job)]
    assert attempts == [1] * stop + [2] * (500 - stop)
    assert losses(nodes, job) == losses_of_unbroken(nodes, piped)[1]


SLOW_SAVER = """
cd $STOKER_CHECKPOINT_DIR
echo "attempt $STOKER_ATTEMPT has" *
trap 'echo saving; until [ -e $STOKER_OUTPUT_DIR/go ]; do sleep 0.05; done; touch state; exit' TERM
echo ready
while :; do sleep 0.05 || :; done
"""


def test_exec_during_a_preemption_neither_spoils_the_save_nor_holds_the_node(nodes):
    job = nodes.submit({"command": SLOW_SAVER, "grace_period": "10m"})
    nodes.until_logged(job, "ready")
    stubborn = "trap '' HUP TERM; echo $$; exec sleep 600"
    visitor = nodes.start("exec", job, "--", "sh", "-c", stubborn, stdin=subprocess.DEVNULL)
    pid = int(visitor.stdout.readline())
    nodes.cli("preempt", job)
    nodes.until_logged(job, "saving")
    assert nodes.cli("exec", job, "--", "printenv", "STOKER_ATTEMPT").stdout == "1\n"
    nodes.cli("exec", job, "--", "sh", "-c", "touch $STOKER_OUTPUT_DIR/go", code=None)

    assert "preempted" in visitor.communicate(timeout=PATIENCE)[1]
    nodes.until_logged(job, "attempt 2 has state")
    eventually(lambda: not is_alive(pid), "the hang-up")
    kill(nodes.pid(job), signal.SIGKILL)
