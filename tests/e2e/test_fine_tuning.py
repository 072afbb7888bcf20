"""Jobs that start from a model: in a folder, on a hub, in S3, or another job's."""

import gzip
import json
import math
import shutil

import peft
import pytest
import transformers
import yaml
from grpc_client import Api
from harness import Cluster, end_reasons, eventually, free_port
from mock_hub import MockHub, without_hub_variables
from mock_server import Reply
from tiny_llama import TEMPLATE, TEXT, save_tiny_llama

NAME = "owner/tiny"
SHAPE = {"family": "llama", "layers": 2, "heads": 4, "kv_heads": 2, "hidden_size": 32}
SHAPE |= {"intermediate_size": 64, "vocab_size": 300, "positions": 64}
RECORDS = [{"prompt": f"{n} and {n} make", "completion": f" {2 * n}"} for n in range(60)]


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return save_tiny_llama(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="module")
def hub(tiny):
    with MockHub() as server:
        server.commit = server.publish(NAME, tiny)
        yield server


def point_at(cluster, hub_url):
    variables = {"HF_ENDPOINT": hub_url, "HF_HOME": str(cluster.folder.parent / "hf")}
    cluster.env = without_hub_variables(cluster.env) | variables
    return cluster


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory, hub, tiny):
    cluster = point_at(Cluster(tmp_path_factory.mktemp("cluster")), hub.url)
    shutil.copytree(tiny, cluster.folder / "tiny")
    yield cluster.up("--cpus", 4)
    cluster.close()


@pytest.fixture
def apart(by_hand, hub):
    """Starts a cluster whose worker sees neither the scheduler's store nor the user's caches."""

    def start(schedulers_hub=hub.url, **worker_settings):
        redis = point_at(by_hand, schedulers_hub).redis()
        store = "/proc/self/cwd/store"
        by_hand.dial(by_hand.scheduler(redis=redis.address, store=store, allow_storage="s3://"))
        worker = point_at(by_hand, hub.url).worker(**worker_settings)
        by_hand.node = worker.until_says("connected to").folder
        return by_hand

    return start


def tuning(model, steps=4, data="text.txt", **settings):
    train = {
        "model": model if isinstance(model, dict) else {"from": str(model)},
        "data": data if isinstance(data, dict) else {"path": data},
        "sequence_length": 32,
        "steps": steps,
        "optimizer": {"learning_rate": 3e-3},
    }
    return {"train": train | settings, "resources": {"cpus": 1}}


def losses(cluster, job):
    cluster.wait(job)
    return [step["loss"] for step in cluster.json("metrics", job)]


def refusal(cluster, job, code=2):
    return cluster.cli("submit", cluster.write("bad.yaml", yaml.dump(job)), code=code).stderr


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def our_loss(cluster, source, *flags):
    cluster.write("sample.txt", TEXT)
    [result] = cluster.json("eval", source, "--data=sample.txt", "--sequence-length=64", *flags)
    assert result["perplexity"] == pytest.approx(math.exp(result["loss"]), rel=1e-4)
    return pytest.approx(result["loss"], abs=1e-4)


def their_loss(model, tokenizer_folder):
    ids = transformers.AutoTokenizer.from_pretrained(tokenizer_folder)(TEXT, return_tensors="pt")
    return model(ids.input_ids, labels=ids.input_ids).loss.item()


def load(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder)


@pytest.fixture(scope="module")
def reference(shared_cluster):
    """The losses of a short run from the tiny model."""
    return losses(shared_cluster, shared_cluster.submit(tuning("tiny")))


def test_a_name_is_pinned_at_submission_and_shares_the_users_cache(cluster, hub, tiny, reference):
    commit = hub.publish("owner/moving", tiny)
    hub.forget_requests()
    job = cluster.submit(tuning("owner/moving"), "--hold")
    assert not hub.cdn.requests
    model = yaml.safe_load(cluster.cli("spec", job).stdout)["train"]["model"]
    assert model.items() >= (SHAPE | {"from": "owner/moving", "revision": commit}).items()

    hub.publish("owner/moving", {"config.json": b"{}"})
    cluster.cli("release", job)
    assert losses(cluster, job) == reference
    cache = cluster.folder.parent / "hf/hub"
    model = transformers.AutoModelForCausalLM.from_pretrained(
        "owner/moving", cache_dir=cache, local_files_only=True
    )
    assert their_loss(model, tiny) == our_loss(cluster, NAME)


def test_a_plain_client_gets_the_shape_too(cluster, hub):
    text = str(cluster.folder / "text.txt")
    scratch = {"family": "MODEL_FAMILY_GPT2", "layers": 1, "heads": 1, "hidden_size": 8}
    with Api(cluster.info["endpoint"], cluster.info["token"]) as api:

        def accepted(model, **data):
            spec = {"train": {"model": model, "data": {"path": [text]} | data}}
            return api("SubmitJob", spec=spec, hold=True).job.spec.train

        tuned = accepted({"from": NAME})
        assert (tuned.model.revision, tuned.model.layers) == (hub.commit, 2)
        assert tuned.sequence_length == SHAPE["positions"]
        fresh = accepted(scratch, tokenizer=NAME)
        assert fresh.data.tokenizer == f"{NAME}@{hub.commit}" and fresh.model.vocab_size > 256
        spec = {"train": {"model": {"from": "./tiny"}, "data": {"path": [text]}}}
        assert "did not travel with the job" in api.error("SubmitJob", spec=spec)


def test_of_a_folder_only_what_matters_travels(apart, tiny, reference):
    cluster = apart()
    (snapshot := cluster.folder / "snapshot").mkdir()
    for file in tiny.iterdir():
        (snapshot / file.name).symlink_to(file)
    for name in ("pytorch_model.bin", ".git/objects/pack", "other.safetensors"):
        cluster.write(f"snapshot/{name}", "not needed")
    assert losses(cluster, job := cluster.submit(tuning("snapshot"))) == reference
    stored = {path.read_bytes() for path in cluster.root.glob("scheduler-*/store/*/inputs/*/*")}
    assert (tiny / "config.json").read_bytes() in stored and b"not needed" not in stored

    shutil.rmtree(snapshot)
    again = cluster.submit(yaml.safe_load(cluster.cli("spec", job).stdout))
    assert losses(cluster, again) == reference
    heir = cluster.submit(tuning(f"job:{job}"))
    assert losses(cluster, heir)[0] < reference[0]


def test_a_glob_and_a_folder_of_gzipped_records_are_their_files_in_order(cluster):
    cluster.write("whole.jsonl", lines(RECORDS))
    for number, name in enumerate(["a/9.jsonl.gz", "a/b/1.jsonl.gz", "c/0.jsonl.gz"]):
        part = lines(RECORDS[20 * number :][:20])
        cluster.write(f"parts/{name}", "").write_bytes(gzip.compress(part.encode()))
    cluster.write("parts/.DS_Store", "not data")
    paths = ("whole.jsonl", "parts/**/*.gz", "parts/")
    jobs = [cluster.submit(tuning("tiny", data=path)) for path in paths]
    whole, *others = [losses(cluster, job) for job in jobs]
    assert others == [whole, whole]


def test_a_tokenizer_and_a_chat_template_travel(cluster, tiny):
    (folder := cluster.folder / "vocabulary").mkdir()
    shutil.copy(tiny / "tokenizer.json", folder / "mine.json")
    shutil.copy(tiny / "tokenizer_config.json", folder)
    cluster.write("chat.jinja", TEMPLATE)
    turns = [{"role": "user", "content": "coal"}, {"role": "assistant", "content": "steam"}]
    cluster.write("chats.jsonl", lines([{"messages": turns}] * 50))
    data = {"path": "chats.jsonl", "tokenizer": "vocabulary/mine.json"}
    scratch = {"family": "gpt2", "layers": 1, "heads": 2, "hidden_size": 32}
    job = cluster.submit(tuning(scratch, 120, data | {"chat_template": "chat.jinja"}))
    cluster.wait(job)
    [reply] = cluster.json("generate", job, "--prompt=coal", "--temperature=0")
    assert reply["text"] == "steam"


def test_a_lora_job_resumes_exactly_and_comes_out_merged_or_as_an_adapter(cluster, tiny):
    spec = tuning("tiny", 300, lora={"rank": 4}) | {"checkpoint": {"every": "10 steps"}}
    job = cluster.submit(spec)
    cluster.until_step(job, 1)
    cluster.cli("preempt", job)
    cluster.until(job, lambda status: len(status["attempts"]) == 2)
    cluster.cli("hold", job)
    cluster.until_state(job, "HELD")
    assert "pass --base" in cluster.cli("export", job, "early", code=1).stderr
    cluster.cli("export", job, "early", "--base=tiny")
    cluster.cli("export", job, "early-adapter", "--adapter")
    early = our_loss(cluster, job, "--base=tiny")
    assert their_loss(load(cluster.folder / "early"), tiny) == early
    adapted = peft.PeftModel.from_pretrained(load(tiny), cluster.folder / "early-adapter")
    assert their_loss(adapted, tiny) == early

    cluster.cli("release", job)
    assert losses(cluster, job) == losses(cluster, cluster.submit(spec))
    assert end_reasons(cluster.status(job)) == ["PREEMPTED", "HELD", "SUCCEEDED"]
    [merged] = cluster.json("export", job, "merged")
    [adapter] = cluster.json("export", job, "adapter", "--adapter")
    assert not [name for name in merged["files"] if "adapter" in name]
    assert "adapter_config.json" in adapter["files"] and "model.safetensors" not in adapter["files"]
    final = our_loss(cluster, job)
    assert their_loss(load(cluster.folder / "merged"), cluster.folder / "merged") == final
    adapted = peft.PeftModel.from_pretrained(load(tiny), cluster.folder / "adapter")
    assert their_loss(adapted, tiny) == final
    assert our_loss(cluster, "adapter", "--base=tiny").expected == final
    cluster.cli("export", "adapter", "merged-again", "--base=tiny")
    assert our_loss(cluster, "merged-again").expected == final


def test_a_job_waits_for_the_one_it_starts_from_which_cannot_be_deleted_meanwhile(cluster):
    first = cluster.submit(tuning(NAME), "--hold")
    lora = {"lora": {"rank": 2}}
    heir = cluster.submit(tuning(f"job:{first}", 10**6, **lora), "--hold")
    orphan = cluster.submit(tuning(f"job:{first}"), "--hold")
    assert cluster.status(heir)["awaited_job_ids"] == [first]
    cluster.cli("release", first, heir)
    cluster.until_step(heir, 1)
    cluster.cli("hold", heir)
    cluster.until_state(heir, "HELD")

    cluster.cli("export", first, "first")
    twin = cluster.submit(tuning("first", 1, **lora))
    assert losses(cluster, twin)[0] == cluster.json("metrics", heir)[0]["loss"]
    assert our_loss(cluster, heir).expected == our_loss(cluster, heir, "--base=first")
    assert f"job {heir} has not ended" in cluster.cli("delete", first, code=1).stderr

    cluster.cli("cancel", heir, orphan)
    cluster.cli("delete", first)
    assert "pass --base" in cluster.cli("generate", heir, "--prompt=a", code=1).stderr
    assert f"no job {first}" in refusal(cluster, tuning(f"job:{first}"), code=1)
    cluster.cli("retry", orphan)
    assert "was that job deleted?" in cluster.wait(orphan, "FAILED")["reason"]


def test_a_job_comes_before_a_folder_of_its_name(cluster, tiny):
    shutil.copytree(tiny, cluster.folder / "twin")
    cluster.wait(job := cluster.submit(tuning(NAME) | {"name": "twin"}))
    assert our_loss(cluster, "twin").expected == our_loss(cluster, job)
    assert our_loss(cluster, "./twin").expected == our_loss(cluster, NAME) != our_loss(cluster, job)


def test_a_sweep_fetches_its_models_description_once(cluster, hub):
    hub.publish("owner/swept", hub.commits[NAME, hub.commit])
    hub.forget_requests()
    job = cluster.write("swept.yaml", yaml.dump(tuning("owner/swept", lora={})))
    cluster.cli("submit", job, "--hold", "--sweep=train.lora.rank=2,4,8")
    assert hub.downloads().count("tokenizer.json") == 1


def test_only_a_train_job_of_ones_own_can_be_started_from(cluster):
    command = cluster.submit({"command": "true"}, "--hold")
    assert "runs a command" in refusal(cluster, tuning(f"job:{command}"))
    job = cluster.submit(tuning(NAME), "--hold")
    other = cluster.using(token=cluster.token("other"))
    assert "only they or an admin" in refusal(other, tuning(f"job:{job}"), code=1)
    assert "takes at most 64" in refusal(cluster, tuning(f"job:{job}", sequence_length=65))
    assert "has no `train.lora`" in cluster.cli("export", job, "out", "--adapter", code=2).stderr
    cluster.cli("cancel", job)
    assert "was cancelled" in refusal(cluster, tuning(f"job:{job}"), code=1)


def test_what_cannot_be_tuned_is_refused_at_submission(cluster, hub, tiny):
    config = json.loads((tiny / "config.json").read_text()) | {"model_type": "mamba"}
    shutil.copytree(tiny, cluster.folder / "mamba")
    cluster.write("mamba/config.json", json.dumps(config))
    hub.publish("owner/mamba", cluster.folder / "mamba")
    cluster.write("pickled/pytorch_model.bin", "pickle")
    shutil.copy(tiny / "config.json", cluster.folder / "pickled")
    hub.publish("owner/pickled", cluster.folder / "pickled")
    cluster.write("broken/2.jsonl", lines(RECORDS) + '{"prompt": "no answer"}\n')
    cluster.write("broken/1.jsonl", lines(RECORDS))
    before = len(cluster.json("jobs", "--all"))
    for job, words in [
        (tuning("mamba"), '"mamba", which'),
        (tuning("owner/mamba"), '"mamba", which'),
        (tuning("pickled"), ".bin files"),
        (tuning("owner/pickled"), ".bin files"),
        (tuning("owner/absent"), "has no model owner/absent"),
        (tuning("./absent"), "`./absent` does not exist"),
        (tuning("/no/such/model"), "there is no /no/such/model"),
        (tuning({"from": NAME, "revision": "v9"}), "has no revision `v9`"),
        (tuning({"from": NAME, "layers": 3}), "`train.model.layers` is 3"),
        (tuning(NAME, lora={"targets": ["c_attn"]}), "`c_attn`"),
        (tuning(NAME, data="broken"), "broken/2.jsonl:61"),
        (tuning(NAME, data="broken/*.csv"), "matches no file"),
        (tuning(NAME, data={"path": "text.txt", "chat_template": "no.jinja"}), "`no.jinja`"),
    ]:
        assert words in refusal(cluster, job)
    assert len(cluster.json("jobs", "--all")) == before


def test_generate_and_eval_need_no_cluster(idle, hub):
    point_at(idle, hub.url)
    sample = ["generate", NAME, "--prompt=the", "--max-tokens=8", "--raw"]
    greedy = idle.json(*sample, "--temperature=0")
    assert idle.json(*sample, "--top-k=1") == idle.json(*sample, "--top-p=1e-9") == greedy
    assert idle.json(*sample, "--temperature=0", "--prompt=the") == greedy * 2
    assert idle.json(*sample, "--seed=1") == idle.json(*sample, "--seed=1") != greedy

    idle.write("sums.csv", "q,a\n" + "".join(f"{r['prompt']},{r['completion']}\n" for r in RECORDS))
    idle.write("sums.jsonl", lines(RECORDS))
    columns = ["--format=prompt_completion", "--column=prompt=q", "--column=completion=a"]
    table = idle.json("eval", NAME, "--data=sums.csv", *columns)
    assert table == idle.json("eval", NAME, "--data=sums.jsonl")
    for flag in ("--loss-on=all", "--separator= =", "--data=sums.jsonl"):
        [other] = idle.json("eval", NAME, "--data=sums.jsonl", flag)
        assert other != table[0], flag
    # After an instruction there is a blank line, unless an empty separator says otherwise.
    idle.write(
        "asked.csv", (idle.folder / "sums.csv").read_text().replace("q,a", "instruction,output")
    )
    assert idle.json("eval", NAME, "--data=asked.csv") != table
    assert idle.json("eval", NAME, "--data=asked.csv", "--separator", "") == table
    assert "absent.txt" in idle.cli("eval", NAME, "--data=absent.txt", code=2).stderr
    assert "no folder" in idle.cli("eval", "./absent", "--data=sums.csv", code=2).stderr


def test_a_token_opens_a_gated_model_to_its_own_job_alone(apart, hub, tiny):
    cluster = apart()
    gated = tuning({"from": "owner/gated", "revision": hub.publish("owner/gated", tiny, token="t")})
    elsewhere = f"http://127.0.0.1:{free_port()}"
    cluster.wait(cluster.submit(gated | {"env": {"HF_TOKEN": "t", "HF_ENDPOINT": elsewhere}}))
    assert "is gated" in refusal(cluster, gated, code=1)
    gated["train"]["model"] |= SHAPE
    assert "is gated" in refusal(cluster, gated, code=1)
    gated["train"]["data"]["tokenizer"] = "/on/workers"
    assert "is gated" in refusal(cluster, gated, code=1)


def test_the_scheduler_looks_a_gated_model_up_with_the_jobs_secret(apart, hub, tiny):
    cluster = apart()
    hub.publish("owner/gated", tiny, token="the-right-one")
    gated = tuning({"from": "owner/gated"}) | {"secrets": ["HF_TOKEN"]}
    assert "`stoker secret set HF_TOKEN`" in refusal(cluster, gated, code=1)
    cluster.cli("secret", "set", "HF_TOKEN", input="a-wrong-one")
    assert "is gated" in refusal(cluster, gated, code=1)
    cluster.cli("secret", "set", "HF_TOKEN", input="the-right-one")
    assert cluster.status(cluster.submit(gated, "--hold"))["spec"]["train"]["model"]["layers"]


def test_a_model_that_the_scheduler_cannot_see_needs_its_shape(apart, hub, tiny, reference):
    cluster = apart(schedulers_hub=f"http://127.0.0.1:{free_port()}")
    assert "`vocab_size` and `positions`" in refusal(cluster, tuning("/on/workers"), code=1)
    for model in (tiny, {"from": NAME} | SHAPE):
        assert losses(cluster, job := cluster.submit(tuning(model))) == reference
    heir = cluster.submit(tuning(f"job:{job}"), "--hold")
    shape = yaml.safe_load(cluster.cli("spec", heir).stdout)["train"]["model"]
    assert shape == {"from": f"job:{job}"} | SHAPE


def test_a_scheduler_with_no_temporary_folder_refuses_the_job_and_goes_on(by_hand, hub):
    point_at(by_hand, hub.url).env["TMPDIR"] = "/no/such/folder"
    by_hand.dial(by_hand.scheduler(redis=by_hand.redis().address))
    del by_hand.env["TMPDIR"]
    assert "the scheduler cannot check the job" in refusal(by_hand, tuning(NAME), code=1)
    assert by_hand.json("jobs") == []


def test_a_download_shows_in_the_log_can_be_cancelled_and_the_cache_is_bounded(apart, hub, tiny):
    cluster = apart(cache_size="1KiB")
    cluster.wait(first := cluster.submit(tuning(NAME)))
    eventually(lambda: not list(cluster.node.glob(f"attempts/{first}-*")))
    assert list(cluster.node.glob("tokens/*")) and not (cluster.root / "hf").exists()

    files = {path.name: path.read_bytes() for path in tiny.glob("*.json")}
    hub.publish("owner/large", files | {"model.safetensors": bytes(9 << 20)})
    hub.cdn.once(lambda request: True, lambda request: hub.cdn.closing.wait() and Reply(500))
    job = cluster.submit(tuning("owner/large"))
    cluster.until_logged(job, "downloading model.safetensors of owner/large")
    assert cluster.state(job) == "PREPARING"
    cluster.cli("cancel", job)
    cluster.wait(job, "CANCELLED")
    hub.cdn.rule = hub.send_blob
    assert [path.name for path in cluster.node.glob("hub/models--*")] == ["models--owner--large"]


def test_a_model_and_a_pattern_in_s3(by_hand, apart, minio, tiny, reference):
    by_hand.env |= minio.env
    cluster = apart(cache_size="1MiB")
    for file in tiny.iterdir():
        minio.put(f"tuning/model/{file.name}", file.read_bytes())
    minio.put("tuning/model/pytorch_model.bin", bytes(2 << 20))
    minio.put("tuning/data/deep/er/text.txt", (cluster.folder / "text.txt").read_text())
    minio.put("tuning/data/notes.md", "not data")
    job = tuning(minio.uri("tuning/model"), data=minio.uri("tuning/data/**/*.txt"))
    assert losses(cluster, cluster.submit(job)) == reference
