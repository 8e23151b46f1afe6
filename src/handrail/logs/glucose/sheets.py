"""A file's rows as text, whether it is CSV, a workbook, Parquet, JSON or XML."""

import csv
import io
import re
import unicodedata
import zipfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv
import pyarrow.parquet as pq
from pydantic_core import from_json, to_json
from python_calamine import CalamineError, CalamineWorkbook

from handrail.core.errors import HandrailError
from handrail.core.spaces import plain
from handrail.logs.table import check_size
from handrail.logs.text import HEADER_WITHIN_LINES, SEPARATORS, first_lines, utf8

File = Path | zipfile.Path

TIME = r"time|date|(^|_)ts($|_)|created_at|zeit|datum|tijd|hh_mm|hor[ao]|heure|fecha|tiempo|^data$|^ora|^tid"
_MEASURE = r"glu[ck]|gly[ck]|insul|bolus|basal|carb|value|dose|rate|mg_?d_?l|mmol|(^|_)(sgv|cgm|gl|bg|type|g)($|_)"
_EMPTY = pa.array(["", "na", "n/a", "#n/a", "nan", "null", "none", "-", "--", "-------"])
_DIVIDER = r"^(-----|# \D)"
_BARE_ENTRIES = re.compile(rb'"?\d{4}-\d\d-\d\dT[^,\t\n]+([,\t])\d{13}\1')  # Nightscout's CSV has no header


@dataclass(frozen=True)
class Sheet:
    header: list[str]
    cells: Callable[[str, np.ndarray], Any]  # a column's, at given positions
    at: np.ndarray  # the positions of the rows that are selected
    where: Callable[[int], str]  # a position, as the user would look for it
    title: Sequence[Sequence[str]] = ()  # the rows above the header
    name: str = ""  # of its file
    element: str = ""  # its own, in XML
    minute: Any = None  # by position, once the rows are dated: see `Times`
    offset: Any = None

    def __len__(self) -> int:
        return len(self.at)

    def __getitem__(self, rows: Any) -> "Sheet":
        return replace(self, at=self.at[rows if isinstance(rows, slice) else np.asarray(rows)])

    @property
    def minutes(self) -> np.ndarray:
        return self.minute[self.at]

    def find(self, pattern: str, otherwise: int | None = None) -> str | None:
        """The first column whose `plain` name matches; otherwise, the one at that position."""
        found = [name for name in self.header if re.search(pattern, plain(name))]
        return next(iter(found or (self.header[otherwise:] if otherwise is not None else ())), None)

    def text(self, column: str | None) -> pd.Series:
        """Empty where a cell holds nothing, or there is no such column."""
        if column is None or column not in self.header:
            return pd.Series(pa.repeat("", len(self)), dtype="str")
        try:
            cells = pc.utf8_trim_whitespace(self.cells(column, self.at).cast(pa.string()).fill_null(""))
        except pa.ArrowException as error:
            raise self.fault(0, column, "the cell holds several values. Give one a row.") from error
        return pd.Series(pc.if_else(pc.is_in(pc.ascii_lower(cells), _EMPTY), "", cells), dtype="str")

    def filled(self, *columns: str | None) -> np.ndarray:
        return np.any([self.text(column) != "" for column in columns], 0)

    def says(self, column: str | None, pattern: str) -> np.ndarray:
        """Whether each cell holds the pattern, whatever its case and accents."""
        codes, words = self.text(column).factorize()
        return np.array([bool(re.search(pattern, bare(word))) for word in words], bool)[codes]

    def kinds(self, column: str | None) -> np.ndarray:
        """Each cell as `says` sees it."""
        codes, words = self.text(column).factorize()
        return np.array([bare(word) for word in words], str)[codes]

    def fault(self, row: int, column: str | None, problem: str) -> HandrailError:
        return HandrailError(f"{self.where(int(self.at[row]))}, column {column!r}: {problem}")


def bare(word: str) -> str:
    """Without case and accents."""
    letters = unicodedata.normalize("NFKD", word.casefold())
    return " ".join("".join(x for x in letters if unicodedata.category(x) not in ("Mn", "Cf")).split()).rstrip(".")


def open_sheets(file: File, encoding: str, wanted: Sequence[str] = ()) -> list[Sheet]:
    """The header is the line with most of the `wanted` names, or else the one that looks most like one."""
    return [replace(sheet, name=file.name) for sheet in _sheets(file, encoding, wanted)]


def _sheets(file: File, encoding: str, wanted: Sequence[str]) -> list[Sheet]:
    suffix = file.suffix.lower()
    try:
        if suffix in (".parquet", ".pq"):
            table = pq.read_table(pa.BufferReader(file.read_bytes()))
            return [_of_table(table, "row {}".format)]
        if suffix in (".xlsx", ".xlsm", ".xls", ".ods"):
            book = CalamineWorkbook.from_filelike(io.BytesIO(file.read_bytes()))
            pages = {
                name: _as_csv(book.get_sheet_by_name(name, load_merged_cells=False).to_python(False))
                for name in book.sheet_names
            }
            return [sheet for name, data in pages.items() for sheet in _of_text(data, wanted, f"sheet {name!r}, row")]
        data = utf8(file, encoding).removeprefix(b"\xef\xbb\xbf")
        if re.match(rb'\s*(\[\s*[{\]]|\{\s*["}])', data):
            return [_of_records(_records(data), "record")]
        if re.match(rb"\s*<[?!\w]", data):
            root = ElementTree.fromstring(data.decode())
            tables = {root.tag: [root.attrib]} | {part.tag: [row.attrib for row in part] for part in root}
            return [replace(_of_records(rows, f"<{tag}>, event"), element=tag) for tag, rows in tables.items()]
        return list(_of_text(data, wanted, "line"))
    except HandrailError:
        raise
    except (pa.ArrowException, CalamineError, ElementTree.ParseError, zipfile.BadZipFile, OSError, ValueError) as error:
        raise HandrailError(f"the file cannot be read ({error}). Check that it is whole.") from error


def _of_table(table: pa.Table, where: Callable[[int], str], **more: Any) -> Sheet:
    def cells(column: str, at: np.ndarray) -> Any:
        return table[column].take(at)

    return Sheet(table.column_names, cells, np.arange(len(table)), where, **more)


def _as_csv(rows: list[list[Any]]) -> bytes:
    text = io.StringIO()
    whole = ([int(cell) if isinstance(cell, float) and cell.is_integer() else cell for cell in row] for row in rows)
    csv.writer(text, lineterminator="\n").writerows(whole)
    return text.getvalue().encode().rstrip(b"\n")


def _records(data: bytes) -> list[Any]:
    """From an array, a record a line, or an object that holds arrays."""
    if re.match(rb"\s*\{.*\}[ \t]*\n\s*\{", data):
        data = b"[" + b",".join(line for line in data.splitlines() if line.strip()) + b"]"
    found = from_json(data)
    if isinstance(found, dict):
        found = (
            [found] if "store" in found else [*chain(*(x for x in found.values() if isinstance(x, list)))] or [found]
        )
    return [record for record in found if isinstance(record, dict)]


def _of_records(records: list[Any], word: str) -> Sheet:
    """An object within a record comes as JSON."""

    def cells(column: str, at: np.ndarray) -> Any:
        found = [records[row].get(column) for row in at.tolist()]
        try:
            return pa.array(found).cast(pa.string())
        except (pa.ArrowException, OverflowError):
            return pa.array([None if cell is None else _as_text(cell) for cell in found], pa.string())

    return Sheet(sorted(set().union(*records)), cells, np.arange(len(records)), lambda at: f"{word} {at + 1}")


def _as_text(cell: Any) -> str:
    while isinstance(cell, dict) and len(cell) == 1 and next(iter(cell)).startswith("$"):  # as MongoDB wraps values
        [cell] = cell.values()
    return to_json(cell).decode() if isinstance(cell, dict | list) else str(cell)


def _split(line: bytes, separator: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line.decode()], delimiter=separator, skipinitialspace=True), [])]


def _likeness(cells: list[str], wanted: Sequence[str]) -> tuple[int, ...]:
    names = [plain(cell) for cell in cells if cell]
    words = [name for name in names if name and not name[0].isdigit()]
    telling = sum(any(re.search(pattern, word) for word in words) for pattern in (TIME, _MEASURE))
    return sum(plain(name) in names for name in wanted), len(words) == len(names) > 1, telling, len(words)


def _of_text(data: bytes, wanted: Sequence[str], word: str) -> Iterator[Sheet]:
    """A later line that begins as the header does starts a section, whose columns join the others by name."""
    added = 0
    if headless := _BARE_ENTRIES.match(data):
        data, added = headless[1].join([b"dateString", b"date", b"sgv", b"direction", b"device\n"]) + data, 1
    top = [line[:10_000] for line in islice(io.BytesIO(data), HEADER_WITHIN_LINES)]
    lines = [(at, separator) for at, line in enumerate(top) for separator in SEPARATORS if separator.encode() in line]
    if not lines:
        return
    at, separator = max(lines, key=lambda pair: _likeness(_split(top[pair[0]], pair[1]), wanted))
    start = sum(map(len, islice(io.BytesIO(data), at)))
    lead = r'[ "]*'.join(["\n", *map(re.escape, f"\0{separator}\0".join(_split(top[at], separator)[:2]).split("\0"))])
    again = re.compile(rf'{lead}[ "]*({re.escape(separator)}|\n)'.encode(), re.IGNORECASE)
    starts = [start, *(found.start() + 1 for found in again.finditer(data, start))]
    check_size(data.count(b"\n"))
    tables, numbers, line, spelt = [], [], at + 1 - added, dict[str, str]()
    for begin, end in pairwise([*starts, len(data) + 1]):
        table, found = _section(data[begin : end - 1], separator, line, word)
        keys = [re.sub(r"[\W_]", "", bare(name)) for name in table.column_names]
        tables.append(table.rename_columns(list(map(spelt.get, keys, table.column_names))))
        spelt = dict(zip(keys, table.column_names, strict=True)) | spelt
        numbers.append(found)
        line += data.count(b"\n", begin, end)
    number = np.concatenate(numbers)
    title = [cells for line in top[:at] if any(cells := _split(line, separator))]
    sheet = _of_table(
        pa.concat_tables(tables, promote_options="default"), lambda at: f"{word} {number[at]}", title=title
    )
    first = sheet.cells(sheet.header[0], sheet.at).fill_null("")
    yield sheet[~np.asarray(pc.match_substring_regex(first, _DIVIDER))]


def _section(data: bytes, separator: str, line: int, word: str) -> tuple[pa.Table, np.ndarray]:
    """The rows below a header, and the line of each. Devices leave out a row's last cells where they are empty."""
    head, _, body = data.partition(b"\n")
    header = _split(head, separator)
    names = [name if name not in header[:at] else f"{name} ({at + 1})" for at, name in enumerate(header)]
    odd: dict[int, str] = {}

    def set_aside(row: Any) -> str:
        odd[row.number - 1] = row.text
        return "skip"

    schema = pa.schema(dict.fromkeys(names, pa.string()))
    if not body:
        return schema.empty_table(), np.zeros(0, int)
    table = arrow_csv.read_csv(
        pa.BufferReader(body),
        arrow_csv.ReadOptions(use_threads=False, block_size=1 << 24, column_names=names),
        arrow_csv.ParseOptions(
            delimiter=separator, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=set_aside
        ),
        arrow_csv.ConvertOptions(column_types=schema),
    )
    count = len(table) + len(odd)
    plain_lines = count == body.count(b"\n") + (not body.endswith(b"\n"))
    lines = line + 1 + np.arange(count) if plain_lines else first_lines(body, 0, separator, line + 1)
    if odd:
        rows = list(csv.reader(odd.values(), delimiter=separator, skipinitialspace=True))
        for at, row in zip(odd, rows, strict=True):
            if any(row[len(names) :]) and not re.match(_DIVIDER, row[0]):
                raise HandrailError(
                    f"{word} {lines[at]}: it has {len(row)} cell(s), and the header has {len(names)}. Remove the "
                    f"line if it is not data, or quote the cells that hold {separator!r}."
                )
        columns = [[row[at] if at < len(row) else "" for row in rows] for at in range(len(names))]
        places = np.append(np.delete(np.arange(count), list(odd)), list(odd))
        table = pa.concat_tables([table, pa.table(columns, schema=schema)]).take(np.argsort(places))
    return table, lines
