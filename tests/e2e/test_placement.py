"""Where jobs land among real workers that differ, and jobs that change their size."""

import os
import signal
from contextlib import suppress

import pytest
from fake_gpus import FakeGpus
from harness import ByHand, Gate, end_reasons, freeze, train_job

DECLARED = {
    "declare_gpus": 2,
    "declare_gpu_model": "Made-up A100 40GB",
    "declare_gpu_memory": "40G",
    "disk": "10G",
}
WORKERS = {
    "a": DECLARED | {"label": "zone=west,network=ib0"},
    "b": DECLARED | {"label": "zone=west,network=ib1", "disk": "50G"},
    "c": DECLARED
    | {
        "label": "zone=east,network=ib0",
        "declare_gpu_model": "Made-up L40",
        "declare_gpu_memory": "48G",
    },
    "tpu-host": {"label": "zone=east,kind=tpu,rack=7", "resource": "tpu=4,fpga=1", "disk": "10G"},
}


@pytest.fixture(scope="module")
def mixed_cluster(tmp_path_factory):
    cluster = ByHand(tmp_path_factory.mktemp("placement"))
    cluster.store = cluster.redis()
    cluster.dial(cluster.scheduler(redis=cluster.store.address))
    for worker in [cluster.worker(name=name, **offer) for name, offer in WORKERS.items()]:
        worker.until_says("connected to")
    yield cluster
    cluster.close()


@pytest.fixture
def mixed(mixed_cluster):
    yield mixed_cluster
    mixed_cluster.cancel_all()


def places(cluster, resources, **settings):
    job = cluster.submit({"command": "true", "resources": resources} | settings)
    return cluster.wait(job)["attempts"][0]["replicas"]


@pytest.mark.parametrize(
    ("resources", "node"),
    [
        ({"labels": {"zone": "west", "network": "ib1"}}, "b"),
        ({"labels": {"zone": "east"}, "gpus": 1}, "c"),
        ({"other": {"tpu": 4}}, "tpu-host"),
        ({"gpus": 1, "gpu_model": "l40"}, "c"),
        ({"gpus": 1, "gpu_model": "A100 40gb", "labels": {"network": "ib0"}}, "a"),
        ({"gpus": 2, "gpu_memory": "41G"}, "c"),
        ({"disk": "11G"}, "b"),
    ],
)
def test_a_job_goes_to_the_only_node_that_has_what_it_asks_for(mixed, resources, node):
    assert [replica["node"] for replica in places(mixed, resources)] == [node]


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("labels.zone=north", "north"),
        ("other.tpu=5", "tpu"),
        ("gpu_model=A10", "A10"),
        ("gpu_memory=49G", "49"),
        ("disk=51G", "51"),
    ],
)
def test_what_no_node_has_is_refused_by_name(mixed, setting, words):
    flags = ["--gpus=1"] if setting.startswith("gpu") else []
    result = mixed.cli("submit", *flags, f"--set=resources.{setting}", "--", "true", code=1)
    assert words in result.stderr


@pytest.mark.parametrize("setting", ["other.tpu=3", "disk=30G"])
def test_what_one_job_holds_another_waits_for(mixed, setting):
    gate = Gate(mixed, f"--set=resources.{setting}")
    second = mixed.submit({"command": "true"}, f"--set=resources.{setting}")
    assert mixed.until(second, lambda status: status["reason"])["state"] == "JOB_STATE_QUEUED"
    gate.pass_unbroken()
    mixed.wait(second)


def test_a_gang_stays_within_one_network(mixed):
    assert {replica["node"] for replica in places(mixed, {"gpus": 2}, replicas=2)} == {"a", "c"}


def test_an_offer_with_several_labels_is_not_stored_again_with_each_report(mixed):
    def node_writes():
        """Redis logs every write, and only a node's record has its labels."""
        logs = mixed.store.folder.glob("appendonlydir/*.incr.aof")
        return sum(log.read_bytes().count(b"fpga") for log in logs)

    before = node_writes()
    for _ in range(5):
        places(mixed, {"other": {"tpu": 1}})
    assert node_writes() == before > 0


def test_a_job_stays_on_gpus_that_nvlink_joins(by_hand):
    gpus = FakeGpus(by_hand.root / "gpus", "h100,h100,h100,h100")
    for index in range(4):
        gpus.befall(index, f"link {(index + 2) % 4}")
    by_hand.env |= gpus.env
    by_hand.dial(by_hand.scheduler(redis=by_hand.redis().address))
    by_hand.worker().until_says("connected to")
    pairs = [{gpus.uuid(0), gpus.uuid(2)}, {gpus.uuid(1), gpus.uuid(3)}]
    for replicas in (1, 2):
        placed = places(by_hand, {"gpus": 2 // replicas, "gpu_model": "H100"}, replicas=replicas)
        assert {gpu for replica in placed for gpu in replica["gpus"]} in pairs


def losses_up_to(cluster, job, step):
    cluster.until_step(job, step)
    cluster.cli("cancel", job)
    cluster.wait(job, "CANCELLED")
    return [each["loss"] for each in cluster.json("metrics", job)[:step]]


def test_an_elastic_train_job_shrinks_for_a_higher_priority_and_grows_back(cluster):
    def trains_in(attempt):
        def has_begun(status):
            return len(status["attempts"]) == attempt and status["state"] == "JOB_STATE_RUNNING"

        step = cluster.until(job, has_begun, f"attempt {attempt}")["progress"]["step"]
        return cluster.until_step(job, step + 20)

    # It is far from its end, so that growing is worth a restart.
    spec = train_job(1_000_000, replicas=2)
    spec["train"]["optimizer"] = {"learning_rate": 3e-4, "warmup_steps": 0}
    job = cluster.submit(spec, "--min-replicas=1")
    trains_in(1)
    urgent = Gate(cluster, "--gpus=1", "--priority=1")
    [only] = trains_in(2)["attempts"][1]["replicas"]
    freeze(only["pid"])  # Rounding errors would grow over thousands of steps.
    assert "1 now, of 1 to 2" in cluster.cli("status", job).stdout
    urgent.pass_unbroken()
    cluster.until(job, lambda s: s["state"] != "JOB_STATE_RUNNING" or len(s["attempts"]) > 2)
    with suppress(ProcessLookupError):
        os.kill(only["pid"], signal.SIGCONT)
    status = trains_in(3)
    assert [len(attempt["replicas"]) for attempt in status["attempts"]] == [2, 1, 2]
    assert end_reasons(status)[:2] == ["RESIZED", "RESIZED"] and status["retries_used"] == 0

    # A fast machine may be thousands of steps further by now.
    steps = next(each["step"] for each in cluster.json("metrics", job) if each["attempt"] == 3) + 10
    resized = losses_up_to(cluster, job, steps)
    assert len(resized) == steps
    assert resized == pytest.approx(losses_up_to(cluster, cluster.submit(spec), steps), abs=1e-3)
    assert "WORLD_SIZE makes it" not in cluster.logs(job)
    cluster.cli("logs", job, "--rank=1")
