"""Decoding the long hexadecimal strings of a file while it is read, so that its weights are never held as text."""

import re
import threading
from typing import NamedTuple

lazy import numpy as np

from nestjit.ir.errors import Source

RESOURCE_HEADER_BYTES = 4
"""A resource's string starts with its alignment."""
_MIN_DIGITS = 1024
_ALIGNMENT_BYTES = 64
_LOWERCASE_BIT = 0x20
_KEPT_DIGITS = 256
"""More than the excerpt in a `Location` shows."""
_LONG_STRING = re.compile(rb'"0x(?=[0-9a-fA-F]{%d})(?:(?<=dense<"0x)|(?<=: "0x)())' % _MIN_DIGITS)
_CONTEXT_BYTES = len('dense<"0x') + _MIN_DIGITS
_PLACEHOLDER = re.compile(rf'"0x[0-9a-fA-F]{{{_KEPT_DIGITS}}}\.\.\.#(\d{{1,9}})"')
"""What remains of a string in the text: its first digits, and its index in `Source.decoded_strings`."""


class HexSegment(NamedTuple):
    digits: memoryview
    destination: memoryview


class HexDecoder(threading.local):
    """Each thread keeps its scratch memory, since `malloc` would return it to the system after each segment."""

    def __init__(self) -> None:
        self._scratch = np.empty((4, 0), np.uint8)

    def decode(self, segment: HexSegment) -> None:
        """Raises `ValueError` if a digit is invalid. Unlike `binascii`, it releases the GIL."""
        characters = np.frombuffer(segment.digits, np.uint8)
        if self._scratch.shape[1] < len(characters):
            self._scratch = np.empty((4, 1 << len(characters).bit_length()), np.uint8)
        digits, letters, is_no_digit, is_no_letter = self._scratch[:, : len(characters)]
        np.subtract(characters, ord("0"), out=digits)  # The arithmetic wraps.
        np.bitwise_or(characters, _LOWERCASE_BIT, out=letters)
        letters -= ord("a")
        is_invalid = np.greater(digits, 9, out=is_no_digit.view(bool))
        is_invalid &= np.greater(letters, 5, out=is_no_letter.view(bool))
        if is_invalid.any():
            raise ValueError("invalid hexadecimal digit")
        letters += 10
        pairs = np.minimum(digits, letters, out=digits).view("<u2")
        pairs *= 0x1001  # Adds 16 times the first digit to the second, which is the upper byte.
        pairs >>= 8
        np.frombuffer(segment.destination, np.uint8)[:] = pairs


class HexStringScanner:
    """Raises `ValueError` if a long string is malformed. The caller then keeps the text, for the parser to report."""

    def __init__(self, file_bytes: int) -> None:
        self.strings: list[memoryview] = []
        """The contents of each string, without the header of a resource, once its segments have been decoded."""
        self._text_parts: list[bytes | bytearray] = []
        self._pending: bytes | bytearray = b""
        # Pages that are never written take no memory.
        self._storage = memoryview(np.empty(file_bytes // 2 + file_bytes // _MIN_DIGITS * _ALIGNMENT_BYTES, np.uint8))
        self._end = -np.frombuffer(self._storage, np.uint8).ctypes.data % _ALIGNMENT_BYTES
        self._string_start: int | None = None

    def scan_chunk(self, chunk: bytes | bytearray) -> list[HexSegment]:
        """Return the parts of strings in the next chunk, which any thread may then decode."""
        data, position, segments = chunk, 0, []
        if self._pending and self._string_start is not None and chunk:  # Completing the pair avoids a copy of `chunk`.
            segments.append(self._create_segment(memoryview(self._pending + chunk[:1])))
            position = 1
        elif self._pending:
            data = self._pending + chunk
        while True:
            if self._string_start is None:
                if (match := _LONG_STRING.search(data, position)) is None:
                    end = max(position, len(data) - _CONTEXT_BYTES)
                    self._text_parts.append(data[position:end])
                    break
                self._text_parts += data[position : match.end() + _KEPT_DIGITS], b"...#%d" % len(self.strings)
                self._string_start = self._end
                position = match.end() + (0 if match[1] is None else 2 * RESOURCE_HEADER_BYTES)
            quote = data.find(b'"', position)
            end = quote if quote >= 0 else len(data) - (len(data) - position) % 2
            segments.append(self._create_segment(memoryview(data)[position:end]))
            if quote < 0:
                break
            self.strings.append(self._storage[self._string_start : self._end].toreadonly())
            self._text_parts.append(b'"')
            self._end += (self._string_start - self._end) % _ALIGNMENT_BYTES
            self._string_start, position = None, quote + 1
        self._pending = data[end:]
        return segments

    def _create_segment(self, digits: memoryview) -> HexSegment:
        start, self._end = self._end, self._end + len(digits) // 2
        return HexSegment(digits, self._storage[start : self._end])

    def get_text(self) -> bytes:
        if self._string_start is not None:
            raise ValueError("unterminated hexadecimal string")
        return b"".join([*self._text_parts, self._pending])


def read_placeholder(source: Source, start: int) -> tuple[bytes | memoryview, int] | None:
    """Return the contents and the end offset of the decoded string whose placeholder is at `start`, or None."""
    match = _PLACEHOLDER.match(source.text, start)
    is_valid = match is not None and int(match[1]) < len(source.decoded_strings)
    return (source.decoded_strings[int(match[1])], match.end()) if match and is_valid else None


def expand_placeholders(source: Source, start: int, end: int) -> str:
    """Return `source.text[start:end]` with its hexadecimal strings restored."""

    def expand_placeholder(match: re.Match[str]) -> str:
        if (decoded := read_placeholder(source, start + match.start())) is None:
            return match[0]
        header_bytes = 0 if source.text[start + match.start() - 1] == "<" else RESOURCE_HEADER_BYTES
        return f'{match[0][: 3 + 2 * header_bytes]}{decoded[0].hex().upper()}"'

    return _PLACEHOLDER.sub(expand_placeholder, source.text[start:end])
