"""Cutting a long text file into pieces of whole rows, each of which can be read on its own."""

from __future__ import annotations

import io
import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from symem.data import arrow
from symem.data.delimited import NEWLINE, Body, count_letters, notations_of, quotes_enclose_cells
from symem.data.dialect import HEAD_LETTERS, decode, read_head, records
from symem.data.files import is_compressed, open_bytes, source_name
from symem.data.header import Hints, without_totals
from symem.data.table import Table

Hold = Callable[[Any], Callable[[], Any]]  # puts a value away, and gives the means to get it back

HEAD_BYTES = 16 * HEAD_LETTERS
LONGEST_ROW = 16 << 20  # beyond it, a quote was never closed


@dataclass(frozen=True)
class TextPiece:
    body: Body
    earlier: tuple[TextPiece, ...] = ()  # the last piece has them, to check a row of totals

    def __call__(self) -> Table:
        table = replace(self.body.table(), is_piece=True)
        if self.body.ends_file:
            table = without_totals(table, (piece() for piece in self.earlier))
        return table.without_empty_rows()


def is_seekable(path: Path) -> bool:
    """Whether the bytes of the file are its lines, so that any stretch can be read at any time."""
    if not os.path.isfile(path) or is_compressed(path):
        return False
    with open_bytes(path) as file:
        return not _wide_encoding(file.read(4))


def text_pieces(path: Path, hints: Hints, size: int, hold: Hold | None) -> Iterator[TextPiece]:
    """Pieces of about `size` bytes. A file that is not seekable needs `hold`."""
    source, seekable = source_name(path), is_seekable(path)
    with open_bytes(path) as raw:
        stream = _narrowed(raw)
        buffer = stream.read(HEAD_BYTES)
        start = buffer if len(buffer) < HEAD_BYTES else buffer[: _last_line_end(buffer) or None]
        head = read_head(source, decode(start, source), hints)
        lines = len(head.above)
        offset = sum(map(len, start.splitlines(keepends=True)[:lines]))
        notations, lean = notations_of(head, hints), replace(head, above=[], lines=[], rows=head.rows[:1])
        pieces: list[TextPiece] = []
        for rows, is_last in _stretches(stream, buffer[offset:], head.separator, size):
            if hold and not seekable:
                content = partial(_held, hold(rows))
            else:
                content = partial(_stretch, path.resolve(), offset, len(rows))
            body = Body(lean, content, notations, lines, ends_file=is_last)
            pieces.append(TextPiece(body, tuple(pieces) if is_last else ()))
            yield pieces[-1]
            offset += len(rows)
            lines += _line_ends(rows)


def with_common_marks(pieces: list[Any]) -> list[Any]:
    """Pieces of one table go by the decimal marks that the first rows of its files show."""
    texts = [piece for piece in pieces if isinstance(piece, TextPiece)]
    if len(texts) < 2:
        return pieces
    seen: dict[int, frozenset[str]] = defaultdict(frozenset)
    for piece in texts:
        for column, notation in enumerate(piece.body.notations):
            seen[column] |= notation.seen

    def shared(piece: TextPiece) -> TextPiece:
        own = enumerate(piece.body.notations)
        notations = [replace(each, seen=seen[at], is_piece=True) for at, each in own]
        return replace(piece, body=replace(piece.body, notations=notations))

    return [shared(piece) if isinstance(piece, TextPiece) else piece for piece in pieces]


def _narrowed(raw: Any) -> Any:
    """The bytes in an encoding in which a line ends as in ASCII, so that they can be cut there."""
    import pyarrow as pa

    stream = io.BufferedReader(pa.input_stream(raw))
    encoding = _wide_encoding(stream.peek()[:4])
    return pa.transcoding_input_stream(pa.input_stream(stream), encoding, "utf-8") if encoding else stream


def _wide_encoding(start: bytes) -> str | None:
    encoding = json.detect_encoding(start)
    return None if encoding.startswith("utf-8") else encoding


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


def _line_ends(content: bytes) -> int:
    (newlines,) = count_letters(np.frombuffer(content, np.uint8), [NEWLINE])  # faster than bytes.count
    return newlines + (content.count(b"\r") - content.count(b"\r\n") if b"\r" in content else 0)


def _last_line_end(content: bytes) -> int:
    return max(content.rfind(b"\n"), content.rfind(b"\r", 0, -1)) + 1


def _last_row_end(content: bytes, separator: str) -> int:
    """A line that ends inside quotes does not end a row."""
    end = _last_line_end(content)
    if b'"' not in content or quotes_enclose_cells(np.frombuffer(content, np.uint8, end), separator):
        return end
    ends = [0, *(line for line, _ in records(content.decode("latin-1"), separator))]
    return sum(map(len, content.splitlines(keepends=True)[: ends[-2]]))  # the last row may go on


def _held(rows: Callable[[], bytes]) -> Any:
    return arrow.buffer_of(rows())


def _stretch(path: Path, offset: int, size: int) -> Any:
    import pyarrow as pa

    with open_bytes(path), pa.OSFile(str(path)) as file:
        file.seek(offset)
        return file.read_buffer(size)
