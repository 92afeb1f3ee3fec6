import os
import stat

import pytest

from symem import SymemError
from symem.api.outputs import check_output
from symem.storage.files import read_text, replacing, write_text


def test_a_failed_write_leaves_the_old_file_and_no_draft(tmp_path):
    path = tmp_path / "fit.json"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_a_write_keeps_the_link_and_the_mode(tmp_path):
    path, link = tmp_path / "private", tmp_path / "link"
    path.touch(0o600)
    link.symlink_to(path)
    write_text(link, "μ")
    assert link.is_symlink()
    assert path.read_bytes() == "μ".encode()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    write_text(pipe, "through")
    assert os.read(reader, 100) == b"through"
    os.close(reader)
    assert pipe.is_fifo()


@pytest.mark.parametrize("name", ["absent/out.json", ".", "x" * 300])
def test_an_output_that_cannot_be_written_is_found_early(tmp_path, name):
    with pytest.raises(SymemError, match="cannot write"):
        check_output(tmp_path / name)


def test_an_input_is_no_output_under_any_name(tmp_path):
    data, link = tmp_path / "data.csv", tmp_path / "link.csv"
    data.touch()
    link.symlink_to(data)
    with pytest.raises(SymemError, match="would overwrite the input"):
        check_output(link, [None, '{"mu": 1}' * 99, data])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_text_is_read_as_editors_and_shells_save_it(tmp_path, encoding):
    (tmp_path / "a").write_text("param μ", encoding)
    assert read_text(tmp_path / "a") == "param μ"


def test_other_bytes_are_refused_with_their_line(tmp_path):
    (tmp_path / "a").write_bytes(b"one\ncaf\xe9\n")
    with pytest.raises(SymemError, match="line 2 .* not UTF-8"):
        read_text(tmp_path / "a")
