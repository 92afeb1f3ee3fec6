"""Cutting a long text file into pieces of whole rows, each of which can be read on its own."""

from __future__ import annotations

import io
import os
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from symem.data.delimited import BLOCK_BYTES, DelimitedFile, decode, encoding_of, open_delimited
from symem.data.files import COMPRESSED, empty_file, reading, source_name
from symem.data.header import Hints
from symem.data.numerals import Notation
from symem.data.table import Table
from symem.data.totals import without_totals
from symem.data.units import without_units

Hold = Callable[[Any], Callable[[], Any]]  # puts a value away, and gives the means to get it back

SNIFFED_BYTES = 4096
HEAD_BYTES = 1 << 20  # in which the header and the first rows are looked for
LONGEST_ROW = 4 * BLOCK_BYTES  # beyond it, a quote was never closed


@dataclass(frozen=True)
class TextPiece:
    shape: DelimitedFile  # with no body
    named: bool
    notation: Notation
    content: Callable[[], bytes]
    is_first: bool
    is_last: bool

    def __call__(self) -> Table:
        table = self._file().table(self.named, self.notation)
        notes = table.notes if self.is_first else ()
        table = replace(table, place=self.place, notes=notes, is_piece=True).without_empty_rows()
        table = without_units(table) if self.is_first else table
        return without_totals(table) if self.is_last else table

    def place(self, row: int) -> str:
        """Reads the piece again, so that what is bound from it need not hold its text."""
        return self._file().place(row)

    def _file(self) -> DelimitedFile:
        content = self.content()
        return replace(
            self.shape, body=content if content.isascii() else decode(self.shape.source, content).encode()
        )


def is_seekable(path: Path) -> bool:
    """Whether the bytes of the file are its lines, so that any stretch can be read at any time."""
    if not os.path.isfile(path) or path.suffix.lower() in COMPRESSED:
        return False
    with reading(str(path)), path.open("rb") as file:
        return not _wide_encoding(file.read(SNIFFED_BYTES))


def text_pieces(path: Path, hints: Hints, size: int, hold: Hold | None) -> Iterator[TextPiece]:
    """Pieces of about `size` bytes. A file that is not seekable needs `hold`."""
    source, seekable = source_name(path), is_seekable(path)
    with reading(source), _opened(path) as stream:
        buffer = stream.read(HEAD_BYTES)
        if not buffer:
            raise empty_file(source)
        head = buffer if len(buffer) < HEAD_BYTES else buffer[: _last_line_end(buffer) or None]
        file, named, notation = open_delimited(source, head, hints)
        offset = sum(map(len, head.splitlines(keepends=True)[: file.lines_above]))
        lines = file.lines_above
        for number, (body, is_last) in enumerate(_stretches(stream, buffer[offset:], file.separator, size)):
            content = (
                hold(body) if hold and not seekable else partial(_stretch, path.resolve(), offset, len(body))
            )
            shape = replace(file, body=b"", lines_above=lines)
            yield TextPiece(shape, named, notation, content, number == 0, is_last)
            offset += len(body)
            lines += body.count(b"\n") + (body.count(b"\r") - body.count(b"\r\n") if b"\r" in body else 0)


def _opened(path: Path) -> Any:
    """The bytes unpacked, and in an encoding in which a line ends as in ASCII."""
    import pyarrow as pa

    raw = sys.stdin.buffer if str(path) == "-" else path.open("rb")
    suffix = path.suffix.lower()
    codec = pa.Codec.detect(f"file{suffix}").name if suffix in COMPRESSED else None
    stream = io.BufferedReader(pa.input_stream(raw, codec))
    encoding = _wide_encoding(stream.peek()[:SNIFFED_BYTES])
    return pa.transcoding_input_stream(pa.input_stream(stream), encoding, "utf-8") if encoding else stream


def _wide_encoding(start: bytes) -> str | None:
    return encoding_of(start) if b"\0" in start else None


def _stretches(stream: Any, buffer: bytes, separator: str, size: int) -> Iterator[tuple[bytes, bool]]:
    """Whole rows, and whether they are the last. No stretch is much shorter than `size`, but an only one."""
    wanted = size
    while True:
        buffer += stream.read(max(wanted + size // 2 - len(buffer), 0))
        if len(buffer) < wanted + size // 2:
            yield buffer, True
            return
        end = _last_row_end(buffer[:wanted], separator)
        if end or wanted > LONGEST_ROW:
            yield buffer[: end or wanted], False
            buffer, wanted = buffer[end or wanted :], size
        else:
            wanted *= 2


def _last_line_end(content: bytes) -> int:
    return max(content.rfind(b"\n"), content.rfind(b"\r", 0, -1)) + 1


def _last_row_end(content: bytes, separator: str) -> int:
    """A line that ends inside quotes does not end a row."""
    if b'"' not in content:
        return _last_line_end(content)
    between = re.escape(separator)
    cell = rf' *+(?:"(?:[^"]++|"")*+"|(?!"))[^{between}\r\n]*+'
    rows = re.match(rf"(?:{cell}(?:{between}{cell})*+(?:\r?\n|\r(?=[^\n])))*+".encode(), content)
    return rows.end() if rows else 0


def _stretch(path: Path, offset: int, size: int) -> bytes:
    with reading(str(path)), path.open("rb") as file:
        file.seek(offset)
        return file.read(size)
