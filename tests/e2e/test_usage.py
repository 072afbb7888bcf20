"""`stoker usage`: what jobs have held, what their GPUs drew, and what that costs."""

import csv
import io
import signal
from datetime import datetime, timedelta

import pytest
from fake_gpus import FakeGpus
from grpc_client import Api
from harness import ADMIN_TOKEN, ByHand, Gate, eventually, freeze

H100 = "NVIDIA H100 80GB HBM3"
WATTS = 312.5
FORMULA = '=HYPERLINK("x"),é'
PRICES = {"gpu_hour_price": "h100=2, H100 80GB=3, A100=1", "kwh_price": 0.5}


def hours_of(cluster, job):
    """From each placement to the exit, by the job's own record."""
    spans = [
        datetime.fromisoformat(attempt["replicas"][0]["exit_time"])
        - datetime.fromisoformat(attempt["start_time"])
        for attempt in cluster.status(job)["attempts"]
    ]
    return pytest.approx(sum(spans, timedelta()) / timedelta(hours=1), abs=1e-6)


def usage_of(cluster, user, *flags):
    [row] = cluster.json("usage", f"--user={user}", *flags)
    return row


@pytest.fixture(scope="module")
def metered(tmp_path_factory):
    """An H100, and a card that has no price and gives no power reading."""
    cluster = ByHand(tmp_path_factory.mktemp("usage"))
    cluster.env |= FakeGpus(cluster.root / "gpus", "h100,rtx").env
    cluster.leader = cluster.scheduler(redis=cluster.redis().address, node_timeout="5s", **PRICES)
    cluster.dial(cluster.leader)
    cluster.node = cluster.worker().until_says("connected to")
    yield cluster
    cluster.close()


def on(model):
    return "--set=resources.gpus=1", "--set=resources.cpus=2", f"--set=resources.gpu_model={model}"


def test_a_job_counts_while_it_runs_and_for_good_after_it_is_deleted(metered):
    ada = metered.using(token=metered.token("ada"))
    job = Gate(ada, *on("H100"))
    eventually(lambda: usage_of(ada, "ada")["gpu_hours"] > 4 / 3600, "the job to count")
    ada.cli("preempt", job.id)
    ada.until_logged(job.id, "waiting", times=2)
    job.path.touch()
    ada.wait(job.id)

    row = usage_of(ada, "ada")
    assert row["gpu_hours"] == hours_of(ada, job.id) and row["cpu_hours"] / 2 == hours_of(
        ada, job.id
    )
    # A report may follow the exit that it tells of by a moment.
    assert row["energy_kwh"] == pytest.approx(row["gpu_hours"] * WATTS / 1000, rel=0.3)
    assert row["cost"] == pytest.approx(3 * row["gpu_hours"] + 0.5 * row["energy_kwh"])
    assert (row["queue"], row["unmetered_gpu_hours"], row["unpriced_gpu_hours"]) == (
        "default",
        0,
        0,
    )

    ada.cli("delete", job.id)
    metered.leader.kill()
    metered.leader.start()
    eventually(lambda: ada.cli("jobs", code=None).returncode == 0)
    assert usage_of(ada, "ada") == row


def test_an_attempt_that_was_given_up_and_taken_back_counts_once(metered):
    bob = metered.using(token=metered.token("bob"))
    job = Gate(bob, *on("H100"))
    eventually(lambda: usage_of(bob, "bob")["gpu_hours"] > 1.2 / 3600, "the job to count")
    freeze(metered.node.process.pid)
    bob.until_state(job.id, "QUEUED")
    assert usage_of(bob, "bob")["gpu_hours"] > 0
    metered.node.signal(signal.SIGCONT)
    job.pass_unbroken()
    assert usage_of(bob, "bob")["gpu_hours"] == hours_of(bob, job.id)


def test_what_is_unknown_is_not_zero_and_a_name_is_no_formula(metered):
    eve = metered.using(token=metered.token(FORMULA))
    eve.cli("run", *on("RTX"), "--", "true")
    row = usage_of(eve, FORMULA)
    assert (row["energy_kwh"], row["cost"]) == (None, None)
    assert row["unmetered_gpu_hours"] == row["unpriced_gpu_hours"] == row["gpu_hours"] > 0
    shown = eve.cli("usage", "--user", FORMULA)
    assert shown.stdout.split()[-6:] == [FORMULA, "default", "<0.01", "<0.01", "unknown", "unknown"]
    assert "the energy of <0.01 GPU-hours is unknown" in shown.stderr
    [cells] = csv.DictReader(io.StringIO(eve.cli("usage", "--user", FORMULA, "--csv").stdout))
    assert (cells["user"], cells["energy_kwh"], cells["cost"]) == ("'" + FORMULA, "", "")

    eve.cli("run", *on("H100"), "--", "true")
    assert eve.cli("usage", "--user", FORMULA).stdout.split()[-2:] == ["<0.01+", "<0.01+"]


def test_a_year_of_usage_is_paged_grouped_and_restored_once(metered):
    days = [datetime(2020, 1, 1) + timedelta(days=n) for n in range(366)]
    rows = [
        {"day": f"{day.isoformat()}Z", "user": user, "queue": "old", "gpu_model": H100}
        | {"gpu_seconds": 3600, "cpu_seconds": 7200, "energy_joules": 3.6e6}
        for day in days
        for user in ("a", "b", "c")
    ]
    with Api(metered.leader.address, ADMIN_TOKEN) as api:
        identity = {"uid": api("GetCluster").cluster.uid, "next_job_id": 1}
        for first in [*range(0, len(rows), 100), 0]:
            api("RestoreRecords", cluster=identity, usage=rows[first : first + 100])
        for damage in ({"user": "a\tb"}, {"gpu_seconds": "NaN"}, {"day": "2020-01-01T00:00:01Z"}):
            assert "damaged" in api.error(
                "RestoreRecords", cluster=identity, usage=[rows[0] | damage]
            )
        assert "page_token" in api.error("ListUsage", page_token="?")
        page = api("ListUsage", start_time="2020-03-01T23:00:00Z", end_time="2020-03-01T01:00:00Z")
        assert [row.user for row in page.usage] == ["a", "b", "c"] and not page.next_page_token

    [year] = metered.json("usage", "--since=2020-01", "--until=2020-12", "--by=queue")
    assert (year["gpu_hours"], year["cost"]) == (1098, 1098 * 3.5)
    assert metered.cli("usage", "--since=2020-01-31", "--until=2020-02", "--by=month").stdout == (
        "usage from 2020-01-31 to 2020-02-29 (UTC)\n\n"
        "MONTH    GPU-HOURS  CPU-HOURS  GPU KWH  COST\n"
        "2020-01  3.00       6.00       3.00     10.50\n"
        "2020-02  87.00      174.00     87.00    304.50\n"
        "(total)  90.00      180.00     90.00    315.00\n"
    )
    assert "no usage" in metered.cli("usage", "--queue=old").stderr


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--since 2026-02-30", "`2026-01-31`"),
        ("--since 12h", "number of days"),
        ("--until 2020-01", "earlier --since"),
        ("--by team", "user, queue, gpu_model"),
        ("--csv --json", "only one"),
    ],
)
def test_a_wrong_flag_is_named(metered, flags, words):
    assert words in metered.cli("usage", *flags.split(), code=2).stderr


@pytest.mark.parametrize("price", ["H100=2,50", "H100=$2", "2.5", "H100=-1", "H100=nan", "a=1,A=2"])
def test_a_price_that_could_be_misread_is_refused(by_hand, price):
    by_hand.scheduler(gpu_hour_price=price).until_refuses("--gpu-hour-price", code=2)
