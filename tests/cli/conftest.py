from types import SimpleNamespace

import pytest

from symem.cli import run


@pytest.fixture
def symem(tmp_path, monkeypatch, capsys):
    """Runs a command line in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def command(*arguments):
        status = run(arguments)
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    return command
