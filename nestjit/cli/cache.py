"""`nestjit cache`: showing and clearing the disk cache."""

import argparse
import contextlib

lazy from rich import filesize

from nestjit.ir.errors import NestjitError
from nestjit.support.cache_directory import get_cache_directory, list_cache_entries
from nestjit.support.text import escape_control_characters

SUMMARY = "show or clear the disk cache"
DESCRIPTION = """\
Prints the directory and the size of the cache of compiled functions, kernels, weights and parser tables.
NESTJIT_CACHE_DIR sets the directory. Files that nestjit did not write are neither counted nor deleted."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--clear", action="store_true", help="delete the entries")


def run_command(options: argparse.Namespace) -> int:
    entry_sizes = []
    try:
        for entry in list_cache_entries():
            with contextlib.suppress(FileNotFoundError):  # A concurrent process removed the entry.
                size_bytes = entry.lstat().st_size
                if options.clear:
                    entry.unlink()
                entry_sizes.append(size_bytes)
    except OSError as error:
        verb = "delete" if options.clear else "read"
        raise NestjitError(f"cannot {verb} {error.filename}: {error.strerror}") from None
    summary = (
        f"{len(entry_sizes)} {'entry' if len(entry_sizes) == 1 else 'entries'}, {filesize.decimal(sum(entry_sizes))}"
    )
    print(escape_control_characters(f"{get_cache_directory()}: {'deleted ' * options.clear}{summary}"))
    return 0
