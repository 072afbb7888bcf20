"""`stoker top`, on a terminal and off one."""

import fcntl
import os
import pty
import re
import select
import signal
import struct
import termios
import unicodedata
from contextlib import suppress

import pytest
from fake_gpus import FakeGpus
from harness import ByHand, eventually, freeze

GPUS = 40
NAME = '模型 "a" $(b) ../c'
LEAVES = "\x1b[?7h\x1b[?25h\x1b[?1049l"


@pytest.fixture(scope="module")
def busy(tmp_path_factory):
    """One job runs and one waits. The last GPU has failed."""
    cluster = ByHand(tmp_path_factory.mktemp("top"))
    gpus = FakeGpus(cluster.root / "gpus", ",".join(["h100"] * GPUS))
    gpus.befall(GPUS - 1, "uncorrected 1")
    cluster.env |= gpus.env | {"TERM": "xterm", "NO_COLOR": ""}
    cluster.leader = cluster.scheduler(redis=cluster.redis().address)
    cluster.dial(cluster.leader)
    cluster.worker().until_says("connected to")
    report = """echo '{"step": 7, "total_steps": 9, "loss": 2.5}' >> $STOKER_METRICS_FILE"""
    running = {"name": NAME, "command": f"{report}; sleep 600", "resources": {"gpus": 2}}
    cluster.until_step(cluster.submit(running), 7)
    cluster.submit({"command": "true", "resources": {"gpus": GPUS}})
    yield cluster
    cluster.close()


class Terminal:
    """Runs top on a pty, and keeps the last frame that it drew."""

    def __init__(self, cluster, columns=100, rows=30):
        self.master, self.slave = pty.openpty()
        self.mode = termios.tcgetattr(self.slave)
        self.resize(columns, rows)
        self.written = b""
        self.process = cluster.start(
            "top",
            **dict.fromkeys(("stdin", "stdout", "stderr"), self.slave),
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.master)
        os.close(self.slave)

    def resize(self, columns, rows):
        self.columns, self.rows = columns, rows
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, keys):
        os.write(self.master, keys.encode())

    def output(self):
        with suppress(OSError):
            while select.select([self.master], [], [], 0.02)[0]:
                self.written += os.read(self.master, 1 << 16)
        return self.written.decode(errors="replace")

    def until_shows(self, words):
        def frame():
            lines = re.split(r"\x1b\[\d+H\x1b\[K", self.output().rpartition("\x1b[1H\x1b[K")[2])
            lines = [re.sub(r"\x1b\[\d*m", "", line) for line in lines]
            fits = len(lines) == self.rows and max(map(width, lines)) <= self.columns
            return fits and words in "\n".join(lines) and lines

        return eventually(frame, f"{words!r} on the screen")

    def is_as_it_was(self):
        return self.output().endswith(LEAVES) and termios.tcgetattr(self.slave) == self.mode


def width(line):
    return sum(2 if unicodedata.east_asian_width(c) == "W" else 1 for c in line)


def test_off_a_terminal_it_prints_everything_once_for_any_user(busy):
    user = busy.using(token=busy.token("bob"))
    text = user.cli("top").stdout
    rows = [re.split(r"  +", line) for line in text.splitlines()]
    assert rows[0] == ["1 node · 40 GPUs, 37 free, 1 withdrawn · 1 job running, 1 waiting"]
    assert ["default", "1", "1", "0", "2", "40"] in rows
    readings = ["███████░", "87%", "0.5/80G", "312W", "61°C"]
    assert ["worker:1", "1 admin", *readings, "NVIDIA H100 80GB HBM3"] in rows
    assert ["worker:39", "withdrawn", *readings, "1 uncorrectable ECC error"] in rows
    assert rows[-2][:7] == ["1", NAME, "admin", "running", "2", "7/9", "2.5"]
    assert "waiting for a GPU that is withdrawn" in rows[-1][-1]
    assert "\x1b" not in text

    [snapshot] = user.json("top")
    assert snapshot["queues"] == user.json("queue", "list")
    assert [job["id"] for job in snapshot["jobs"]] == [1, 2]
    assert snapshot["nodes"][0]["gpu_readings"][0]["power_watts"] == 312.5


def test_it_fits_any_size_shows_trouble_first_and_scrolls(busy):
    with Terminal(busy) as terminal:
        lines = terminal.until_shows(NAME)
        assert lines[lines.index(next(x for x in lines if "POWER" in x)) + 1].startswith(
            "worker:39"
        )
        assert "\x1b[31mworker:39" in terminal.output()
        terminal.resize(40, 10)
        assert "withdrawn" in "".join(terminal.until_shows("模型"))
        terminal.resize(3, 2)
        terminal.until_shows("q …")

        terminal.resize(80, 12)
        terminal.type("j")
        terminal.until_shows("  waiting")
        terminal.type("g")
        assert "worker:38" not in "".join(terminal.until_shows("and 32 more"))
        terminal.type("\x1b[B")
        terminal.until_shows("and 31 more")
        terminal.type("\x1b[6~" * 9)
        assert terminal.until_shows("worker:38")[-2].startswith("worker:38")


@pytest.mark.parametrize("key", ["q", "\x03"])
def test_it_leaves_the_terminal_as_it_was(busy, key):
    plain = busy.using()
    plain.env["NO_COLOR"] = "1"
    with Terminal(plain) as terminal:
        terminal.until_shows("withdrawn")
        assert not terminal.is_as_it_was()
        assert not re.search(r"\x1b\[\d*m", terminal.output())
        terminal.type("\x1a")
        eventually(terminal.is_as_it_was, "Ctrl-Z to give the terminal back")
        os.waitid(os.P_PID, terminal.process.pid, os.WSTOPPED)
        terminal.process.send_signal(signal.SIGCONT)
        eventually(lambda: not terminal.is_as_it_was(), "top to go on")
        terminal.type(key)
        assert terminal.process.wait(30) == 0
        assert terminal.is_as_it_was()


def test_a_wrong_token_ends_it_with_the_error_in_sight(busy):
    with Terminal(busy.using(token="not-a-token-of-this-cluster")) as terminal:
        assert terminal.process.wait(30) == 1
        assert LEAVES + "error: " in terminal.output()


def test_it_rides_out_the_schedulers_absence_and_quits_while_that_hangs(busy):
    with Terminal(busy) as terminal:
        terminal.until_shows(NAME)
        busy.leader.kill()
        assert NAME in "".join(terminal.until_shows("as of "))
        assert busy.cli("top", code=3).stdout == ""
        busy.leader.start()
        terminal.until_shows("1 job running")
        freeze(busy.leader.process.pid)
        terminal.until_shows("as of ")
        terminal.type("q")
        assert terminal.process.wait(10) == 0
        busy.leader.signal(signal.SIGCONT)
