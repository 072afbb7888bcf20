"""Drives libs/storage through the program built from probe.cc."""

import json
import os
import subprocess
from pathlib import Path

from s3_server import SECRET, without_aws

PROGRAM = Path(os.environ.get("STOKER_BUILD_DIR", "build")).resolve() / "tests/bin/storage_probe"
MIB = 1 << 20
PART = 8 * MIB


class Failure(Exception):
    """Reads "CODE: message"."""


class Probe:
    """One process. A variable that is None is left out."""

    def __init__(self, folder, variables):
        self.folder = folder
        nowhere = {
            "HOME": folder,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ENDPOINT_URL": "http://127.0.0.1:0",
        }
        environment = without_aws(os.environ) | nowhere | variables
        self.process = subprocess.Popen(
            [PROGRAM],
            env={name: str(value) for name, value in environment.items() if value is not None},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            encoding="utf-8",
        )

    def begin(self, *calls):
        print(json.dumps(calls, default=str), file=self.process.stdin, flush=True)

    def finish(self):
        results = json.loads(self.process.stdout.readline())
        for result in results:
            assert SECRET not in result["message"]
            if result["code"] != "OK":
                raise Failure(f"{result['code']}: {result['message']}")
        return [result["value"] for result in results]

    def together(self, *calls):
        self.begin(*calls)
        return self.finish()

    def call(self, op, **arguments):
        return self.together({"op": op} | arguments)[0]

    def putting(self, key, body, **options):
        (file := self.folder / "sent").write_bytes(body)
        return {"op": "put", "key": key, "file": file} | options

    def put(self, key, body=b"x", **options):
        self.together(self.putting(key, body, **options))

    def get(self, key, **options):
        self.call("get", key=key, file=(file := self.folder / "received"), **options)
        return file.read_bytes()

    def close(self):
        """Returns its exit code, which is not 0 after a sanitizer's report."""
        try:
            self.process.communicate(timeout=60)
        finally:
            self.process.kill()
        return self.process.returncode
