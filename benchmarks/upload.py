"""Times the upload of a checkpoint to MinIO, by Stoker and by the AWS SDK, in alternating rounds.

Exits with 0 if Stoker reaches 80% of the SDK's speed and adds under 256 MB of memory, and with 1
if not. It needs what scripts/test leaves in build/, and room for three times the checkpoint.
"""

import argparse
import json
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from boto3.s3.transfer import TransferConfig, create_transfer_manager

ROOT = Path(__file__).resolve().parent.parent
sys.path.append(str(ROOT / "tests"))
from s3_server import PROGRAM, WHY_MISSING, S3Server  # noqa: E402

FILES = ["weights", "first_moment", "second_moment"]
LEAST_SHARE_OF_SPEED = 0.8
MOST_ADDED_BYTES = 256e6
MANY_UPLOADS = 16


class Stoker:
    """The workers' own code for storing a checkpoint, in a process that does nothing else."""

    def __init__(self, program: Path, server: S3Server) -> None:
        self.process = subprocess.Popen(
            [program], env=server.env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self.together({"op": "open", "uri": server.uri()})
        self.idle_bytes = self.memory("VmRSS")

    def together(self, *calls: dict[str, str]) -> None:
        assert self.process.stdout
        print(json.dumps(calls), file=self.process.stdin, flush=True)
        for result in json.loads(self.process.stdout.readline()):
            if result["code"] != "OK":
                raise RuntimeError(result["message"])

    def upload(self, folder: Path, copies: int = 1) -> None:
        call = {"op": "store_folder", "folder": str(folder)}
        self.together(*(call | {"key": f"saved/{n}"} for n in range(copies)))

    def memory(self, field: str) -> int:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.findall(rf"{field}:\s*(\d+)", status)[0]) * 1024

    def added_bytes(self) -> int:
        return self.memory("VmHWM") - self.idle_bytes


def upload_by_sdk(server: S3Server, folder: Path) -> None:
    """With the SDK's defaults, and all the files at once, as `aws s3 sync` sends them."""
    with create_transfer_manager(server.client, TransferConfig()) as manager:
        uploads = [manager.upload(str(folder / f), server.bucket, f"saved/{f}") for f in FILES]
        for upload in uploads:
            upload.result()


def write_checkpoint(folder: Path, size: int) -> Path:
    folder.mkdir()
    each = size // len(FILES)
    for name in FILES:
        with (folder / name).open("wb") as file:
            for offset in range(0, each, 1 << 20):
                file.write(random.randbytes(min(1 << 20, each - offset)))
    return folder


def compare(stoker: Stoker, server: S3Server, scratch: Path, size: int, rounds: int) -> bool:
    folder = write_checkpoint(scratch / "checkpoint", size)
    uploaders: dict[str, Callable[[], None]] = {
        "stoker": lambda: stoker.upload(folder),
        "sdk": lambda: upload_by_sdk(server, folder),
    }
    speeds: dict[str, list[float]] = {name: [] for name in uploaders}
    for number in range(rounds):
        for name in sorted(uploaders, reverse=number % 2 == 1):
            os.sync()
            start = time.monotonic()
            uploaders[name]()
            speeds[name].append(size / 1e6 / (time.monotonic() - start))
            if (name, number) == ("stoker", 0):  # Fails unless every checksum matches.
                back = str(scratch / "fetched")
                stoker.together({"op": "fetch_folder", "key": "saved/0", "folder": back})
            stoker.together({"op": "remove", "key": "saved"})
    for name, each in speeds.items():
        listed = " ".join(f"{speed:.0f}" for speed in each)
        print(f"{name:<7}{statistics.median(each):5.0f} MB/s, the median of {listed}")
    share = statistics.median(speeds["stoker"]) / statistics.median(speeds["sdk"])
    print(f"Stoker has {share:.0%} of the SDK's speed")

    print(f"It adds {stoker.added_bytes() / 1e6:.0f} MB of memory for one upload")
    stoker.upload(write_checkpoint(scratch / "small", size // MANY_UPLOADS), copies=MANY_UPLOADS)
    print(f"It adds {stoker.added_bytes() / 1e6:.0f} MB for {MANY_UPLOADS} at once")
    return share >= LEAST_SHARE_OF_SPEED and stoker.added_bytes() < MOST_ADDED_BYTES


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1500, help="GPT-2 124M's state by default")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--tls", action="store_true", help="upload over HTTPS")
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    options = parser.parse_args()
    program = options.build / "tests/bin/storage_probe"
    if not PROGRAM or not program.exists():
        parser.error(f"there is no {program}: run scripts/test" if PROGRAM else WHY_MISSING)
    if min(options.megabytes, options.rounds) < 1:
        parser.error("--megabytes and --rounds must be at least 1")

    with (
        tempfile.TemporaryDirectory() as scratch,
        S3Server(Path(scratch, "minio"), tls=options.tls) as server,
    ):
        stoker = Stoker(program, server)
        with stoker.process:
            size = options.megabytes * 10**6
            return 0 if compare(stoker, server, Path(scratch), size, options.rounds) else 1


if __name__ == "__main__":
    sys.exit(main())
