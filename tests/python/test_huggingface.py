"""StokerCallback, under the real Trainer."""

import pytest
from harness import end_reasons

SCRIPT = """
import os, torch, transformers as hf
from stoker import last_checkpoint
from stoker.huggingface import StokerCallback

class Line(torch.nn.Linear):
    def forward(self, x, labels):
        return {"loss": (super().forward(x) - labels).square().mean()}

points = [{"x": x, "labels": 3 * x} for x in torch.linspace(-1, 1, 64)[:, None]]
folder = last_checkpoint()
# The first attempt can end only by being stopped.
steps = int(folder.name.split("-")[1]) + 10 if folder else 10**6
arguments = hf.TrainingArguments(
    os.environ["STOKER_CHECKPOINT_DIR"], max_steps=steps, save_strategy="no", logging_steps=1,
    use_cpu=True, ddp_backend="gloo", disable_tqdm=True, learning_rate=0.01,
)
trainer = hf.Trainer(Line(1, 1), arguments, train_dataset=points, callbacks=[StokerCallback()])
trainer.train(resume_from_checkpoint=folder)
trainer.evaluate(points)
print("after training", flush=True)
os._exit(0)  # The Trainer keeps Gloo's threads alive, which can abort an ordinary exit.
"""


def test_two_ranks_save_at_the_stop_and_go_on_from_it(cluster, client, submit_script):
    job = submit_script(SCRIPT, replicas=2)
    assert cluster.until_step(job, 5)["progress"]["total_steps"] == 10**6
    cluster.cli("preempt", job)
    status = cluster.wait(job)
    assert end_reasons(status) == ["PREEMPTED", "SUCCEEDED"]
    [stop] = [checkpoint["step"] for checkpoint in status["checkpoints"]]
    steps = client.metrics(job)
    assert [step["attempt"] for step in steps] == [1] * stop + [2] * 10
    assert all({"loss", "learning_rate", "grad_norm"} <= step.keys() for step in steps)
    assert steps[-1]["validation_loss"] > 0
    assert cluster.logs(job).count("after training") == 1


def test_an_output_folder_that_would_not_be_kept_is_refused(tmp_path, monkeypatch):
    from transformers import TrainerControl, TrainerState, TrainingArguments

    from stoker.huggingface import StokerCallback

    event = TrainingArguments(str(tmp_path / "out")), TrainerState(), TrainerControl()
    StokerCallback().on_train_begin(*event)
    monkeypatch.setenv("STOKER_CHECKPOINT_DIR", str(tmp_path / "checkpoints"))
    with pytest.raises(ValueError, match="set output_dir="):
        StokerCallback().on_train_begin(*event)
