import pytest

from depjax.cli import main


@pytest.fixture
def write(tmp_path):
    """Save text or bytes exactly as given, and return the path."""

    def save(content, name="data.txt"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def inspected(capsys):
    """What `depjax inspect` says of a file."""

    def inspect(path, *flags):
        assert main(["inspect", str(path), *flags]) == 0
        return capsys.readouterr().out

    return inspect
