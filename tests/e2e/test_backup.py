"""`stoker backup` and `stoker restore`."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest
from harness import Gate, eventually, kill, lose

FORMAT_1 = Path(__file__).parent / "format-1/backup.jsonl"


def records(cluster):
    jobs = cluster.json("jobs", "--all")
    return [(job["id"], job["uid"], job["state"], job["spec"]) for job in jobs]


def lose_redis(cluster):
    kill(cluster.daemon("redis")["pid"])
    shutil.rmtree(cluster.daemon("redis")["directory"])


def test_a_cluster_comes_back_after_redis_is_lost_and_its_jobs_never_stop(idle):
    idle.up("--cpus", 4).cli("run", "--name", "early", "--", "echo", "kept")
    older = Gate(idle)
    # More than one call takes, by number and by size.
    idle.write("small.json", json.dumps({"command": ["true"], "env": {"TEXT": '"é\n\\'}}))
    idle.write("large.json", json.dumps({"command": ["x" * 100_000] * 9}))
    idle.cli("submit", "--hold", *["small.json"] * 120, "large.json")
    idle.cli("submit", "--hold", *["large.json"] * 4)
    assert (
        idle.cli("backup", "saved").stdout
        == "wrote 127 jobs, 1 queue, 1 node, 0 secrets and 0 tokens to saved\n"
    )
    assert (idle.folder / "saved").stat().st_mode & 0o777 == 0o600
    newer = Gate(idle)
    before = records(idle)

    lose_redis(idle)
    assert "`stoker restore FILE`" in idle.cli("up", code=1).stderr
    assert "is a backup of cluster" in idle.cli("backup", "saved", code=1).stderr
    assert idle.json("restore", "saved")[0]["restored_jobs"] == 127
    eventually(lambda: records(idle) == before, "the running jobs to be taken up")
    assert idle.up().json("restore", "saved")[0]["restored_jobs"] == 0

    assert idle.logs("early") == "kept\n"
    older.pass_unbroken()
    newer.pass_unbroken()
    assert idle.submit({"command": "true"}) == newer.id + 1


def test_a_stopped_cluster_comes_back_from_a_backup_or_begins_anew(idle):
    held = idle.up().submit({"command": "true"}, "--hold")
    idle.cli("backup", "saved")
    for way_out in ("restore", "begin anew"):
        idle.cli("down")
        shutil.rmtree(idle.daemon("redis")["directory"])
        hint = idle.cli("up", code=1).stderr
        assert "Redis has lost the records" in hint
        if way_out == "restore":
            idle.cli("restore", "saved")
            idle.up().cli("release", held)
            idle.wait(held)
        else:
            assert f"{idle.home}/cluster/worker-*" in hint
            idle.cli("down")
            lose(idle.daemon("worker-1")["directory"])
            assert idle.up().json("jobs", "--all") == []


def test_a_backup_of_format_1_is_restored_however_it_was_copied(idle):
    lines = [json.loads(line) for line in FORMAT_1.read_text().splitlines()]
    respelt = [json.dumps(dict(reversed(line.items()))) for line in lines]
    (idle.folder / "copy").write_bytes(("\ufeff" + "\r\n\r\n".join(respelt)).encode())
    restored = idle.up().cli("restore", "copy")
    assert restored.stdout.startswith("restored 4 of 4 jobs") and "store" in restored.stderr
    assert idle.json("restore", FORMAT_1)[0]["restored_jobs"] == 0

    assert [job[0] for job in records(idle)] == [1, 2, 4, 5]
    assert idle.status(2)["exit_code"] == 7
    assert "new fans" in idle.cli("node", "list").stdout
    assert idle.status(4)["spec"]["command"] == ["true"]
    assert [queue["members"] for queue in idle.json("queue", "list")] == [[], ["ada"]]
    [usage] = idle.json("usage", "--since=2026-12-24", "--until=2026-12-24", "--queue=research")
    assert (usage["gpu_hours"], usage["cpu_hours"], usage["energy_kwh"]) == (2, 8, 1)


def test_a_job_with_more_attempts_than_a_call_takes_is_restored_whole(idle):
    *lines, _ = map(json.loads, FORMAT_1.read_text().splitlines())
    [job] = [line["job"] for line in lines if line.get("job", {}).get("id") == 2]
    [attempt] = job["attempts"]
    replicas = [attempt["replicas"][0] | {"rank": rank, "gpus": ["G" * 999]} for rank in range(400)]
    lines = [line for line in lines if line.get("job", job)["id"] <= 2]

    def write_backup(name, numbers):
        job["attempts"] = [
            attempt | {"number": number, "uid": f"a{number}", "replicas": replicas}
            for number in numbers
        ]
        canonical = {"sort_keys": True, "separators": (",", ":"), "ensure_ascii": False}
        text = "".join(json.dumps(line, **canonical) + "\n" for line in lines)
        checksum = hashlib.sha256(text.encode()).hexdigest()
        return idle.write(name, text + json.dumps({"sha256": checksum}))

    # As a restore leaves it that has got no further than the first parts.
    assert idle.up().json("restore", write_backup("part", range(12, 16)))[0]["restored_jobs"] == 2
    assert write_backup("whole", range(1, 16)).stat().st_size > 5 << 20
    assert "lacks part of job 2" in idle.cli("backup", "whole").stderr
    [kept] = idle.folder.glob("whole.*")

    for _ in range(2):
        assert idle.json("restore", kept)[0]["restored_jobs"] == 0
        attempts = [(each["number"], len(each["replicas"])) for each in idle.status(2)["attempts"]]
        assert attempts == [(number, 400) for number in range(1, 16)]


def test_a_cluster_with_jobs_of_its_own_refuses_anothers_backup(cluster):
    cluster.cli("run", "--", "true")
    before = records(cluster)
    assert "has jobs of its own" in cluster.cli("restore", FORMAT_1, code=1).stderr
    assert records(cluster) == before


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda text: b"", "the file is empty"),
        (lambda text: text[: text.rindex(b'{"sha256')], "the file was cut short"),
        (lambda text: text[:-100], "saved:9: this is not a record"),
        (lambda text: text.replace(b"hello", b"jello"), "saved:10: the checksum does not match"),
        (lambda text: text + text, "saved:11: the backup has ended"),
        (lambda text: text.replace(b'backup":1', b'backup":2'), "has format 2"),
        (lambda text: text.replace(b'"user"', b'"owner"'), "saved:5: "),
        (lambda text: text.decode().encode("utf-16"), "in UTF-8"),
        (lambda text: b"[" * 100_000 + b"]" * 100_000, "not the start of a backup"),
    ],
)
def test_a_damaged_backup_is_refused_before_any_scheduler_is_asked(idle, spoil, words):
    (idle.folder / "saved").write_bytes(spoil(FORMAT_1.read_bytes()))
    assert words in idle.cli("restore", "saved", code=2).stderr


def test_backup_replaces_only_a_backup_of_the_same_cluster(cluster):
    cluster.write("saved", "")  # As mktemp leaves it.
    for _ in range(2):
        cluster.cli("backup", "saved")
    notes = cluster.write("notes", "mine")
    assert "--force" in cluster.cli("backup", notes, code=1).stderr
    assert notes.read_text() == "mine"
    cluster.cli("backup", notes, "--force")
    cluster.cli("restore", notes)
    for place in (".", "no/folder", "/dev/null", ""):
        cluster.cli("backup", place, "--force", code=2)


def test_a_backup_with_a_job_that_the_cluster_lacks_is_kept(idle):
    idle.up().cli("run", "--", "true")
    idle.cli("backup", "all.jsonl")
    whole = (idle.folder / "all.jsonl").read_text()
    idle.cli("delete", 1)
    assert "the backup that has it is kept" in idle.cli("backup", "all.jsonl").stderr
    [kept] = idle.folder.glob("all.jsonl.*")
    assert kept.read_text() == whole


def test_a_checkpoint_folder_that_is_gone_does_not_stop_a_restore(idle):
    place = idle.folder / "place"
    idle.up().wait(idle.submit({"command": "false", "checkpoint": {"to": str(place)}}), "FAILED")
    idle.cli("backup", backup := idle.folder / "all.jsonl")
    idle.cli("down")
    shutil.rmtree(idle.home)
    shutil.rmtree(place)
    place.write_text("in the way")
    assert "job 1: `checkpoint.to`" in idle.up().cli("restore", backup).stderr
    assert idle.state(1) == "FAILED"
