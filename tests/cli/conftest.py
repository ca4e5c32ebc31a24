import pytest

from gpt2asm._cli import main


@pytest.fixture
def score(capsys, checkpoint, backend, monkeypatch, tmp_path):
    """Run the command in an empty folder, and return its status, its output and its messages."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GPT2A_BACKEND", backend)
    return lambda *given: (
        main(["score", "-m", str(checkpoint), "--threads=1", *given]),
        *capsys.readouterr(),
    )


@pytest.fixture
def invoke(checkpoint, tmp_path, monkeypatch, capsys):
    """Run a command line in an empty folder, check its status, and return its output and its notes."""
    monkeypatch.chdir(tmp_path)

    def command(line, status=0):
        found = main([*line.split(), "-m", str(checkpoint)])
        printed = capsys.readouterr()
        assert found == status, printed.err
        return printed

    return command
