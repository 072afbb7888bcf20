import shutil

import pytest
import s3_server


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    """One S3 server for all the tests, which keep to prefixes of their own."""
    if not s3_server.PROGRAM:
        pytest.skip(s3_server.WHY_MISSING)
    with s3_server.S3Server(tmp_path_factory.mktemp("minio")) as server:
        yield server
    shutil.rmtree(server.folder)
