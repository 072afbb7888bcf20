"""The example folders, as they are, each stopped midway and resumed on a cluster of two workers."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from harness import PYTHON, Cluster, end_reasons, free_port, kill

ROOT = Path(__file__).parents[2]
DATA = os.environ.get("STOKER_TEST_DATA")
pytestmark = pytest.mark.skipif(
    not DATA, reason="STOKER_TEST_DATA does not name a folder of test data"
)


@pytest.fixture(scope="module")
def two_workers(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("cluster"))
    cluster.env["PATH"] = f"{Path(PYTHON).parent}:{os.environ['PATH']}"
    yield cluster.up("--workers", 2, "--cpus", 1, "--node-timeout", "3s")
    cluster.close()


@pytest.fixture
def cluster(two_workers):
    yield two_workers.up()
    two_workers.cancel_all()


def submit(cluster, example, *settings):
    flags = [f"--set={each}" for each in (f"env.DATA_DIR={Path(DATA).resolve()}", *settings)]
    return int(cluster.cli("submit", ROOT / "examples" / example / "job.yaml", *flags).stdout)


def accuracy(log):
    [figure] = re.findall(r"test accuracy ([\d.]+)", log)
    return float(figure)


def nodes_of(attempt):
    return {replica["node"] for replica in attempt["replicas"]}


@pytest.mark.parametrize("launcher", ["python", "torchrun"])
def test_a_ddp_script_runs_unchanged_on_two_workers(cluster, launcher):
    job = submit(cluster, "digits-ddp", f"command={launcher} train.py")
    cluster.until_logged(job, "epoch 1:")
    cluster.cli("preempt", job)
    status = cluster.wait(job)
    assert end_reasons(status) == ["PREEMPTED", "SUCCEEDED"]
    assert [len(nodes_of(attempt)) for attempt in status["attempts"]] == [2, 2]

    logs = [cluster.cli("logs", job, "--rank", rank).stdout for rank in (0, 1)]
    for rank, log in enumerate(logs):
        first, second = re.findall(rf"rank {rank} of 2 starts after epoch (\d+)", log)
        assert int(first) == 0 < int(second) < 10
    assert re.findall(r"epoch (\d+): loss", logs[0]) == [str(epoch) for epoch in range(1, 11)]
    assert accuracy(logs[0]) >= 0.95


def test_the_ddp_script_leaves_no_thread_of_gloo_to_abort_its_exit(tmp_path):
    program = """
import atexit, pathlib, train
names = lambda: [path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/comm")]
atexit.register(lambda: print("threads:", *names()))
train.EPOCHS = 1
train.main()
"""
    ran = subprocess.run(
        [PYTHON, "-B", "-c", program],
        cwd=ROOT / "examples/digits-ddp",
        env=os.environ
        | {"DATA_DIR": str(Path(DATA).resolve()), "STOKER_CHECKPOINT_DIR": str(tmp_path)}
        | {"RANK": "0", "WORLD_SIZE": "1", "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
        | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())},
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    assert "threads: python" in ran.stdout and "gloo" not in ran.stdout


def preempted_once(cluster, example, steps):
    """An example that uses the package: the figures of its steps, none of which it ran twice."""
    job = submit(cluster, example, f"env.PYTHONPATH={ROOT / 'python'}")
    cluster.until_step(job, 1)
    cluster.cli("preempt", job)
    status = cluster.wait(job)
    assert end_reasons(status) == ["PREEMPTED", "SUCCEEDED"]

    first, stop = map(int, re.findall(r"after step (\d+)", cluster.logs(job))[:2])
    assert first == 0 < stop < steps
    figures = cluster.json("metrics", job)
    assert [step["attempt"] for step in figures] == [1] * stop + [2] * (steps - stop)
    return status, figures


def test_a_diffusion_model_learns_to_draw(cluster):
    status, figures = preempted_once(cluster, "digits-diffusion", steps=1500)
    assert figures[-1]["loss"] < figures[0]["loss"] / 3
    assert figures[-1]["other"]["legible"] >= 0.9
    cluster.cli("export", status["id"], "drawings")
    header, pixels = (cluster.folder / "drawings/samples.pgm").read_bytes().split(b"\n", 1)
    assert (header, len(pixels)) == (b"P5 200 100 255", 200 * 100)


def test_jax_on_two_replicas(cluster):
    status, figures = preempted_once(cluster, "digits-jax", steps=1000)
    assert len(nodes_of(status["attempts"][1])) == 2
    assert "process 1 of 2" in cluster.cli("logs", status["id"], "--rank", 1).stdout
    assert figures[-1]["other"]["accuracy"] >= 0.93


# A real epoch outlasts the five seconds that commit the folder. So that these do, attempt N stands
# still at its first report after epoch N.
SLOW_EPOCHS = """
import os, sys, time
write, attempt = sys.stdout.write, int(os.environ["STOKER_ATTEMPT"])
def write_and_stand_still(text):
    if attempt < 3 and f"'epoch': '{attempt}." in text:
        time.sleep(600)
    return write(text)
sys.stdout.write = write_and_stand_still
"""


def test_the_stock_trainer_survives_a_preemption_and_the_loss_of_its_node(cluster):
    hook = cluster.write("hook/sitecustomize.py", SLOW_EPOCHS)
    job = submit(cluster, "banking77-bert", f"env.PYTHONPATH={hook.parent}")

    cluster.until_saved(job, attempt=1)
    cluster.cli("preempt", job)
    cluster.until_saved(job, attempt=2)
    trainer = cluster.pid(job)
    [node] = nodes_of(cluster.status(job)["attempts"][-1])
    supervisor = int(Path(f"/proc/{trainer}/stat").read_text().split()[3])
    for pid in (cluster.daemon(node)["pid"], supervisor, trainer):
        kill(pid)

    status = cluster.wait(job)
    assert end_reasons(status) == ["PREEMPTED", "NODE_LOST", "SUCCEEDED"]
    assert status["retries_used"] == 0
    assert node not in nodes_of(status["attempts"][-1])
    log = cluster.logs(job)
    assert re.findall(r"resuming from checkpoint-(\d+)", log) == ["157", "314"]
    assert accuracy(log) >= 0.75
