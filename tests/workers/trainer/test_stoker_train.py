"""What stoker-train writes and says, and its `export` and `generate` commands."""

import math
import os
import platform
import re
import struct

import pytest

STEP_KEYS = {"step", "total_steps", "loss", "learning_rate", "grad_norm"}
STEP_KEYS |= {"step_seconds", "tokens_per_second", "flops_per_second"}
PARTS = ["data_wait", "forward", "backward", "communication", "optimizer", "checkpoint"]
STEP_KEYS |= {f"{part}_seconds" for part in PARTS}


def test_under_a_worker_it_writes_only_where_it_is_told(trainer, tmp_path):
    trainer.out = tmp_path
    env = {
        "STOKER_CHECKPOINT_DIR": str(tmp_path / "saves"),
        "STOKER_OUTPUT_DIR": str(tmp_path / "output"),
        "STOKER_METRICS_FILE": str(tmp_path / "metrics.jsonl"),
        "CUDA_VISIBLE_DEVICES": "GPU-declared",
    }
    sets = ("checkpoint.every=8 steps", "checkpoint.keep=2", "train.eval_every=12")
    assert "computes on the CPU" in trainer.train(*sets, env=env)
    assert not (trainer.folder / "stoker-out").exists()
    assert sorted(os.listdir(tmp_path / "saves")) == ["step-24", "step-30"]
    assert (tmp_path / "output" / "model.safetensors").exists()

    steps, commits = [], []
    for line in trainer.lines():
        if "checkpoint" in line:
            assert line["step"] in steps and line["stall_seconds"] >= 0
            commits.append(line["checkpoint"])
        elif "loss" in line:
            assert line.keys() - {"validation_loss"} == STEP_KEYS
            assert struct.unpack("f", struct.pack("f", line["loss"])) == (line["loss"],)
            parts = [line[f"{part}_seconds"] for part in PARTS]
            assert min(parts) > 0 and sum(parts) < 1.01 * line["step_seconds"]
            steps.append(line["step"])
    assert steps == list(range(1, 31))
    assert commits == ["step-8", "step-16", "step-24", "step-30"]
    assert list(trainer.series("validation_loss")) == [12, 24, 30]
    assert trainer.series()[1] == pytest.approx(math.log(256), rel=0.02)
    assert trainer.series()[30] < 4


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_every_micro_batch_size_gives_the_same_run(make_trainer, family):
    runs = [make_trainer() for _ in range(7)]
    for size, trainer in enumerate(runs, start=1):
        trainer.train(f"train.model.family={family}", f"train.micro_batch_size={size}")
        for key in ("loss", "grad_norm", "validation_loss"):
            assert trainer.series(key) == pytest.approx(runs[0].series(key), rel=1e-5)


def test_a_run_lasts_one_epoch_unless_it_says_otherwise(trainer):
    trainer.job.write_text(trainer.job.read_text().replace("  steps: 30\n", ""))
    trainer.text.write_text("x" * (19 * 20 + 1))
    trainer.train("train.data.validation=0")
    assert max(trainer.series()) == 3
    trainer.train("train.data.validation=0", "train.epochs=7")
    assert max(trainer.series()) == 20
    assert trainer.series("validation_loss") == {}


def test_a_seed_decides_the_run_and_windows_line_endings_do_not(make_trainer):
    clean, windows, reseeded = make_trainer(), make_trainer(), make_trainer()
    windows.text.write_bytes(b"\xef\xbb\xbf" + clean.text.read_bytes().replace(b"\n", b"\r\n"))
    clean.train()
    windows.train()
    reseeded.train("train.seed=0")
    assert windows.series() == clean.series() != reseeded.series()


def test_a_name_cannot_lead_out_of_the_output_folder(trainer):
    trainer.train("name=../up")
    assert os.listdir(trainer.folder / "stoker-out") == ["_.._up"]


@pytest.mark.parametrize(
    ("sets", "env", "code", "message", "retry"),
    [
        (["train.stepz=1"], {}, 2, "did you mean `steps`", False),
        (["train.data.path=missing.txt"], {}, 2, "`missing.txt` does not exist", False),
        (["train.sequence_length=100000"], {}, 2, "too little data", False),
        (["train.precision=bf16"], {}, 1, "is bf16, which CPU", False),
        ([], {"WORLD_SIZE": "2"}, 2, "WORLD_SIZE is 2, and RANK is not set", False),
        ([], {"WORLD_SIZE": "2", "RANK": "2"}, 2, "RANK is `2`", False),
        ([], {"WORLD_SIZE": "2", "RANK": "1"}, 2, "MASTER_ADDR is not set", False),
        ([], {"STOKER_DEVICE": "tpu"}, 2, "STOKER_DEVICE is `tpu`", False),
        ([], {"STOKER_CPU_VECTORS": "MMX"}, 2, "this CPU has no `MMX`", False),
        ([], {"OMP_NUM_THREADS": "0"}, 2, "OMP_NUM_THREADS is `0`", False),
        (
            ["train.model.heads=1024", "train.model.hidden_size=131072"],
            {},
            1,
            "TiB of memory",
            True,
        ),
    ],
)
def test_a_failure_says_why_and_whether_to_retry(trainer, sets, env, code, message, retry):
    env = env | {"STOKER_METRICS_FILE": str(trainer.out / "metrics.jsonl")}
    log = trainer.train(*sets, code=code, env=env)
    assert message in log and "\nhint: " in log
    (failure,) = trainer.lines()
    assert message in failure["error"] and failure["retry"] is retry


def test_the_advice_for_an_elastic_job_is_for_the_ranks_that_it_has(trainer):
    large = ["train.model.heads=128", "train.model.hidden_size=8192", "train.model.layers=128"]
    log = trainer.train(*large, "replicas=4096", "min_replicas=2048", code=1)
    advice = {name: int(value) for name, value in re.findall(r"--set \S*?(\w+)=(\d+)", log)}
    assert advice["replicas"] == advice["tensor"] * advice.get("pipeline", 1)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it names an instruction set of x86")
def test_narrower_vectors_can_be_asked_for_and_differ_by_rounding(trainer):
    def losses(name, **env):
        log = trainer.train(f"name={name}", env=env)
        trainer.out = trainer.out.with_name(name)
        return log, [line["loss"] for line in trainer.lines() if "loss" in line]

    log, narrow = losses("narrow", STOKER_CPU_VECTORS="sse4")
    assert "CPU (SSE4, 1 thread)" in log
    log, widest = losses("widest")
    assert narrow == pytest.approx(widest, rel=1e-4)
    assert (narrow == widest) == ("SSE4" in log)


def test_bad_text_far_into_a_file_is_found_before_anything_is_written(trainer):
    trainer.text.write_bytes(b"line\n" * 2_000_000 + b"caf\xe9\n")
    assert "text.txt:2000001: the text is not UTF-8" in trainer.train(code=2)
    assert not (trainer.folder / "stoker-out").exists()


def test_every_source_gives_the_same_model(trainer):
    trainer.train("checkpoint.every=10 steps")
    weights = (trainer.model / "model.safetensors").read_bytes()
    sample = trainer.generate(trainer.model, "the", "--seed", "1")
    for source in (trainer.checkpoints, trainer.checkpoints / "step-30", trainer.model):
        trainer.call("export", source, "copy")
        assert (trainer.folder / "copy" / "model.safetensors").read_bytes() == weights
        assert trainer.generate(source, "the", "--seed", "1") == sample
    assert trainer.generate(trainer.model, "the", "--seed", "2") != sample
    assert "holds no model" in trainer.call("export", ".", "copy", code=1).stderr


def test_a_model_recites_what_it_has_learnt_far_past_its_context(trainer):
    verse = "Stoke the fire 🔥 and mind the gauge.\n"
    trainer.text.write_text(verse * 50, encoding="utf-8")
    trainer.train("train.steps=400", "train.optimizer.learning_rate=1e-2")
    greedy = ("--temperature", "0", "--max-tokens", str(3 * len(verse.encode())))
    assert trainer.call("generate", trainer.model, "--prompt", verse, *greedy).stdout == (
        verse * 4 + "\n"
    )


def test_any_bytes_come_out_safe_for_a_terminal_and_as_valid_json(trainer):
    trainer.train("train.model.vocab_size=300")
    noise = ("--temperature", "100", "--seed", "1", "--max-tokens", "2000")
    shown = trainer.call("generate", trainer.model, "--prompt", "\x1b[2J", *noise).stdout
    assert shown.startswith("\\x1b[2J")
    assert not any(ord(c) < 32 or 127 <= ord(c) < 160 for c in shown if c not in "\n\t")

    result = trainer.generate(trainer.model, "", *noise)
    assert result["prompt"] == "" and len(result["tokens"]) == 2000
    assert result["text"] == bytes(result["tokens"]).decode(errors="replace")


def test_an_export_of_a_later_format_is_refused(trainer):
    trainer.train("train.steps=1")
    (trainer.model / "stoker.json").write_text('{"format": 2}')
    assert "newer Stoker" in trainer.call("generate", trainer.model, "--prompt", "a", code=1).stderr


def test_a_foreign_model_is_not_overwritten(trainer):
    trainer.train("train.steps=1")
    config = trainer.folder / "other" / "config.json"
    config.parent.mkdir()
    config.write_text('{"model_type": "mistral"}')
    assert "already holds" in trainer.call("export", trainer.checkpoints, "other", code=1).stderr
    assert os.listdir(config.parent) == ["config.json"]
