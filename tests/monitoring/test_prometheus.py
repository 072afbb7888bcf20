"""A real Prometheus, set up from monitoring/, on a cluster that trains."""

import json
import math
import re
import shutil
import subprocess
import time
import urllib.error
import urllib.parse

import pytest
from fake_gpus import FakeGpus
from harness import ByHand, eventually, fetch, loopback, train_job
from sources import DASHBOARDS, MONITORING, ROOT, RULES, dashboard, documented_series, series_in

NAME = 'a "quoted" \\ name'
H100, RTX, FAILED = map(FakeGpus.uuid, range(3))


class Monitored(ByHand):
    """A job trains on an H100 and an RTX, after a preemption, and a third GPU has failed."""

    def start_daemons(self):
        gpus = FakeGpus(self.root / "gpus", "h100,rtx,h100")
        gpus.befall(2, "uncorrected 1")
        metrics, authority = loopback(), self.root / "authority"
        scheduler = self.scheduler(
            redis=self.redis().address, metrics_listen=metrics, tls_authority=authority
        )
        self.dial(scheduler.until_says("leading"))
        self.env |= gpus.env | {"STOKER_TLS_CA": str(authority / "ca.crt")}
        worker = self.worker(name="gpu-01").until_says("connected to")
        self.pages = [f"http://{address}/metrics" for address in (metrics, worker.address)]

        shutil.copy(MONITORING / "alerts.yaml", self.root)
        settings = (MONITORING / "prometheus.yml").read_text()
        path = self.root / "prometheus.yml"
        path.write_text(settings.replace("127.0.0.1:7401", metrics).replace("15s", "1s"))
        self.address = loopback()
        flags = [f"--config.file={path}", f"--web.listen-address={self.address}"]
        flags.append(f"--storage.tsdb.path={self.root / 'series'}")
        self.launch("prometheus", ["prometheus", *flags], self.address, {})
        eventually(lambda: self.values("up") == [1, 1], "both daemons to be scraped")

    def train(self):
        job = train_job(10**7, name=NAME, replicas=2, checkpoint={"every": "100 steps"})
        job["train"]["eval_every"] = 50
        job["resources"]["gpus"] = 1
        self.job = self.submit(job | {"env": {"STOKER_DEVICE": "cpu"}})
        self.until_step(self.job, 1)
        self.cli("preempt", self.job)
        self.until_saved(self.job, attempt=2)
        self.until_state(self.job, "RUNNING")
        since = time.time()
        eventually(lambda: self.values(f"timestamp(up) > bool {since}") == [1, 1], "a scrape")

    def ask(self, path, **parameters):
        url = f"http://{self.address}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
        return json.loads(fetch(url))["data"]

    def values(self, expr):
        try:
            return [float(one["value"][1]) for one in self.ask("query", query=expr)["result"]]
        except urllib.error.URLError as error:
            assert getattr(error, "code", 503) == 503, (expr, error.read())
            return []  # It is still starting.

    def scrape(self):
        return "".join(map(fetch, self.pages))


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    cluster = Monitored(tmp_path_factory.mktemp("monitored"))
    try:
        cluster.start_daemons()
        cluster.train()
        yield cluster
    finally:
        cluster.close()


def test_both_daemons_pass_promtools_lint(cluster):
    for text in map(fetch, cluster.pages):
        command = ["promtool", "check", "metrics"]
        lint = subprocess.run(command, input=text, capture_output=True, text=True)
        assert (lint.returncode, lint.stdout + lint.stderr) == (0, "")


def test_the_documented_series_are_the_exported_ones_with_the_same_labels(cluster):
    exported = {}
    for line in cluster.scrape().splitlines():
        if line.startswith("# TYPE"):
            labels = exported[line.split()[2]] = set()
        elif not line.startswith("#"):
            labels |= set(re.findall(r'[{,](\w+)="', line)) - {"le"}
    assert exported == documented_series()


@pytest.mark.parametrize("name", sorted(DASHBOARDS))
def test_every_query_and_variable_of_a_dashboard_returns_data(cluster, name):
    board = dashboard(name)
    variables = {"__rate_interval": "1m", "__range": "6h"}
    for variable in board["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]).groups()
        [variables[label]] = cluster.ask(f"label/{label}/values", **{"match[]": series})

    for panel in board["panels"]:
        for target in panel.get("targets", []):
            expr = re.sub(r"\$(\w+)", lambda used: variables[used[1]], target["expr"])
            values = cluster.values(expr)
            assert values and all(map(math.isfinite, values)), (panel["title"], expr, values)
            assert panel["type"] != "stat" or len(values) == 1, panel["title"]
        if panel["type"] == "table":
            rows = re.sub(r"\$(\w+)", lambda used: variables[used[1]], panel["targets"][0]["expr"])
            labels = {
                label
                for row in cluster.ask("query", query=rows)["result"]
                for label in row["metric"]
            }
            columns = panel["transformations"][1]["options"]["renameByName"]
            assert labels == {name for name in columns if not name.startswith("Value")}


def test_every_rule_runs_on_series_that_exist(cluster):
    for series in series_in(" ".join(rule["expr"] for rule in RULES.values())):
        assert cluster.values(series), series
    rules = [rule for group in cluster.ask("rules")["groups"] for rule in group["rules"]]
    assert {rule["name"]: rule["health"] for rule in rules} == dict.fromkeys(RULES, "ok")
    assert cluster.values(f'ALERTS{{alertname="StokerGpuWithdrawn",gpu="{FAILED}"}}') == [1]


def test_the_queries_in_the_docs_work(cluster):
    goodput, power = re.findall(r"^sum.*", (ROOT / "docs/monitoring.md").read_text(), re.M)
    assert 0 < cluster.values(goodput)[0] < 1
    assert cluster.values(power) == [312.5]


def test_the_figures_are_the_clusters(cluster):
    for expr, value in {
        'stoker_jobs{queue="default",state="running"}': 1,
        f"stoker_job_info{{name={json.dumps(NAME)}}}": 1,
        'stoker_gpus{state="allocated"}': 2,
        'stoker_gpus{state="withdrawn"}': 1,
        'stoker_attempts_ended_total{reason="preempted"}': 1,
        "stoker_queue_wait_seconds_count": 2,
        "stoker_job_attempt": 2,
        f'stoker_gpu_power_watts{{node="gpu-01",gpu="{H100}"}}': 312.5,
    }.items():
        assert cluster.values(expr) == [value], expr

    # 6 for each weight of the blocks and the head, and 6 × layers × length × width for attention.
    for_each_token = 6 * (2 * 12 * 32**2 + 256 * 32) + 6 * 2 * 32 * 32
    flops = cluster.values("stoker_job_flops_per_second / stoker_job_tokens_per_second")
    assert flops == [pytest.approx(for_each_token)]


def test_d6_a_gpu_joins_to_its_job_until_that_ends_and_a_missing_reading_is_left_out(cluster):
    of_job = f'* on (node, gpu) stoker_gpu_job_info{{job_id="{cluster.job}"}}'
    assert cluster.values(f"stoker_gpu_temperature_celsius {of_job}") == [61, 61]
    assert cluster.values(f"stoker_gpu_power_watts {of_job}") == [312.5]
    assert cluster.values(f'stoker_gpu_ecc_errors_total{{gpu="{RTX}"}}') == []

    cluster.cancel_all()
    assert "job_id" not in cluster.scrape()
    eventually(lambda: not cluster.values('count({job_id!=""})'), "the job's series to end")
