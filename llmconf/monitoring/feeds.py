"""Reading on in a JSON Lines file that grows, from where the last reading stopped."""

import json
import os
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from io import BytesIO
from itertools import accumulate
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

from pydantic_core import from_json

from llmconf.data import limits
from llmconf.data.cells import read_json
from llmconf.data.delimited import Layout
from llmconf.data.json_files import rows_within
from llmconf.data.renaming import Renaming
from llmconf.data.tables import Row
from llmconf.errors import InputError
from llmconf.storage.files import STDIN, reading_bytes
from llmconf.storage.logs import settled_size

_ROUTERS_OPENING = b'{"format_version": '
_ROUTERS_LINE = re.compile(rb'\{"format_version": \d+, "time": ')
_BLOCK_BYTES = 2**20
_PART_BYTES = 2**18  # in larger parts, the garbage collector keeps looking at rows that are still in use
_TAIL_BYTES = 4096


@dataclass
class Bookmark:
    """How far a file has been read. The checksums, of all that and of its end, tell whether it was rewritten since.

    `torn` counts the lines that a router began and could not finish.
    """

    offset: int = 0
    lines: int = 0
    checksum: int = 0
    tail_checksum: int = 0
    torn: int = 0


class FeedPart(NamedTuple):
    """Some rows, the numbers of their lines from 1, and the bytes at which they start."""

    rows: list[Row]
    numbers: Sequence[int]
    offsets: Sequence[int]


class Feed:
    """A JSON Lines file. A missing one is empty, since a router makes its log with the first decision."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.path = Path(name).expanduser().absolute()
        self._renaming = Renaming({})
        self._last_checked: os.stat_result | None = None

    @classmethod
    def of(cls, data: object, may_be_missing: bool = False) -> Self | None:
        """Return the feed of a plain JSON Lines file, and None for any other data."""
        if not isinstance(data, str | Path) or data == STDIN:
            return None
        feed = cls(str(data))
        if not feed.path.is_file():
            return feed if may_be_missing and not feed.path.exists() else None
        with reading_bytes(feed.path, feed.name) as file, feed.path.open("rb") as raw:
            first = file.readline(limits.CHARACTERS)
            if raw.read(len(first)) != first:  # it is compressed
                return None
        if not first or (first.startswith(b'{"f') and _is_routers(first)):
            return feed
        try:
            row = json.loads(first.decode())
        except (ValueError, RecursionError):
            return None
        return feed if isinstance(row, dict) and rows_within(row, feed.name, Layout(("id", "truth"))) is None else None

    def place(self, number: int) -> str:
        return f"{self.name}, line {number}"

    def still_begins_with(self, bookmark: Bookmark, in_full: bool = False) -> bool:
        """Tell whether what was read is still there, and can be read on from.

        A log is long, so unless `in_full`, only the end is checked of one that has just grown since the last check.
        """
        if not bookmark.offset or not self.path.exists():
            return not bookmark.offset
        found = self.path.stat()
        in_full = in_full or self._last_checked is None or _was_rewritten(self._last_checked, found)
        with reading_bytes(self.path, self.name) as file:
            if _tail_checksum(file, bookmark.offset) != bookmark.tail_checksum or _is_in_a_line(file, bookmark.offset):
                return False
            if in_full and _checksum(file, 0, bookmark.offset) != bookmark.checksum:
                return False
        self._last_checked = found
        return True

    def parts(self, bookmark: Bookmark, keeps_decimals: bool) -> Iterator[FeedPart]:
        """Yield the rows after the bookmark, some at a time, and move it past them.

        An id stays as it was typed, so that 1.50 is not 1.5. Other decimals may become floats, unless `keeps_decimals`.
        """
        if not self.path.exists():
            return
        with reading_bytes(self.path, self.name) as file:
            end = settled_size(self.path)
            file.seek(bookmark.offset)
            while bookmark.offset < end and (block := _whole_lines(file, end - bookmark.offset)):
                lines = BytesIO(block).readlines()
                numbers = range(bookmark.lines + 1, bookmark.lines + 1 + len(lines))
                offsets = list(accumulate(map(len, lines[:-1]), initial=bookmark.offset))
                if not keeps_decimals and (rows := self._plain_rows(lines)):
                    part = FeedPart(rows, numbers, offsets)
                else:
                    part = self._checked_rows(zip(lines, numbers, offsets, strict=True), bookmark)
                bookmark.offset += len(block)
                bookmark.lines += block.count(b"\n")
                bookmark.checksum = zlib.crc32(block, bookmark.checksum)
                if part.rows:
                    yield part
            bookmark.tail_checksum = _tail_checksum(file, bookmark.offset)

    def rows_at(self, offsets: list[int]) -> list[Row]:
        """Read rows again that `parts` has given."""
        rows = []
        with reading_bytes(self.path, self.name) as file:
            for offset in offsets:
                file.seek(offset)
                rows.append(self._row(file.readline(), 0) or {})
        return rows

    def _plain_rows(self, lines: Sequence[bytes]) -> list[Row] | None:
        """Read lines with the quick parser, or return None if any needs the one that keeps decimals."""
        try:
            rows: list[Row] = list(map(from_json, lines))
        except ValueError:
            return None
        if not self._renaming.leaves_as_they_are(rows) or any(type(row.get("id")) is float for row in rows):
            return None
        may_be_too_deep = any(line.count(b"{") + line.count(b"[") > limits.NESTING for line in lines)
        return None if may_be_too_deep else rows

    def _checked_rows(self, lines: Iterable[tuple[bytes, int, int]], bookmark: Bookmark) -> FeedPart:
        """Read lines, each with its number and offset. A router's torn ones are counted in the bookmark."""
        rows, numbers, offsets = [], [], []
        for content, number, offset in lines:
            start = 0
            try:
                row = self._row(content, number)
            except InputError:
                if not _is_routers(content):
                    raise
                bookmark.torn += 1
                row, start = self._row_after_a_tear(content, number)
            if row is not None:
                rows.append(row)
                numbers.append(number)
                offsets.append(offset + start)
        return FeedPart(rows, numbers, offsets)

    def _row_after_a_tear(self, content: bytes, number: int) -> tuple[Row | None, int]:
        """Version 0.1.0 wrote the next line straight after a torn one. Return its row, and where that starts."""
        start = max((found.start() for found in _ROUTERS_LINE.finditer(content)), default=0)
        try:
            return self._row(content[start:], number) if start else None, start
        except InputError:
            return None, start

    def _row(self, content: bytes, number: int) -> Row | None:
        try:
            written = content.decode().strip().removeprefix("\ufeff")
        except UnicodeError:
            raise InputError(f"{self.place(number)} is not UTF-8 text. Save the file as UTF-8.") from None
        if not written:
            return None
        value = read_json(written, self.name, number)
        if not isinstance(value, Mapping):
            raise InputError(f"{self.place(number)}: expected an object with named fields.")
        return self._renaming.apply(value)


def _whole_lines(file: BinaryIO, most_bytes: int) -> bytes:
    """Read a part's worth of bytes, and on to the end of that line."""
    start = file.read(min(_PART_BYTES, most_bytes))
    return start + file.readline(most_bytes - len(start))


def _is_routers(content: bytes) -> bool:
    """Tell whether a line begins as a router's does, however early it is cut off."""
    opening = content.rstrip(b"\r\n")
    return _ROUTERS_OPENING.startswith(opening[: len(_ROUTERS_OPENING)]) or bool(_ROUTERS_LINE.search(opening))


def _was_rewritten(before: os.stat_result, now: os.stat_result) -> bool:
    return now.st_ino != before.st_ino or (now.st_size <= before.st_size and now.st_ctime_ns != before.st_ctime_ns)


def _is_in_a_line(file: BinaryIO, offset: int) -> bool:
    """Tell whether a line goes on past the offset, as when a log was read while it was being copied."""
    file.seek(offset - 1)
    before, after = file.read(1), file.read(1)
    return before != b"\n" and after not in (b"", b"\r", b"\n")


def _tail_checksum(file: BinaryIO, end: int) -> int:
    return _checksum(file, max(0, end - _TAIL_BYTES), end)


def _checksum(file: BinaryIO, start: int, end: int) -> int:
    file.seek(start)
    checksum = 0
    for at in range(start, end, _BLOCK_BYTES):
        checksum = zlib.crc32(file.read(min(_BLOCK_BYTES, end - at)), checksum)
    return checksum
