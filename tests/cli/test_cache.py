import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.api.test_compare import SQUARE


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("NESTJIT_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def list_files(cache_directory):
    return {path for path in cache_directory.rglob("*") if path.is_file()}


def test_clear_deletes_only_cache_entries(cli, cache_directory):
    (cache_directory / "kernels").mkdir(parents=True)
    foreign_files = {
        cache_directory / "grammar-of-mine.lark",
        cache_directory / "notes",
        cache_directory / "kernels" / "nestjit_matmul.mlir",
    }
    for path in foreign_files:
        path.write_text("keep")
    subprocess.run([sys.executable, "-m", "nestjit", "run", "-", "--shape", "4"], input=SQUARE.encode(), check=True)
    (cache_directory / "kernels" / f".nestjit-{'0' * 16}.partial").touch()
    cache_entries = list_files(cache_directory) - foreign_files
    assert len(cache_entries) > 2
    assert f"{cache_directory}: {len(cache_entries)} entries, " in cli("cache").out
    assert list_files(cache_directory) == cache_entries | foreign_files
    assert f"deleted {len(cache_entries)} entries" in cli("cache --clear").out
    assert list_files(cache_directory) == foreign_files


def test_missing_directory_is_an_empty_cache(cli, cache_directory):
    assert cli("cache --clear").out == f"{cache_directory}: deleted 0 entries, 0 bytes\n"
    assert not cache_directory.exists()


def test_an_entry_that_cannot_be_deleted_is_an_error(cli, cache_directory, monkeypatch):
    def raise_permission_error(path):
        raise PermissionError(13, os.strerror(13), str(path))

    (cache_directory / "kernels").mkdir(parents=True)
    (entry := cache_directory / "kernels" / f"nestjit_{'0' * 32}").touch()
    monkeypatch.setattr(Path, "unlink", raise_permission_error)
    result = cli("cache --clear")
    assert result.status == 1
    assert f"cannot delete {entry}" in result.err
