"""What only a real process shows: pipes, redirection, signals, a full disk and a terminal."""

import contextlib
import json
import os
import pty
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

pytestmark = pytest.mark.slow

PROGRAM = [sys.executable, "-m", "ebshrink"]
MANY_ROWS = "id,estimate,se\n" + "".join(f"g{row},{row % 97 / 7},1\n" for row in range(20_000))


@pytest.fixture(autouse=True)
def temporary_files_in_sight(folder, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(folder))


def shell(line):
    line = line.replace("ebshrink", shlex.join(PROGRAM))
    return subprocess.run(["sh", "-c", line], capture_output=True, text=True)


def start(line, **streams):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    return subprocess.Popen(
        [*PROGRAM, *line.split()],
        **pipes | streams,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits it as ignored
    )


def files():
    return {path.name for path in Path().iterdir()} - {"batting.csv", "many.csv"}


def test_an_example_pipes_into_fit_and_can_be_augmented():
    done = shell("ebshrink example batting_1970 | ebshrink fit - --augment")
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("player,hits,at_bats,rest_avg,rest_at_bats,shrunk_estimate\nRoberto Clemente,18,45,")
    assert not files()


@pytest.mark.parametrize("line", ["fit - -o batting.csv < batting.csv", "fit batting.csv >> batting.csv"])
def test_redirection_does_not_hide_the_input(line):
    before = Path("batting.csv").read_bytes()
    done = shell(f"ebshrink {line}")
    assert done.returncode == 2
    assert "that is the input" in done.stderr
    assert Path("batting.csv").read_bytes() == before


def test_devices_are_outputs():
    done = shell("ebshrink fit batting.csv -o /dev/null --summary /dev/stdout")
    assert json.loads(done.stdout)["groups"] == 18
    assert Path("/dev/null").is_char_device()


@pytest.mark.parametrize("name", ["out.csv", "out.xlsx", "out.parquet"])
def test_a_full_disk_leaves_the_old_file(name):
    Path(name).write_text("old")
    done = shell(f"ulimit -f 40; ebshrink example prostate_z -o {name}")
    assert (done.returncode, done.stderr) == (2, f"Error: Cannot write {name!r}: File too large.\n")
    assert (files(), Path(name).read_text()) == ({name}, "old")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")
def test_a_full_standard_output_takes_back_the_files():
    done = shell("ebshrink fit batting.csv --save model.json > /dev/full")
    assert (done.returncode, done.stderr) == (2, "Error: Cannot write to standard output: No space left on device.\n")
    assert not files()


def test_a_closed_pipe_is_quiet_and_the_files_are_whole():
    Path("many.csv").write_text(MANY_ROWS)
    done = shell("ebshrink fit many.csv --method js --quiet --summary summary.json | head -n 1")
    assert (done.stdout[:5], done.stderr, files()) == ("id,n,", "", {"summary.json"})
    assert json.loads(Path("summary.json").read_text())["groups"] == 20_000


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_while_writing_leaves_nothing(stop):
    Path("many.csv").write_text(MANY_ROWS)
    with start("fit many.csv --method js --save model.json") as process:
        process.stdout.read(1)  # the drafts now exist, and the rest of the table waits on the pipe
        assert files()
        process.send_signal(stop)
        _, err = process.communicate()
    assert (process.returncode, err.strip(), files()) == (128 + stop, b"", set())


def test_ctrl_c_while_reading_leaves_nothing():
    with start("fit - -o out.csv") as process:
        process.stdin.write(MANY_ROWS.encode())  # more than a pipe holds, so the reader has begun
        process.stdin.flush()
        process.send_signal(signal.SIGINT)
        _, err = process.communicate()
    assert (process.returncode, err.strip(), files()) == (130, b"", set())


def test_a_terminal_gets_a_readable_table_and_no_escape_code_from_the_data():
    labels = ["[red]a[/x]", "\x1b]0;b\x07", "=1+1", "d", "e"]
    pd.DataFrame({"id": labels, "estimate": [2, 4, 6, 8, 10], "se": 2}).to_parquet("in.parquet")
    screen, terminal = pty.openpty()
    shown = b""
    with start("fit in.parquet --method eb", stdout=terminal, stderr=terminal) as process:
        os.close(terminal)
        with contextlib.suppress(OSError):  # how Linux reports that the other side has closed
            while chunk := os.read(screen, 4096):
                shown += chunk
    os.close(screen)
    rows = {line.split()[0]: line.split() for line in shown.decode().splitlines() if line.strip()}
    assert process.returncode == 0
    assert "3.6" in rows["[red]a[/x]"]
    assert {"=1+1", r"\x1b]0;b\x07"} <= set(rows)
    assert b"\x1b]" not in shown
