"""A convolutional classifier of handwritten digits, under PyTorch's DistributedDataParallel.

This is an ordinary torchrun script. All that it knows of Stoker is where to keep its checkpoint.

DATA_DIR holds digits-train.csv and digits-test.csv: `optdigits.tra` and `optdigits.tes` of the UCI
Machine Learning Repository (E. Alpaydin and C. Kaynak, 1998, CC BY 4.0).
"""

import os
import signal
import sys
import threading
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist

# The optimizer would import this after the ranks have met. It then keeps their group's threads
# alive past destroy_process_group(), and they can abort Python as it exits.
import torch.distributed.nn
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

EPOCHS = 10
DATA = Path(os.environ.get("DATA_DIR", "."))
CHECKPOINT = Path(os.environ.get("STOKER_CHECKPOINT_DIR", ".")) / "checkpoint.pt"


def read_digits(name: str, device: torch.device) -> TensorDataset:
    rows = torch.tensor(np.loadtxt(DATA / name, delimiter=",", dtype=np.int64), device=device)
    return TensorDataset(rows[:, :64].reshape(-1, 1, 8, 8) / 16, rows[:, 64])


def classifier() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 16, 3, padding=1), nn.ReLU()),
        *(nn.Conv2d(16, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(32 * 4 * 4, 10)),
    )


def train(device: torch.device) -> bool:
    """Returns whether it came to the end."""
    is_first = dist.get_rank() == 0
    digits = read_digits("digits-train.csv", device)
    sampler: DistributedSampler[int] = DistributedSampler(digits)
    batches = DataLoader(digits, batch_size=32, sampler=sampler)
    torch.manual_seed(0)
    model = nn.parallel.DistributedDataParallel(classifier().to(device))
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)

    epochs_done = 0
    if CHECKPOINT.exists():
        saved = torch.load(CHECKPOINT, map_location=device)
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        epochs_done = saved["epochs"]
    print(f"rank {dist.get_rank()} of {dist.get_world_size()} starts after epoch {epochs_done}")

    terminated = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: terminated.set())
    for epoch in range(epochs_done + 1, EPOCHS + 1):
        sampler.set_epoch(epoch)
        for images, labels in batches:
            loss = nn.functional.cross_entropy(model(images), labels)
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            optimizer.step()
        if is_first:
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
            torch.save(state | {"epochs": epoch}, CHECKPOINT)
            print(f"epoch {epoch}: loss {loss.item():.4f}")
        # The signal reaches the ranks at different times, and they must leave together.
        votes = torch.tensor(int(terminated.is_set()), device=device)
        dist.all_reduce(votes)
        if votes > 0:
            return False

    if is_first:
        images, labels = read_digits("digits-test.csv", device).tensors
        with torch.no_grad():
            right = model.module(images).argmax(dim=1) == labels
        print(f"test accuracy {right.float().mean():.4f}")
    return True


def main() -> None:
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    has_finished = train(device)
    dist.destroy_process_group()
    sys.exit(0 if has_finished else 128 + signal.SIGTERM)


if __name__ == "__main__":
    main()
