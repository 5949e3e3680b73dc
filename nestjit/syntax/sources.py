"""Reads and decodes source files."""

import codecs
import io
import os
from collections.abc import Callable
from dataclasses import replace

from nestjit.ir.errors import NestjitError, ParseError, Source, UnsupportedError
from nestjit.support.digests import combine_hashes, hash_chunk, map_file_chunks
from nestjit.syntax.hex_strings import HexDecoder, HexSegment, HexStringScanner
from nestjit.syntax.safetensors import get_weights_path, map_tensors

MIN_STREAMED_BYTES = 1 << 20

type DigestCallback = Callable[[str], object]


def read_source(path: str | os.PathLike[str], on_digest: DigestCallback | None = None) -> Source:
    """Read a file, and map its safetensors file if it has resources but no data for them.

    If the file is large and its strings are well-formed, `on_digest` receives the `digest_file` of the bytes read.
    """
    name = os.fspath(path)
    try:
        with open(name, "rb") as stream:
            is_large = (byte_count := os.fstat(stream.fileno()).st_size) >= MIN_STREAMED_BYTES
            data, strings = _read_chunks(stream, byte_count, on_digest) if is_large else (stream.read(), ())
    except (OSError, ValueError) as error:
        cause = "it is a directory, not a file" if os.path.isdir(name) else getattr(error, "strerror", None) or error
        raise NestjitError(f"cannot read {name}: {cause}") from None
    source = replace(decode_source(name, data), decoded_strings=strings)
    lacks_resources = "dense_resource" in source.text and "dialect_resources" not in source.text
    if lacks_resources and os.path.exists(weights_path := get_weights_path(name)):
        return replace(source, tensors=map_tensors(weights_path))
    return source


def _read_chunks(
    stream: io.BufferedIOBase, byte_count: int, on_digest: DigestCallback | None
) -> tuple[bytes, tuple[memoryview, ...]]:
    scanner, decoder = HexStringScanner(byte_count), HexDecoder()

    def process_chunk(scanned: tuple[bytearray, list[HexSegment]]) -> bytes:
        chunk, segments = scanned
        for segment in segments:
            decoder.decode(segment)
        return hash_chunk(chunk) if on_digest else b""

    try:
        hashes = map_file_chunks(stream, byte_count, lambda chunk: (chunk, scanner.scan_chunk(chunk)), process_chunk)
        text = scanner.get_text()
    except ValueError:
        stream.seek(0)
        return stream.read(), ()
    if on_digest:
        on_digest(combine_hashes(hashes))
    return text, tuple(scanner.strings)


def decode_source(name: str, data: bytes) -> Source:
    """Decode `data` as UTF-8 with universal newlines. As in MLIR, comments and strings may hold invalid bytes."""
    if data.startswith(b"ML\xefR"):
        raise UnsupportedError(f"{name} is MLIR bytecode; convert it to text with `mlir-opt {name} -o text.mlir`")
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in data[:2]:
        raise ParseError(f"{name} is UTF-16 or binary, not UTF-8 text; save it as UTF-8")
    text = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", "surrogateescape").read()
    if not text or text.isspace():
        raise ParseError(f"{name} is empty")
    return Source(name, text)
