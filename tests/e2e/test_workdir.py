"""What travels with a command job, and what comes back from it."""

import json
import os
import random
import signal
import subprocess

import pytest
from harness import PATIENCE, PYTHON, Cluster, eventually
from relay import Relay

LIST_FILES = """
import json, pathlib
files = [path for path in pathlib.Path().rglob("*") if path.is_file()]
print(json.dumps({str(path): path.read_text() for path in files}))
"""


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("cluster"))
    yield cluster.up("--workers", 2, "--cpus", 1)
    cluster.close()


@pytest.fixture
def project(cluster, tmp_path):
    folder = cluster.folder / tmp_path.name
    folder.mkdir()
    return folder


def fill(folder, files):
    """A list of names gives each file its name as its text."""
    for name in files:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(files[name] if isinstance(files, dict) else name, newline="")


def sparse(path, size):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.truncate(size)


def arrive(cluster, project, *words, flags=()):
    """The files as the job finds them, and what the CLI said."""
    command = [PYTHON, "-c", LIST_FILES, *words]
    run = cluster.cli("run", "--workdir", project.name, *flags, "--", *command)
    return json.loads(run.stdout), run.stderr


def stored(cluster):
    return set(cluster.home.glob("cluster/store/*/inputs/*/*"))


def test_after_one_edit_only_that_file_is_sent(cluster, project):
    files = {f"part-{n % 40}/{n}.py": f"{n:0100}" for n in range(2000)}
    fill(project, files)
    arrived, said = arrive(cluster, project)
    assert arrived == files and "sent 2,000 files (195.3 KiB)\n" in said

    before = {path: path.stat().st_ino for path in stored(cluster)}
    files["part-7/7.py"] = "edited"
    files["moved.py"] = files.pop("part-8/8.py")
    (project / "part-8/8.py").unlink()
    fill(project, files)
    arrived, said = arrive(cluster, project)
    assert arrived == files and "sent 1 (6 B) of 2,000 files" in said
    assert len(stored(cluster) - before.keys()) == 2  # The file, and the new list of files.
    assert all(path.stat().st_ino == inode for path, inode in before.items())


def test_git_and_environments_stay_behind_whatever_their_names_and_sizes(cluster, project):
    """J4."""
    subprocess.run([PYTHON, "-m", "venv", "--without-pip", project / "tools/py"], check=True)
    fill(project, ["a/conda-meta/history", "b/bin/activate_this.py", "__pycache__/x.pyc"])
    kept = ["venv/notes.txt", "env/world.py", ".gitignore", "tools/run.py", "module/x.py"]
    fill(project, [*kept, "module/.git"])
    for name in (".git/objects/pack", "tools/py/lib/torch.so", "a/lib/cudnn.so"):
        sparse(project / name, 3 << 30)
    assert arrive(cluster, project)[0].keys() == set(kept)


def test_stokers_own_home_stays_behind(cluster, project):
    fill(project, ["train.py", "home/cluster/log"])
    user = cluster.using(
        home=project / "home", endpoint=cluster.info["endpoint"], token=cluster.info["token"]
    )
    assert arrive(user, project)[0].keys() == {"train.py"}


def test_a_file_that_the_job_names_is_sent_though_ignored(cluster, project):
    """J4."""
    named = ["data/a b.csv", "conf/x.yaml", "conf/y.yaml", "needs.txt", "my notes", "by-env"]
    fill(project, [*named, "data/other.csv"])
    fill(project, {".stokerignore": "*\n"})
    flags = ["--set", "setup=: -r needs.txt 'my notes'", "--set", "env.FILE=by-env"]
    words = ["./data/a b.csv", "--configs=conf/x.yaml,conf/y.yaml"]
    assert arrive(cluster, project, *words, flags=flags)[0].keys() == set(named)


NAMES = ["a", "b.log", "keep.log", "c d", "#e", "!f", "é", "[g]", "ab", ".h", "i "]
PATTERNS = (
    r"""
    *.log !keep.log /a a/ a !a a/a /a/ab **/ab a/** a/**/b.log **/a/** !*/ * a* ?b [a-b]* [!a]*
    \#e #e \!f é \[g] */a */*/ab a/* !a/ab a**b /*.log .* ab/ !/ab ** !**/a/*.log [[:alpha:]]
""".split()
    + ["c d", "c d  ", "i ", "i\\ ", " a", ""]
)


def test_stokerignore_leaves_out_what_git_would(cluster, project):
    draw = random.Random(1)
    for case in range(150):
        for folder in ("", "a/", "ab/", "a/a/", "ab/a/"):
            names = [folder + name for name in draw.sample(NAMES, 5)]
            names = [name for name in names if name not in ("a", "ab", "a/a", "ab/a")]
            fill(project / str(case), dict.fromkeys([*names, folder + "z"], ""))
        for folder, count in (("", 4), ("a/", draw.randrange(3))):
            text = "\n".join(draw.sample(PATTERNS, count))
            fill(project / str(case), {folder + ".stokerignore": text})
    arrived = {name for name in arrive(cluster, project)[0] if not name.endswith(".stokerkeep")}

    subprocess.run(["git", "init", "-q"], cwd=project, check=True)
    command = ["git", "ls-files", "-z", "--others", "--exclude-per-directory=.stokerignore"]
    by_git = subprocess.check_output(command, cwd=project, text=True).split("\0")[:-1]
    assert arrived == set(by_git)
    assert 1000 < len(arrived) < 3000


@pytest.mark.parametrize("text", ["\ufeffruns/ \r\n\r\n*.log\t\r\n", "./runs\r*.log"])
def test_stokerignore_is_read_as_editors_save_it(cluster, project, text):
    fill(project, ["runs/1", "x.log", "train.py"])
    fill(project, {".stokerignore": text})
    assert arrive(cluster, project)[0].keys() == {".stokerignore", "train.py"}


def test_a_stokerignore_that_cannot_be_read_is_refused(cluster, project):
    (project / ".stokerignore").write_text("secrets\n", encoding="utf-16")
    submit = ["submit", "--workdir", project.name, "--", "true"]
    assert ".stokerignore is not UTF-8" in cluster.cli(*submit, code=2).stderr
    (project / ".stokerignore").unlink()
    (project / ".stokerignore").mkdir()
    assert ".stokerignore" in cluster.cli(*submit, code=2).stderr


def test_over_the_limit_it_is_refused_with_its_size_and_largest_folders(cluster, project):
    """J4."""
    fill(project, ["train.py"])
    for name, gib in (("data/x/1", 3), ("data/2", 2), ("wandb/run", 4), ("model.pt", 1)):
        sparse(project / name, gib << 30)
    before = stored(cluster)
    said = cluster.cli("submit", "--workdir", project.name, "--", "true", code=2).stderr
    assert "has 10.0 GiB in 5 files, and the limit is 2.0 GiB or 100,000 files" in said
    assert [line.split()[:2] for line in said.splitlines()[1:4]] == [
        ["data/", "5.0"],
        ["wandb/", "4.0"],
        ["model.pt", "1.0"],
    ]
    assert ".stokerignore" in said and stored(cluster) == before


def test_too_many_files_are_refused_with_the_fullest_folder(cluster, project):
    fill(project, [f"few/{n}" for n in range(400)] + ["large/" + "x" * 200])
    (project / "images").mkdir()
    for n in range(250):
        (project / f"images/{n}").symlink_to("../few")
    said = cluster.cli("submit", "--workdir", project.name, "--", "true", code=2).stderr
    assert said.splitlines()[1].startswith("  images/") and "in 100,000 files\n" in said


def test_links_arrive_as_what_they_lead_to(cluster, project):
    fill(project, {"lib/x.py": "inside"})
    fill(cluster.folder, {"common/y.py": "outside"})
    links = {"x.py": "lib/x.py", "same": "lib", "common": "../common", "broken": "nowhere"}
    for name, target in (links | {"lib/up": "..", "parent": "..", "self": "self"}).items():
        (project / name).symlink_to(target)
    os.mkfifo(project / "pipe")
    arrived, said = arrive(cluster, project)
    inside = dict.fromkeys(["lib/x.py", "x.py", "same/x.py"], "inside")
    assert arrived == inside | {"common/y.py": "outside"}
    passed_over = {line.split()[2] for line in said.splitlines() if line.startswith("not sending")}
    assert passed_over == {"broken:", "lib/up:", "same/up:", "parent:", "self:", "pipe:"}


def test_odd_names_modes_and_empty_folders_arrive(cluster, project):
    names = ["a b", "-rf", "new\nline", 'q"\\$(x)', "日本/語", "*", "x" * 255, "%2F", " ", "..."]
    fill(project, names)
    fill(project, {"empty": "", "run": "#!/bin/sh\ntouch logs/a/b\n", "plain": "#!/bin/sh\n"})
    (project / "logs/a").mkdir(parents=True)
    (project / "run").chmod(0o755)
    (project / os.fsdecode(b"latin-\xe9")).touch()
    arrived, said = arrive(cluster, project)
    assert arrived.items() >= ({name: name for name in names} | {"empty": ""}).items()
    assert "not sending latin-\\xe9: its name is not UTF-8" in said

    run = ["run", "--workdir", project.name, "--", "sh", "-ec", "./run; test -x plain"]
    cluster.cli(*run, code=1)
    (project / "plain").chmod(0o755)
    assert "sent nothing;" in cluster.cli(*run).stderr


def test_a_workdir_starts_from_the_job_files_folder(cluster, project):
    fill(project, {"jobs/job.yaml": "workdir: ../src\ncommand: cat *\n", "src/a": "here"})
    assert cluster.cli("run", project / "jobs/job.yaml").stdout == "here"
    refused = cluster.cli("submit", project / "jobs/job.yaml", "--workdir", "src", code=2)
    assert f"there is no folder {project}/jobs/src" in refused.stderr


def test_export_fetches_the_output_of_every_node(cluster, project):
    script = """
    cd "$STOKER_OUTPUT_DIR"; mkdir -p parts
    echo "node $NODE_RANK" > "parts/$NODE_RANK"; echo : > "run-$NODE_RANK"; chmod +x run-*
    """
    status = cluster.wait(job := cluster.submit({"command": script, "replicas": 2}))
    assert len({replica["node"] for replica in status["attempts"][0]["replicas"]}) == 2
    [result] = cluster.json("export", job, project)
    assert sorted(result["files"]) == ["parts/0", "parts/1", "run-0", "run-1"]
    assert (project / "parts/1").read_text() == "node 1\n"
    assert os.access(project / "run-1", os.X_OK)


def test_export_fetches_what_a_failed_job_left(cluster, project):
    job = cluster.submit({"command": 'echo why > "$STOKER_OUTPUT_DIR/trace"; exit 1'})
    cluster.wait(job, "FAILED")
    assert cluster.json("export", job, project)[0]["files"] == ["trace"]


def test_ctrl_c_in_an_export_leaves_nothing_behind(cluster, project, monkeypatch):
    cluster.wait(job := cluster.submit({"command": 'echo 1 > "$STOKER_OUTPUT_DIR/result"'}))
    with Relay(int(cluster.info["endpoint"].split(":")[1])) as link:
        link.trap = b"DownloadFiles"
        monkeypatch.setitem(cluster.env, "STOKER_ENDPOINT", link.address)
        as_in_a_terminal = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
        with cluster.start("export", job, project / "out", **as_in_a_terminal) as export:
            eventually(lambda: link.trap is None, "the download to begin")
            assert list((project / "out").glob(".partial-*"))
            export.send_signal(signal.SIGINT)
            link.is_deaf = True  # It must not wait for a scheduler to return.
            link.hang_up()
            assert export.wait(PATIENCE) == -signal.SIGINT
    assert not (project / "out").exists()


def test_export_says_where_output_goes_when_there_is_none(cluster, project):
    cluster.wait(job := cluster.submit({"command": "echo lost > result"}))
    said = cluster.cli("export", job, project / "out", code=1).stderr
    assert f"job {job} has no output" in said and "$STOKER_OUTPUT_DIR" in said
    assert not (project / "out").exists()
