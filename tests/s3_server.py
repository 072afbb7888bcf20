"""A real S3 server on loopback, for tests and benchmarks."""

import os
import random
import shutil
import socket
import ssl
import subprocess
import time
import urllib.request
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Self
from unittest import mock

import boto3
import botocore.config

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

INSTALLED = Path(__file__).resolve().parent.parent / "build/minio/bin"
PROGRAM = shutil.which("minio", path=f"{INSTALLED}:{os.environ.get('PATH', '')}")
WHY_MISSING = "there is no MinIO: put `minio` on PATH, or install micromamba for scripts/test"
KEY_ID = "stoker-test"
SECRET = "a/secret+that:no-message-holds"


def without_aws(environment: Mapping[str, str]) -> dict[str, str]:
    """Leaves out the user's own AWS settings, and any proxy."""
    return {
        name: value
        for name, value in environment.items()
        if not name.startswith("AWS_") and not name.lower().endswith("_proxy")
    }


def profile_of(lent: Mapping[str, str]) -> str:
    """A credentials file that holds what `temporary_credentials` gave."""
    return (
        f"[default]\naws_access_key_id={lent['AccessKeyId']}\n"
        f"aws_secret_access_key={lent['SecretAccessKey']}\n"
        f"aws_session_token={lent['SessionToken']}\n"
    )


def _unused_port() -> int:
    """One below the range of outgoing connections, so that it is still free at a restart."""
    while True:
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port := random.SystemRandom().randrange(12000, 15000)))
                return port
            except OSError:
                continue


class S3Server:
    """MinIO with one bucket, kept in `folder`. `with` starts it and kills it.

    `env` has the variables that lead a program to it, and away from any real account.
    """

    bucket = "stoker"

    def __init__(self, folder: Path, region: str = "us-east-1", tls: bool = False) -> None:
        self.folder = folder
        self.region = region
        self.port = _unused_port()
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        self.process: subprocess.Popen[bytes] | None = None
        (folder / "certs").mkdir(parents=True)
        self.env = {
            "HOME": str(folder),
            "AWS_CONFIG_FILE": str(folder / "config"),
            "AWS_SHARED_CREDENTIALS_FILE": str(folder / "credentials"),
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ENDPOINT_URL": self.url,
            "AWS_REGION": region,
            "AWS_ACCESS_KEY_ID": KEY_ID,
            "AWS_SECRET_ACCESS_KEY": SECRET,
        }
        if tls:
            self.env["AWS_CA_BUNDLE"] = str(self._make_certificate())
        with mock.patch.dict(os.environ, self.env, clear=True):
            session = boto3.Session(region_name=region)
            config = botocore.config.Config(max_pool_connections=16)
            self.client: S3Client = session.client("s3", config=config)
            self._sts = session.client("sts")

    def __enter__(self) -> Self:
        try:
            self.start()
            self.client.create_bucket(Bucket=self.bucket)
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def start(self) -> None:
        """Returns once it serves. After `kill`, it comes back on its port with its objects."""
        assert PROGRAM, WHY_MISSING
        variables = {
            "HOME": str(self.folder),
            "MINIO_ROOT_USER": KEY_ID,
            "MINIO_ROOT_PASSWORD": SECRET,
            "MINIO_SITE_REGION": self.region,
            "MINIO_DOMAIN": "localhost",  # So that BUCKET.localhost works.
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
            "MINIO_CALLHOME_ENABLE": "off",
        }
        command = [PROGRAM, "server", "--quiet", "--address", f"127.0.0.1:{self.port}"]
        command += ["--certs-dir", str(self.folder / "certs"), str(self.folder / "data")]
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(command, env=variables, stdout=log, stderr=log)
        deadline = time.monotonic() + 120
        while not self._is_ready():
            is_starting = self.process.poll() is None and time.monotonic() < deadline
            assert is_starting, (self.folder / "log").read_text()
            time.sleep(0.02)

    def kill(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()

    def uri(self, key: str = "") -> str:
        return f"s3://{self.bucket}/{key}".removesuffix("" if key else "/")

    def put(self, key: str, body: bytes | str) -> None:
        self.client.put_object(Bucket=self.bucket, Key=key, Body=body)

    def get(self, key: str) -> bytes:
        return self.client.get_object(Bucket=self.bucket, Key=key)["Body"].read()

    def keys(self, prefix: str = "") -> list[str]:
        pages = self.client.get_paginator("list_objects_v2").paginate(
            Bucket=self.bucket, Prefix=prefix
        )
        return [item["Key"] for page in pages for item in page.get("Contents", [])]

    def unfinished_uploads(self, prefix: str = "") -> list[str]:
        uploads = self.client.list_multipart_uploads(Bucket=self.bucket).get("Uploads", [])
        return sorted(upload["Key"] for upload in uploads if upload["Key"].startswith(prefix))

    def temporary_credentials(self, policy: str = "") -> dict[str, str]:
        """AccessKeyId, SecretAccessKey and SessionToken, limited to `policy` if one is given."""
        limit = {"Policy": policy} if policy else {}
        role = "arn:aws:iam::000000000000:role/any"
        lent = self._sts.assume_role(RoleArn=role, RoleSessionName="test", **limit)["Credentials"]
        return {name: lent[name] for name in ("AccessKeyId", "SecretAccessKey", "SessionToken")}

    def _is_ready(self) -> bool:
        bundle = self.env.get("AWS_CA_BUNDLE")
        handlers: list[urllib.request.BaseHandler] = [urllib.request.ProxyHandler({})]
        if bundle:
            context = ssl.create_default_context(cafile=bundle)
            handlers.append(urllib.request.HTTPSHandler(context=context))
        try:
            opener = urllib.request.build_opener(*handlers)
            with opener.open(f"{self.url}/minio/health/cluster", timeout=10):
                return True
        except OSError:
            return False

    def _make_certificate(self) -> Path:
        certificate = self.folder / "certs/public.crt"
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes".split()
        command += ["-subj", "/CN=minio", "-addext", "subjectAltName=IP:127.0.0.1"]
        command += ["-keyout", str(self.folder / "certs/private.key"), "-out", str(certificate)]
        subprocess.run(command, check=True, capture_output=True)
        return certificate
