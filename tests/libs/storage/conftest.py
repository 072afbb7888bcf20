import signal
import uuid

import pytest
from mock_server import MockServer
from storage_probe import Probe


@pytest.fixture
def prefix():
    """The test's own part of the bucket."""
    return uuid.uuid4().hex


@pytest.fixture
def mock(minio):
    """MinIO, until the test gives it a rule."""
    with MockServer(minio.port) as server:
        yield server


@pytest.fixture
def start(tmp_path):
    """Starts a probe with the given variables."""
    probes = []

    def start(variables):
        probes.append(Probe(tmp_path, variables))
        return probes[-1]

    yield start
    assert {probe.close() for probe in probes} <= {0, -signal.SIGKILL}


@pytest.fixture
def connect(start, minio, mock, prefix, tmp_path):
    """Opens a store behind `mock`, with the test's folder as its home. It gives up soon."""

    def connect(uri=None, silence=60, retries=0.5, **variables):
        own = {"HOME": tmp_path, "AWS_CONFIG_FILE": None, "AWS_SHARED_CREDENTIALS_FILE": None}
        probe = start(minio.env | own | {"AWS_ENDPOINT_URL": mock.url} | variables)
        probe.call("open", uri=uri or minio.uri(prefix), silence=silence, retries=retries)
        return probe

    return connect
