from dataclasses import dataclass

import pytest

from nestjit.cli import main


@dataclass
class CommandResult:
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """A function that runs a command line in an empty directory. Each keyword argument is written to NAME.mlir."""
    monkeypatch.chdir(tmp_path)

    def run_command(command_line, **files):
        for name, text in files.items():
            (tmp_path / f"{name}.mlir").write_text(text)
        try:
            status = main(command_line.split())
        except SystemExit as system_exit:
            status = system_exit.code
        return CommandResult(status, *capsys.readouterr())

    return run_command
