"""Training data from S3, through a node's cache."""

import os
import shutil
import signal
from pathlib import Path

import pytest
from harness import eventually
from mock_server import Reply
from storage_probe import MIB, Failure


class Node:
    def __init__(self, start, minio, mock, prefix, folder):
        self.start = lambda: start(minio.env | {"AWS_ENDPOINT_URL": mock.url})
        self.minio, self.mock, self.prefix, self.folder = minio, mock, prefix, folder

    def boot(self, size):
        self.probe = self.start()
        self.probe.call("open_cache", folder=self.folder / "cache", bytes=size)

    def publish(self, key, body):
        self.minio.put(f"{self.prefix}/{key}", body)

    def fetching(self, keys, job):
        uris = [self.minio.uri(f"{self.prefix}/{key}") for key in keys]
        return {"op": "fetch", "uris": uris, "into": self.folder / job}

    def fetch(self, key, job="job"):
        [[path]] = self.probe.together(self.fetching([key], job))
        return Path(path)

    def end(self, job="job"):
        shutil.rmtree(self.folder / job)

    def downloads(self):
        return [r.path.rpartition("/")[2] for r in self.mock.requests if r.headers["If-Match"]]

    def cached(self):
        return sorted(path.read_text() for path in (self.folder / "cache/objects").iterdir())


@pytest.fixture
def node(start, minio, mock, prefix, tmp_path):
    node = Node(start, minio, mock, prefix, tmp_path)
    node.boot(size=10)
    return node


def test_an_object_is_downloaded_once_for_each_version_even_across_restarts(node):
    node.publish("my text.txt", "first")
    calls = [node.fetching(["my text.txt"], f"job-{n}") for n in range(4)]
    paths = [Path(path) for [path] in node.probe.together(*calls)]
    assert {(path.name, path.read_text()) for path in paths} == {("my text.txt", "first")}
    assert paths[0].stat().st_mode & 0o222 == 0

    node.probe.process.kill()
    node.boot(size=10)
    assert node.fetch("my text.txt").samefile(paths[0])
    assert len(node.downloads()) == 1

    node.publish("my text.txt", "again")
    assert node.fetch("my text.txt").read_text() == "again"
    assert paths[0].read_text() == "first"


def test_a_prefix_gives_a_folder_and_a_glob_gives_a_glob(node):
    for key in ["d/a.txt", "d/b.md", "d/deep/c.txt", "d/[x].md", "d-other"]:
        node.publish(key, "x")
    node.publish("d/empty.txt", "")
    node.publish("d/marker/", "")

    def files(folder):
        return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())

    everything = ["[x].md", "a.txt", "b.md", "deep/c.txt", "empty.txt"]
    assert files(node.fetch("d")) == files(node.fetch("d/", "slash")) == everything
    glob = node.fetch("d/*.txt", "glob")
    assert (glob.name, files(glob.parent)) == ("*.txt", ["a.txt", "empty.txt"])
    assert node.fetch("d/[x].md", "literal").read_text() == "x"
    assert node.fetch("d/a.txt", "one").samefile(glob.parent / "a.txt")


def test_the_least_recently_used_that_no_job_holds_is_evicted(node):
    for key in "abcd":
        node.publish(key, key * 3)
    node.fetch("a", "long job")
    for key in "bcbd":
        node.fetch(key)
        node.end()
    assert node.cached() == ["aaa", "bbb", "ddd"]


def test_what_cannot_fit_is_refused_and_evicts_nothing(node):
    for key, size in [("huge", 11), ("held", 6), ("idle", 2), ("next", 6)]:
        node.publish(key, key[0] * size)
    node.fetch("held", "long job")
    node.fetch("idle")
    node.end()
    with pytest.raises(Failure, match="^INVALID_ARGUMENT.*huge has 11 B, and this node's data"):
        node.fetch("huge")
    with pytest.raises(Failure, match="^INVALID_ARGUMENT.*held with 2 more paths has 12 B"):
        node.probe.together(node.fetching(["held", "next", "next"], "job"))
    with pytest.raises(Failure, match="^UNAVAILABLE: there is no room .* until another job ends"):
        node.fetch("next")
    assert node.cached() == ["hhhhhh", "ii"]

    node.end("long job")
    assert node.fetch("next").read_text() == "nnnnnn"


def test_a_copy_that_a_job_wrote_to_is_not_served_again(node):
    node.publish("a", "sound")
    (path := node.fetch("a")).chmod(0o644)
    path.write_text("wrong")
    assert node.fetch("a", "next job").read_text() == "sound"


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_download_that_is_cut_short_leaves_nothing(node, mock, how):
    def half_and_then_silence(request):
        if not request.headers["If-Match"]:
            return None
        if request.headers["Range"]:
            return mock.closing.wait() and Reply()
        reply = mock.forward(request)
        reply.cut_at = 2 * MIB
        return reply

    node.boot(size=4 * MIB)
    node.publish("a", body := "x" * 4 * MIB)
    mock.rule = half_and_then_silence
    node.probe.begin(node.fetching(["a"], "job"))
    eventually(lambda: len(node.downloads()) == 2)
    node.probe.process.send_signal(how)
    if how == signal.SIGTERM:
        with pytest.raises(Failure, match="^CANCELLED"):
            node.probe.finish()

    mock.rule = lambda _: None
    node.boot(size=4 * MIB)
    assert node.fetch("a").read_text() == body
    assert os.listdir(node.folder / "cache/partial") == []


def test_faults_that_no_retry_mends_are_told_from_the_rest(node, mock, minio, prefix):
    node.publish("d/a.txt", "x")
    for key in ["d/a.txt", "d", "d/*.txt"]:
        node.probe.call("exists", uri=minio.uri(f"{prefix}/{key}"))

    def fails(uri, words):
        for op in ["exists", "fetch"]:
            with pytest.raises(Failure, match=words):
                node.probe.call(op, uri=uri, uris=[uri], into=node.folder / "job")

    for key in ["d/a", "e/", "d/*.md"]:
        fails(minio.uri(f"{prefix}/{key}"), "^NOT_FOUND: there is no object at s3://")
    fails("s3://missing/a.txt", "^INVALID_ARGUMENT.*no such bucket")
    fails("s3:///a.txt", "^INVALID_ARGUMENT.*does not name a bucket")

    listing = "<Contents><Key>d/../../../x</Key><Size>1</Size></Contents>"
    mock.rule = lambda _: Reply(body=f"<ListBucketResult>{listing}</ListBucketResult>")
    fails(minio.uri("d/"), "^INVALID_ARGUMENT.*cannot be a file")
