"""A store on the scheduler's machine, which the workers cannot see."""

from harness import end_reasons, eventually, train_job

# Each daemon has a working folder of its own, so only the scheduler finds anything here.
PRIVATE = "/proc/self/cwd"


def losses(cluster, job):
    return [step["loss"] for step in cluster.json("metrics", job)]


def start(by_hand):
    redis = by_hand.redis()
    scheduler = by_hand.scheduler(
        redis=redis.address, store=f"{PRIVATE}/store", allow_storage=f"{PRIVATE}/more"
    )
    by_hand.dial(scheduler)
    workers = [by_hand.worker(name=name).until_says("connected to") for name in ("a", "b")]
    return scheduler, workers


def test_a_job_moves_between_workers_that_share_no_folder(by_hand):
    scheduler, workers = start(by_hand)
    spec = train_job(1000, checkpoint={"every": "50 steps", "to": f"{PRIVATE}/more"})
    by_hand.wait(unbroken := by_hand.submit(spec))

    job = by_hand.submit(spec)
    status = by_hand.until(job, lambda status: status["checkpoints"])
    by_hand.cli("node", "drain", first := status["attempts"][0]["replicas"][0]["node"])
    status = by_hand.wait(job)
    assert end_reasons(status) == ["DRAINED", "SUCCEEDED"]
    assert status["attempts"][1]["replicas"][0]["node"] != first
    assert losses(by_hand, job) == losses(by_hand, unbroken)
    assert list(scheduler.folder.glob(f"more/*/jobs/{job}-*/checkpoints/*/*.safetensors"))
    assert not [place for worker in workers for place in worker.folder.glob("*ore")]


def test_an_upload_waits_out_the_schedulers_restart(by_hand):
    scheduler, workers = start(by_hand)
    flag = by_hand.folder / "go"
    script = f"until [ -e {flag} ]; do sleep 0.05; done\nseq 1000000 > $STOKER_OUTPUT_DIR/numbers"
    by_hand.until_state(job := by_hand.submit({"command": script}), "RUNNING")
    scheduler.kill()
    flag.touch()
    eventually(lambda: "which serves the store" in workers[0].log())
    scheduler.start()
    eventually(lambda: by_hand.cli("jobs", code=None).returncode == 0)
    assert end_reasons(by_hand.wait(job)) == ["SUCCEEDED"]
    by_hand.cli("export", job, "out")
    assert (by_hand.folder / "out/numbers").read_text().split() == [
        str(number) for number in range(1, 1000001)
    ]
