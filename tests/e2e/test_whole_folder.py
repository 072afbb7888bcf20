"""Checkpoints of programs that know nothing of Stoker: the folder at rest, and after a stop."""

import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import PYTHON, ByHand, end_reasons, eventually, fetch, kill

# Longer than the five seconds for which the folder must be still.
PAST_REST = 7


@pytest.fixture(scope="module")
def two_nodes(tmp_path_factory):
    """They reach the store through the scheduler."""
    cluster = ByHand(tmp_path_factory.mktemp("whole-folder"))
    scheduler = cluster.scheduler(redis=cluster.redis().address, store="/proc/self/cwd/store")
    cluster.dial(scheduler)
    cluster.store = scheduler.folder / "store"
    cluster.workers = {name: cluster.worker(name=name).until_says("connected to") for name in "ab"}
    yield cluster
    cluster.close()


@pytest.fixture
def nodes(two_nodes):
    yield two_nodes
    two_nodes.cancel_all()


class Puppet:
    """A job whose ranks list their checkpoint folder, and then run there what they are sent."""

    def __init__(self, cluster, **settings):
        self.cluster, self.sent = cluster, 0
        self.inbox = cluster.folder / f"inbox-{os.urandom(4).hex()}"
        script = f"""
            cd $STOKER_CHECKPOINT_DIR
            echo "attempt $STOKER_ATTEMPT has:" $(grep -r . | sort | cut -c-40)
            while sleep 0.05; do
              order={self.inbox}-$NODE_RANK
              if [ -e $order ]; then . $order; rm $order; fi
            done
        """
        self.id = cluster.submit({"command": script, "retries": 9} | settings)

    def do(self, script, node=0):
        order = Path(f"{self.inbox}-{node}")
        order.with_suffix(".new").write_text(script)
        order.with_suffix(".new").rename(order)
        eventually(lambda: not order.exists(), "the job to take its order")

    def checkpoints(self):
        return self.cluster.status(self.id)["checkpoints"]

    def until_commit(self, after=""):
        """The key of the newest checkpoint, once that is newer than `after`."""

        def newer():
            return [each["key"] for each in self.checkpoints() if each["key"] > after]

        return eventually(newer, "a commit")[-1]

    def crash(self):
        """Returns what each rank of the next attempt starts with."""
        status = self.cluster.status(self.id)
        kill(self.cluster.pid(self.id))
        pattern = rf"attempt {len(status['attempts']) + 1} has:(.*)\n"

        def listed(rank):
            log = self.cluster.cli("logs", self.id, "--rank", rank).stdout
            return re.search(pattern, log)

        ranks = range(status["spec"]["replicas"])
        return [eventually(lambda r=rank: listed(r))[1].split() for rank in ranks]


def bytes_sent(cluster):
    pages = "".join(fetch(f"http://{w.address}/metrics") for w in cluster.workers.values())
    return sum(
        map(
            float, re.findall(r"(?m)^stoker_worker_checkpoint_uploaded_bytes_total\S* (\S+)", pages)
        )
    )


def test_only_what_changed_is_sent_also_after_a_resume(nodes):
    job = Puppet(nodes, checkpoint={"keep": 1})
    before = bytes_sent(nodes)
    job.do("printf %01000000d 7 > base; echo 1 > head")
    key = job.until_commit()
    assert bytes_sent(nodes) - before == 1_000_002
    job.do("echo 2 > head")
    key = job.until_commit(key)
    job.do("echo 3 > head")  # It has no time to come to rest.
    assert job.crash() == [["base:" + "0" * 35, "head:2"]]

    job.do("echo 4 > head")
    key = job.until_commit(key)
    assert bytes_sent(nodes) - before == 1_000_006
    # Each checkpoint is whole by itself, so the earlier ones can go.
    eventually(lambda: len(list(nodes.store.glob(f"*/jobs/{job.id}-*/checkpoints/*/base"))) == 1)

    for worker in nodes.workers.values():
        worker.kill()
    job.do("echo 5 > head; rm base")
    for worker in nodes.workers.values():
        worker.start()
    job.until_commit(key)
    assert job.crash() == [["head:5"]]


def test_c3_a_commit_waits_for_every_node_and_all_get_all_files_back(nodes):
    job = Puppet(nodes, replicas=2, one_per_node=True)
    job.do("mkdir old; echo 1 > old/model; echo 1 > rank-0")
    job.do("echo 1 > rank-1", node=1)
    key = job.until_commit()

    # Half of a newer save: node 0 is done, and node 1 has its file open.
    job.do("exec 3> rank-1; echo half >&3", node=1)
    job.do(f"echo 2 > rank-0; sleep {PAST_REST}")
    assert job.checkpoints()[-1]["key"] == key
    assert job.crash() == 2 * [["old/model:1", "rank-0:1", "rank-1:1"]]

    # Node 1 has stale copies of what node 0 now replaces and deletes.
    job.do("echo 3 > rank-0; rm -r old")
    job.until_commit(key)
    assert job.checkpoints()[-1]["bytes"] == "4"
    assert job.crash() == 2 * [["rank-0:3", "rank-1:1"]]


def test_a_restarted_worker_knows_what_it_restored_and_clears_what_it_had_staged(nodes):
    job = Puppet(nodes, replicas=2, one_per_node=True)
    job.do("echo 1 > old; printf %01000000d 7 > base")
    key = job.until_commit()
    job.crash()

    for worker in nodes.workers.values():
        worker.kill()
        [share] = worker.folder.glob(f"**/attempts/{job.id}-2-*")
        (share / "staging/0").mkdir(parents=True)
        (share / "staging/0/base").write_text("staged, and never stored")
    job.do("echo 2 > new; rm old")
    for worker in nodes.workers.values():
        worker.start()
    job.until_commit(key)
    assert bytes_sent(nodes) == 2
    eventually(lambda: not list(nodes.folder.glob("*/**/staging/0")), "the leftovers to go")
    assert job.crash() == 2 * [["base:" + "0" * 35, "new:2"]]


LAUNCHED = """
import os, pathlib, time
folder = pathlib.Path(os.environ["STOKER_CHECKPOINT_DIR"])
weights = b"w" * (64 << 20)  # Less than torchrun itself holds.
print("found", sorted(os.listdir(folder)), flush=True)
(folder / "model").write_text("and the optimizer's file comes next")
print("between two files", flush=True)
time.sleep(999)
"""


def test_a_stop_between_two_files_of_a_save_under_torchrun_commits_nothing(nodes):
    nodes.write("launched/train.py", LAUNCHED)
    command = [PYTHON, "-m", "torch.distributed.run", "train.py"]
    job = nodes.submit({"command": command, "workdir": "launched", "one_per_node": True})
    nodes.until_logged(job, "between two files")
    nodes.cli("hold", job)
    assert nodes.until_state(job, "HELD")["checkpoints"] == []


SAVER = """
import os, pathlib, random, signal, sys, time
import torch

way, gate = sys.argv[1], pathlib.Path(sys.argv[2])
attempt = int(os.environ["STOKER_ATTEMPT"])
path = pathlib.Path(os.environ["STOKER_CHECKPOINT_DIR"], "last.pt")


def state(value):
    return {f"layer-{i}": torch.full((20_000,), float(value)) for i in range(10)}


if attempt == 1:
    torch.save(state(1), path)
    while not gate.exists():
        time.sleep(0.05)
assert all(torch.equal(saved, state(1)[name]) for name, saved in torch.load(path).items())
print("whole", flush=True)


class Halting:
    def __init__(self):
        self.file = path.open("wb", buffering=0)
        self.room = random.Random(f"{gate.name} {attempt}").randrange(800_000)

    def write(self, data):
        self.room -= self.file.write(bytes(data)[: self.room])
        if self.room == 0:
            if way == "slow":
                time.sleep(PAST_REST)
            print(f"attempt {attempt} is midway in {os.getpid()}", flush=True)
            signal.pause()
        return len(data)

    def flush(self):
        pass


if way == "child" and os.fork():
    os.wait()
    time.sleep(PAST_REST)
    sys.exit(1)
torch.save(state(2), Halting())
"""


@pytest.mark.slow
def test_over_50_kills_in_the_middle_of_torch_save_no_attempt_starts_from_a_torn_file(nodes):
    script = nodes.write("saver.py", SAVER.replace("PAST_REST", str(PAST_REST)))
    # A plain kill; one after a long silence; one that its parent outlives; a stop that it does not
    # handle; and one that only its wrapper handles.
    ways = {"kill": [], "slow": [], "child": [], "stop": [], "wrapped": ["timeout", "1h"]}

    def submit(number, way):
        command = [*ways[way], PYTHON, str(script), way, f"{nodes.folder}/gate-{number}"]
        return nodes.submit({"command": command, "retries": 9}), way, Path(command[-1])

    def torment(job, way, gate):
        [first] = eventually(lambda: nodes.status(job)["checkpoints"], pause=0.5)
        gate.touch()
        for attempt in range(1, 6):
            midway = rf"attempt {attempt} is midway in (\d+)|Traceback.*"
            found = eventually(lambda m=midway: re.search(m, nodes.logs(job), re.S), pause=0.5)
            assert found[1], found[0]
            if way in ("stop", "wrapped"):
                nodes.cli("preempt", job)
            else:
                os.kill(int(found[1]), signal.SIGKILL)
        eventually(lambda: nodes.logs(job).count("whole") == 6, pause=0.5)
        status = nodes.status(job)
        assert [each["key"] for each in status["checkpoints"]] == [first["key"]]
        nodes.cli("cancel", job)
        return len(end_reasons(status)) - 1

    jobs = [submit(number, way) for number, way in enumerate(2 * list(ways))]
    with ThreadPoolExecutor(len(jobs)) as pool:
        assert sum(pool.map(lambda job: torment(*job), jobs)) == 50
