"""Replacing files."""

import os
import resource
import signal
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from harvest.core.files import drafting, write_together, write_whole


def test_a_replaced_file_keeps_its_owner_and_mode(tmp_path):
    file = tmp_path / "policy.json"
    file.write_text("old")
    owner = (1234, 5678) if os.getuid() == 0 else (os.getuid(), os.getgid())
    os.chown(file, *owner)
    file.chmod(0o440)
    write_whole(file, "new")
    found = file.stat()
    assert file.read_text() == "new"
    assert (found.st_uid, found.st_gid, stat.S_IMODE(found.st_mode)) == (*owner, 0o440)


def test_the_draft_of_a_private_file_is_private_too(tmp_path):
    file = tmp_path / "private"
    file.touch(0o600)
    with drafting(file) as draft:
        assert stat.S_IMODE(draft.stat().st_mode) == 0o600


def test_a_symlink_is_followed(tmp_path):
    link = tmp_path / "enabled"
    link.symlink_to("available")
    for text in ("first", "second"):
        write_whole(link, text)
        assert link.is_symlink()
        assert (tmp_path / "available").read_text() == text


def test_a_pipe_is_written_to_and_stays_a_pipe(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    with ThreadPoolExecutor(1) as pool:
        heard = pool.submit(pipe.read_text)
        write_whole(pipe, "text")
    assert heard.result() == "text"
    assert pipe.is_fifo()


def test_no_file_changes_if_one_does_not_fit(tmp_path):
    small, large = tmp_path / "small", tmp_path / "large"
    write_together({small: "old", large: b"old"})
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError, match="/large'"):
            write_together({small: "new", large: "new" * 1000})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {
        "small": "old",
        "large": "old",
    }
