import math
import os

import pytest

from nestjit.backend.kernel import KernelKind
from nestjit.ir.attributes import FloatAttr
from nestjit.ir.errors import ExecutionError, Location, OpId
from nestjit.ir.types import F32
from nestjit.support import record_cache
from nestjit.support.cache_directory import list_cache_entries
from nestjit.support.digests import CHUNK_BYTES, digest_buffers
from nestjit.support.record_cache import compute_record_key, read_cache_entry, write_cache_entry
from nestjit.support.records import EncodingError, decode_record

KEY = compute_record_key("key")


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("NESTJIT_CACHE_DIR", str(tmp_path))


def test_a_record_round_trips():
    record = (
        {(1, 2): True, "\udc80": None},
        frozenset({"a", "b"}),
        (FloatAttr(-0.0, F32), FloatAttr(-math.nan, F32)),
        Location("file", 1, 2, op_id=OpId("op", 3)),
        (KernelKind.LAUNCHER, ExecutionError, b"", b"short", bytes(range(256)) * 9),
    )
    checksum = write_cache_entry(KEY, record)
    assert read_cache_entry(KEY) == (record, checksum)


def test_shared_buffers_are_not_stored():
    weights = bytes(100_000)
    write_cache_entry(KEY, (weights,), [weights])
    assert read_cache_entry(KEY, [b"same"]).record == (b"same",)
    assert list_cache_entries()[0].stat().st_size < 1000


@pytest.mark.parametrize("tag", ["builtins:print", "pathlib:Path", "nestjit.api.module:Module", "nestjit.__main__:x"])
def test_decoding_calls_only_the_constructors_of_records(tag):
    with pytest.raises(EncodingError):
        decode_record([tag, "argument"], [])


def test_a_value_that_is_not_plain_data_is_not_stored():
    assert write_cache_entry(KEY, (print,)) is None and read_cache_entry(KEY) is None


def test_an_entry_under_another_name_is_a_miss():
    write_cache_entry(KEY, 1)
    [path], other_key = list_cache_entries(), compute_record_key("other")
    path.rename(path.with_name(f"nestjit_{other_key[:32]}"))
    assert read_cache_entry(other_key) is None


def test_an_unwritable_directory_is_a_miss(tmp_path):
    (tmp_path / "functions").touch()
    assert write_cache_entry(KEY, 1) is None and read_cache_entry(KEY) is None


def test_the_cache_stays_within_its_limit_and_keeps_recently_used_entries(monkeypatch):
    monkeypatch.setattr(record_cache, "MAX_CACHE_BYTES", 20_000)
    write_cache_entry(KEY, 1)
    for index in range(20):
        for path in list_cache_entries():
            os.utime(path, (index, index))
        assert read_cache_entry(KEY)
        assert write_cache_entry(compute_record_key(index), bytes(3000))
        assert sum(path.stat().st_size for path in list_cache_entries()) <= 20_000
    assert write_cache_entry(compute_record_key("large"), bytes(15_000)) is None


def test_a_digest_depends_on_every_chunk_and_on_the_boundaries_of_buffers():
    data = bytes(9 * CHUNK_BYTES)
    variants = [[data], [data[:-1] + b"\1"], [b"\1" + data[1:]], [data[:CHUNK_BYTES], data[CHUNK_BYTES:]]]
    assert len(set(map(digest_buffers, variants))) == len(variants)
