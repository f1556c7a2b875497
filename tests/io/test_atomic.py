import errno
import os
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from ebshrink import InputError
from ebshrink.io.atomic import all_or_none, atomic_path


def put(path, text="new"):
    with atomic_path(path) as draft:
        draft.write_text(text)


def test_a_new_file_gets_the_usual_permissions_and_an_old_one_keeps_its_own(tmp_path):
    usual, new, private = tmp_path / "usual", tmp_path / "new", tmp_path / "private"
    usual.touch()
    private.touch(0o600)
    put(new)
    put(private)
    assert new.stat().st_mode == usual.stat().st_mode
    assert (stat.S_IMODE(private.stat().st_mode), private.read_text()) == (0o600, "new")
    assert set(tmp_path.iterdir()) == {usual, new, private}


@pytest.mark.parametrize(
    ("failure", "seen"), [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "No space"), InputError)]
)
def test_one_failure_undoes_every_output(tmp_path, failure, seen):
    old = tmp_path / "old"
    old.write_text("old")
    with pytest.raises(seen), all_or_none():
        put(old)
        with atomic_path(tmp_path / "second") as draft:
            draft.write_text("half")
            raise failure
    assert list(tmp_path.iterdir()) == [old]
    assert old.read_text() == "old"
    put(old)
    assert old.read_text() == "new"


def test_a_link_is_written_through(tmp_path):
    (tmp_path / "link").symlink_to("real")
    put(tmp_path / "link")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "real").read_text() == "new"


def test_a_named_pipe_is_written_into(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    with ThreadPoolExecutor() as pool:
        received = pool.submit(pipe.read_text)
        put(pipe)
        assert received.result() == "new"
    assert pipe.is_fifo()


def test_an_open_descriptor_is_added_to(tmp_path):
    log = tmp_path / "log"
    log.write_text("old ")
    with log.open("a") as opened:
        put(f"/dev/fd/{opened.fileno()}")
    assert log.read_text() == "old new"


@pytest.mark.parametrize(
    ("name", "cause"), [("", "is a folder"), ("new/", "is a folder"), ("a/b", "no folder"), ("x" * 300, "too long")]
)
def test_a_bad_destination_is_named(tmp_path, name, cause):
    with pytest.raises(InputError, match=f"^Cannot write .*{cause}"):
        put(f"{tmp_path}/{name}")
    assert not list(tmp_path.iterdir())
