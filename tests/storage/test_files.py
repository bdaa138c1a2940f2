"""Files are written whole, and a place that cannot take them is found before the work."""

import resource
import threading
from contextlib import ExitStack

import pytest

from sb3_visgen.storage.files import atomic_write, check_writable, discard_drafts, sole_writer


def test_two_writers_of_one_file_do_not_mix(tmp_path):
    path = tmp_path / "video.mp4"
    with atomic_write(path) as first:
        first.write_text("first")
        with atomic_write(path) as second:
            second.write_text("second")
        check_writable(path)
        assert path.read_text() == "second" and first.suffix == ".mp4"
    assert path.read_text() == "first" and list(tmp_path.iterdir()) == [path]


def test_only_the_drafts_of_that_file_are_discarded(tmp_path):
    kept = {"a [1].zip", ".a [1].draft.zip", ".a [1].b.0123abcd.draft.zip", ".a 1.0123abcd.draft.zip"}
    for name in {".a [1].0123abcd.draft.zip"} | kept:
        (tmp_path / name).touch()
    discard_drafts(tmp_path / "a [1].zip")
    assert {path.name for path in tmp_path.iterdir()} == kept


def test_a_second_writer_of_a_folder_is_refused_unless_it_waits(tmp_path):
    with ExitStack() as first:
        first.enter_context(sole_writer(tmp_path))
        with pytest.raises(FileExistsError, match="Another process is at work"), sole_writer(tmp_path):
            pass
        waiting = threading.Thread(target=write_as_sole_writer, args=[tmp_path])
        waiting.start()
        waiting.join(0.2)
        assert not (tmp_path / "second").exists()
    waiting.join()
    assert [file.name for file in tmp_path.iterdir()] == ["second"]


def write_as_sole_writer(folder):
    with sole_writer(folder, patience=30):
        (folder / "second").touch()


@pytest.mark.parametrize(
    ("name", "size", "cause"),
    [("folder", 1, "it is a folder"), ("file/model.zip", 1, ""), ("file", 2**70, "the disk is full")],
)
def test_a_place_that_cannot_be_written_is_named(name, size, cause, tmp_path):
    (tmp_path / "folder").mkdir()
    (tmp_path / "file").write_text("mine")
    with pytest.raises(OSError, match=f"Cannot write .*{name}: {cause}"):
        check_writable(tmp_path / name, size)
    assert (tmp_path / "file").read_text() == "mine" and len(list(tmp_path.iterdir())) == 2


def test_a_limit_that_the_free_space_does_not_show_is_found(tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError, match=r"Cannot write .*too large"):
            check_writable(tmp_path / "model.zip", 2000)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.iterdir())
