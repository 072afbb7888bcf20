"""The store in S3: MinIO itself, and a mock in front of it for what other servers do."""

import email.utils
import json
import os
import random
import re
import signal
import threading
import time

import pytest
from harness import eventually
from mock_server import Reply, s3_error
from s3_server import S3Server
from storage_probe import MIB, PART, Failure

LARGE = random.Random(0).randbytes(2 * PART + 5)


def is_part(request):
    return "partNumber" in request.query


@pytest.mark.parametrize(
    "body",
    [
        s3_error(200, "InternalError").body.replace("\n", "\n    "),
        "\n   \n",
        "<CompleteMultipartUploadResult><Location>",
    ],
    ids=["error", "blank", "cut"],
)
def test_c5_a_200_is_believed_only_with_the_right_body(connect, mock, body):
    store = connect()
    mock.rule = lambda request: request.completes_upload and Reply(200, body)
    with pytest.raises(Failure, match="^UNAVAILABLE: cannot write s3://"):
        store.put("a", LARGE)

    mock.once(lambda request: request.completes_upload, lambda _: Reply(200, body))
    store.put("a", LARGE)
    assert store.get("a") == LARGE


def test_c5_a_small_object_is_sent_again_after_a_200_with_an_error(connect, mock):
    mock.once(lambda _: True, lambda _: s3_error(200, "InternalError", etag='"1"'))
    store = connect()
    store.put("a", b"small")
    assert [request.method for request in mock.requests] == ["PUT", "PUT"]
    assert store.get("a") == b"small"


@pytest.mark.parametrize(("expected", "part"), [(0, PART), (10_000 * PART + 1, PART + MIB)])
def test_c5_parts_are_equal_but_the_last_and_grow_to_fit_the_limit(connect, mock, expected, part):
    sizes = {}

    def as_r2_does(request):
        if is_part(request):
            sizes[int(request.query["partNumber"])] = len(request.body)
        elif request.completes_upload and len({sizes[n] for n in range(1, len(sizes))}) > 1:
            return s3_error(400, "InvalidPart")

    mock.rule = as_r2_does
    connect().put("a", LARGE + LARGE[:PART], piece=MIB - 7, expected=expected)
    whole, rest = divmod(len(LARGE) + PART, part)
    assert [sizes[n] for n in sorted(sizes)] == [part] * whole + [rest]


def test_c5_an_etag_need_not_be_an_md5(connect, mock):
    def disguise_etags(request):
        if request.completes_upload:
            assert request.body.count(b"&lt;opaque&amp;") == 3
            return Reply(200, "<CompleteMultipartUploadResult/>")
        reply = mock.forward(request)
        reply.headers["etag"] = '"<opaque&"'
        return reply

    mock.rule = disguise_etags
    store = connect()
    store.put("large", LARGE)
    store.put("small", b"small")
    assert store.get("small") == b"small"


@pytest.mark.parametrize("body", [b"small", LARGE], ids=["whole", "part"])
def test_c5_a_byte_flipped_on_the_way_is_refused_and_sent_again(connect, mock, body):
    replies = []

    def flip(request):
        request.body = bytes([request.body[0] ^ 1]) + request.body[1:]
        replies.append(mock.forward(request))
        return replies[0]

    mock.once(lambda request: request.method == "PUT", flip)
    store = connect(retries=30)
    store.put("a", body)
    assert b"XAmzContentSHA256Mismatch" in replies[0].body
    assert store.get("a") == body


def test_an_object_too_large_for_the_parts_is_refused_at_once(connect, mock):
    with pytest.raises(Failure, match="^INVALID_ARGUMENT.*the limit for one file is 1.5 TiB"):
        connect().put("a", expected=2 << 40)
    assert mock.requests == []


def test_parts_travel_together_and_connections_are_used_again(connect, mock):
    all_three = threading.Barrier(3, timeout=60)
    mock.rule = lambda request: is_part(request) and all_three.wait() is None
    store = connect()
    for key in "abc":
        store.put(key, LARGE)
    assert len({request.connection for request in mock.requests}) == 3


def test_uploads_share_one_budget_of_memory(connect, mock, tmp_path):
    with (zeros := tmp_path / "zeros").open("wb") as file:
        file.truncate(5 * PART)
    opened = threading.Event()

    def swallow(request):
        if is_part(request):
            opened.wait()
            return Reply(headers={"etag": "1"})
        name = "Complete" if request.completes_upload else "Initiate"
        return Reply(200, f"<{name}MultipartUploadResult/>")

    mock.rule = swallow
    store = connect()
    store.begin(*({"op": "put", "key": str(n), "file": zeros} for n in range(8)))
    try:
        eventually(lambda: sum(map(is_part, mock.requests)) >= 20)
        time.sleep(0.3)  # Time for a part that should not come.
        assert sum(map(is_part, mock.requests)) * PART == 160 * MIB
    finally:
        opened.set()
    store.finish()
    assert sum(map(is_part, mock.requests)) == 40


def test_a_busy_server_is_asked_again_at_growing_intervals_and_then_given_up(connect, mock):
    times = []
    mock.rule = lambda _: times.append(time.monotonic()) or s3_error(503, "SlowDown")
    with pytest.raises(Failure, match="^UNAVAILABLE: cannot write .*SlowDown: As the test says"):
        connect(retries=1).put("a")
    assert 2 <= len(times) <= 7
    assert times[-1] - times[0] >= 1


@pytest.mark.parametrize("cause", ["server", "source"])
def test_a_failed_upload_is_aborted(connect, mock, minio, prefix, cause):
    options = {"fail_at": PART + MIB}
    if cause == "server":
        options = {}
        mock.rule = lambda r: r.query.get("partNumber") == "2" and s3_error(500, "InternalError")
    with pytest.raises(Failure, match="^UNAVAILABLE"):
        connect().put("a", LARGE, **options)
    eventually(lambda: any(request.method == "DELETE" for request in mock.requests))
    eventually(lambda: not minio.unfinished_uploads(prefix))
    assert minio.keys(prefix) == []


def test_a_frozen_server_times_out(connect, mock):
    mock.rule = lambda _: mock.closing.wait() and Reply()
    with pytest.raises(Failure, match="^UNAVAILABLE.*was silent for"):
        connect(silence=0.3, retries=0.1).put("a")


def test_a_stop_ends_calls_to_a_frozen_server_and_aborts_the_upload(connect, mock, minio, prefix):
    mock.rule = lambda r: r.method in ("GET", "PUT") and mock.closing.wait() and Reply()
    store = connect(silence=3600, retries=3600)
    store.begin(store.putting("a", LARGE), {"op": "size", "key": "a"})
    eventually(lambda: sum(map(is_part, mock.requests)) == 3)
    assert minio.unfinished_uploads(prefix)
    store.process.send_signal(signal.SIGTERM)
    with pytest.raises(Failure, match="^CANCELLED"):
        store.finish()
    eventually(lambda: not minio.unfinished_uploads(prefix))


def test_a_read_goes_on_where_its_connection_broke(connect, mock, minio, prefix):
    def cut(request):
        reply = mock.forward(request)
        reply.cut_at = 3 * MIB + 1
        return reply

    minio.put(f"{prefix}/a", LARGE)
    mock.rule = cut
    assert connect().get("a") == LARGE
    starts = range(3 * MIB + 1, len(LARGE), 3 * MIB + 1)
    assert [r.headers["Range"] for r in mock.requests] == [None, *(f"bytes={n}-" for n in starts)]


def test_a_read_never_joins_two_versions(connect, mock, minio, prefix):
    def cut_and_replace(request):
        reply = mock.forward(request)
        reply.cut_at = 2
        minio.put(f"{prefix}/a", "newer")
        return reply

    minio.put(f"{prefix}/a", "older")
    mock.once(lambda _: True, cut_and_replace)
    with pytest.raises(Failure, match="^UNAVAILABLE.*changed while it was being read"):
        connect().get("a")


def test_a_long_group_is_listed_and_removed_in_pages(connect, mock, minio, prefix):
    store = connect(AWS_ENDPOINT_URL=minio.url)
    names = [f"{n:04} +" for n in range(1003)]
    put = store.putting("", b"")
    for first in range(0, len(names), 20):
        store.together(*(put | {"key": f"g/{name}"} for name in names[first : first + 20]))
    store = connect()
    assert store.call("list", key="g") == names
    store.call("remove", key="g")
    assert minio.keys(prefix) == []
    assert sum("delete" in request.query for request in mock.requests) == 2


def test_a_key_that_a_batch_fails_to_delete_is_reported(connect, mock, prefix):
    def protect(request):
        if "delete" in request.query:
            error = f"<Error><Key>{prefix}/g/b</Key><Code>AccessDenied</Code></Error>"
            return Reply(200, f"<DeleteResult>{error}</DeleteResult>")
        return (
            request.method == "DELETE" and "/g/" in request.path and s3_error(403, "AccessDenied")
        )

    store = connect()
    store.put("g/a")
    store.put("g/b")
    mock.rule = protect
    with pytest.raises(Failure, match="cannot delete s3://.*/g/b: access is denied"):
        store.call("remove", key="g")


def test_abandoned_uploads_are_aborted_but_not_slow_ones_or_those_of_others(
    connect, mock, minio, prefix
):
    def an_hour_later(request):
        """All happened an hour ago on the server's clock, but the slow upload's part."""
        reply = mock.forward(request)
        reply.headers["date"] = email.utils.formatdate(time.time() + 3600, usegmt=True)
        if request.path.endswith("slow"):
            just_now = time.strftime("%FT%TZ", time.gmtime(time.time() + 3600)).encode()
            reply.body = re.sub(rb"(?<=<LastModified>)[^<]*", just_now, reply.body)
        return reply

    keys = [f"{prefix}-other/a", f"{prefix}/dead + ü", f"{prefix}/empty", f"{prefix}/slow"]
    for key in keys:
        upload = {"Bucket": minio.bucket, "Key": key}
        upload["UploadId"] = minio.client.create_multipart_upload(**upload)["UploadId"]
        if not key.endswith("empty"):
            minio.client.upload_part(**upload, PartNumber=1, Body=b"x")
    store = connect()
    store.call("discard", older_than=1800)
    assert minio.unfinished_uploads(prefix) == keys
    mock.rule = an_hour_later
    store.call("discard", older_than=1800)
    assert minio.unfinished_uploads(prefix) == [keys[0], keys[3]]


def test_abandoned_uploads_are_found_in_amazons_pages(connect, mock, prefix):
    def page(name, is_last):
        key = f"{prefix}/{name}"
        return Reply(
            body=f"""<ListMultipartUploadsResult><EncodingType>url</EncodingType>
            <IsTruncated>{json.dumps(not is_last)}</IsTruncated>
            <NextKeyMarker>{key}</NextKeyMarker><NextUploadIdMarker>7</NextUploadIdMarker>
            <Upload><Key>{key}</Key><UploadId>7</UploadId>
            <Initiated>2020-01-01T00:00:00.000Z</Initiated></Upload></ListMultipartUploadsResult>"""
        )

    def amazon(request):
        query = request.query
        if "uploads" not in query:
            return Reply(204) if request.method == "DELETE" else Reply(body="<ListPartsResult/>")
        if (query.get("key-marker"), query.get("upload-id-marker")) == (f"{prefix}/a b", "7"):
            return page("c%2B", is_last=True)
        return page("a+b", is_last=False)

    mock.rule = amazon
    connect().call("discard", older_than=3600)
    aborted = [r.path.rpartition("/")[2] for r in mock.requests if r.method == "DELETE"]
    assert aborted == ["a b", "c+"]


def test_a_folder_loses_only_its_own_old_partial_files(start, tmp_path):
    (partial := tmp_path / "partial").mkdir()
    for name, age in [("0" * 16, 7200), ("f" * 16, 0), ("notes.txt", 7200)]:
        (partial / name).touch()
        os.utime(partial / name, (0, time.time() - age))
    store = start({})
    store.call("open", uri=tmp_path)
    store.call("discard", older_than=3600)
    assert sorted(os.listdir(partial)) == ["f" * 16, "notes.txt"]


def test_only_a_missing_object_is_not_found(connect, mock, minio):
    def fails(store, words):
        for call in [{"op": "size"}, {"op": "get", "file": os.devnull}, {"op": "list"}]:
            with pytest.raises(Failure, match=f"^FAILED_PRECONDITION.*{words}"):
                store.together(call | {"key": "a"})

    fails(connect("s3://missing/x"), "no such bucket")

    allowed = {"Effect": "Allow", "Action": ["s3:PutObject"], "Resource": ["arn:aws:s3:::*"]}
    lent = minio.temporary_credentials(
        json.dumps({"Version": "2012-10-17", "Statement": [allowed]})
    )
    store = connect(
        AWS_ACCESS_KEY_ID=lent["AccessKeyId"],
        AWS_SECRET_ACCESS_KEY=lent["SecretAccessKey"],
        AWS_SESSION_TOKEN=lent["SessionToken"],
    )
    store.put("a")
    fails(store, r"access is denied to the AWS_\* variables")

    mock.rule = lambda _: Reply(404, "<html>Not Found</html>")
    fails(connect(), "does not answer as S3 does")


def test_a_wrong_region_and_a_wrong_clock_are_named(connect, mock):
    with pytest.raises(Failure, match="hint: set AWS_REGION=us-east-1$"):
        connect(AWS_REGION="eu-west-1").put("a")

    store = connect()
    mock.rule = lambda _: s3_error(
        301, "PermanentRedirect", **{"x-amz-bucket-region": "eu-north-1"}
    )
    with pytest.raises(Failure, match="hint: set AWS_REGION=eu-north-1$"):
        store.put("a")

    date = email.utils.formatdate(time.time() - 7500, usegmt=True)
    mock.rule = lambda _: s3_error(403, "RequestTimeTooSkewed", date=date)
    with pytest.raises(Failure, match="^UNAVAILABLE.*clock is 2h0?5m off the server's"):
        store.put("a")


def test_a_bucket_can_be_part_of_the_host_name(connect, mock, minio, prefix, tmp_path):
    (config := tmp_path / "config").write_text("[default]\ns3 =\n  addressing_style = virtual\n")
    # libcurl itself takes any name below localhost for loopback.
    store = connect(AWS_CONFIG_FILE=config, AWS_ENDPOINT_URL=f"http://localhost:{mock.server_port}")
    store.put("g/a", b"virtual")
    assert store.call("list", key="g") == ["a"]
    assert minio.get(f"{prefix}/g/a") == b"virtual"
    assert mock.requests[0].headers["Host"].startswith(f"{minio.bucket}.localhost")
    assert mock.requests[0].path == f"/{prefix}/g/a"


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"uri": "s3://"}, "^INVALID_ARGUMENT.*does not name a bucket"),
        ({"uri": "s3://a b/c"}, "^INVALID_ARGUMENT.*does not name a bucket"),
        ({"uri": "s3://runs/a/../b"}, "^INVALID_ARGUMENT.*in its path"),
        ({"AWS_REGION": "us east"}, "is not a region"),
        ({"AWS_ENDPOINT_URL": "127.0.0.1:9"}, "is not a plain URL"),
        ({"AWS_ENDPOINT_URL": "http://me:hush@127.0.0.1:9"}, "(?s)^(?!.*hush).*not a plain URL"),
    ],
)
def test_bad_settings_are_refused_on_opening(connect, settings, words):
    with pytest.raises(Failure, match=words):
        connect(**settings)


def test_https_needs_a_trusted_certificate_and_outlasts_a_restart(connect, tmp_path):
    with S3Server(tmp_path / "secure", region="eu-west-1", tls=True) as server:
        with pytest.raises(Failure, match="is not trusted.*\nhint: set AWS_CA_BUNDLE"):
            connect(**server.env | {"AWS_CA_BUNDLE": None}).put("a")

        store = connect(**server.env)
        store.put("a", LARGE)
        server.kill()
        with pytest.raises(Failure, match="^UNAVAILABLE.*the connection to 127.0.0.1:.* failed"):
            store.get("a")
        server.start()
        assert store.get("a") == LARGE
