"""The cells of a table, as spreadsheets and scripts save them."""

import csv
import math
import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

import numpy as np

from omfml_ase.importing.units import is_unit
from qc_gen.base.errors import InputError
from qc_gen.base.files import open_text
from qc_gen.base.frames import Array
from qc_gen.base.read import require_file

MAX_CHARACTERS = 200_000_000
_MISSING = {"-", "--", "na", "n/a", "#n/a", "none", "null"}
_SPELLING = str.maketrans({"\u2212": "-", "d": "e", "D": "e"} | dict.fromkeys(" '\u00a0\u202f\u2019"))
# The full-width forms that East Asian keyboards type. Unicode's own folding would also make digits of footnote marks.
_NARROW = {code + 0xFEE0: code for code in range(0x21, 0x7F)}
_NUMBER = re.compile(r"[-+]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?|[-+]?(nan|inf|infinity)", re.IGNORECASE | re.ASCII)
# A number whose one separator may mark either thousands or decimals.
_EITHER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
# A number in brackets, with a sign behind it, or with a unit.
_DRESSED = re.compile(r"[-+(\u2212]?\d[\d.,]*[-)]?\s*(?P<unit>[^\d\s].*)?")
_GROUPED = re.compile(r"[-+]?\d{1,3}(,\d{3})+(\.\d*)?")


class Table(NamedTuple):
    """Rows of equal length below a header. An empty cell is "", and `header` is empty if the file has none."""

    path: Path
    header: list[str]
    rows: list[list[str]]
    lines: list[int]
    delimiter: str | None

    def column(self, index: int) -> list[str]:
        """The cells of one column."""
        return [row[index] for row in self.rows]

    def holds_values(self, index: int) -> bool:
        """Whether a column is meant as numbers, even if `numbers` will refuse the way they are written."""
        return any(is_number(row[index]) or _is_dressed_number(row[index]) for row in self.rows)

    def keep(self, rows: Iterable[int]) -> "Table":
        """Some of the rows."""
        rows = list(rows)
        return self._replace(rows=[self.rows[row] for row in rows], lines=[self.lines[row] for row in rows])

    def numbers(self, index: int, missing: str = "") -> Array:
        """One column as numbers, NaN where a cell is empty or says `missing`."""
        cells = ["" if cell.lower() == missing else cell.translate(_SPELLING) for cell in self.column(index)]
        swap = str.maketrans(",.", ".,") if self._has_decimal_commas(index, cells) else {}
        values = np.full(len(cells), np.nan)
        for row, cell in enumerate(cells):
            if cell:
                cell = cell.translate(swap) if swap else cell
                with suppress(ValueError):
                    values[row] = float(cell.replace(",", "") if "," in cell and _GROUPED.fullmatch(cell) else cell)
                if not (math.isfinite(values[row]) and _NUMBER.fullmatch(cell)):
                    remedy = "Write a plain one, such as -76.4, or leave the cell empty if the frame was not computed."
                    raise self.fault(row, index, f"is not a finite number. {remedy}")
        return values

    def fault(self, row: int, index: int, cause: str) -> InputError:
        """The error for one cell."""
        column = f", column {self.header[index]!r}" if self.header else ""
        return InputError(f"{self.path}, line {self.lines[row]}{column}: {self.rows[row][index]!r} {cause}")

    def _has_decimal_commas(self, index: int, cells: list[str]) -> bool:
        """Whether the column's commas are decimal marks, judged by the cells of the table that leave no doubt."""
        if self.delimiter != ";" and not any("," in cell for cell in cells):
            return False
        for sample in (cells, [cell.translate(_SPELLING) for row in self.rows for cell in row]):
            marks = {_decimal_mark(cell) for cell in sample} - {None}
            if marks:
                return marks == {","}
        doubtful = next((row for row, cell in enumerate(cells) if "," in cell), None)
        if doubtful is not None and self.delimiter != ";":
            raise self.fault(doubtful, index, "may have a decimal comma or a thousands comma. Use decimal points.")
        return doubtful is not None


def _decimal_mark(cell: str) -> str | None:
    marks = re.findall("[.,]", cell)
    if not marks or _EITHER.fullmatch(cell) or not _NUMBER.fullmatch(cell) or marks.count(marks[-1]) > 1:
        return None
    return marks[-1]


def is_number(cell: str) -> bool:
    """Whether a cell is written as a number, in any of the accepted ways."""
    return bool(_NUMBER.fullmatch(cell.translate(_SPELLING)))


def _is_dressed_number(cell: str) -> bool:
    match = _DRESSED.fullmatch(cell)
    return bool(match and (not match["unit"] or is_unit(match["unit"])))


def read_table(path: Path) -> Table:
    """Read cells separated by tabs, semicolons, commas or spaces. Titles above the header and # lines are left out."""
    require_file(path)
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise InputError(f"{path} is a workbook. Save the sheet as CSV (UTF-8), with all its digits showing.")
    with open_text(path) as (file, _):
        text = file.read(MAX_CHARACTERS + 1)
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"{path} is larger than the limit of {MAX_CHARACTERS // 10**6} MB. Split it by columns.")
    lines = text.translate(_NARROW).removesuffix("\n").split("\n")
    delimiter = _delimiter(lines)
    rows = _rows(path, lines, delimiter)
    first = next((line for line, row in rows.items() if not _is_comment(row) and any(map(is_number, row))), None)
    if first is None:
        raise InputError(f"{path} holds no numbers, such as -76.4 with no unit. Is it a table, saved as CSV in UTF-8?")
    start, header = _header({line: row for line, row in rows.items() if line < first}, len(rows[first]), delimiter)
    width = len(header) or len(rows[first])
    # In a single column a blank line is an empty cell. Among several, it only spaces the rows.
    body = {line: row for line, row in rows.items() if line > start and not _is_comment(row) and (row or width == 1)}
    for line, row in body.items():
        if any(row[width:]) or (delimiter is None and 0 < len(row) < width):
            raise InputError(
                f"{path}, line {line}: there are {len(row)} cells, not {width}. Use decimal points rather than commas, "
                "quote headings that hold a comma, and separate cells by commas or tabs if some are empty."
            )
    return Table(path, header, [(row + [""] * width)[:width] for row in body.values()], list(body), delimiter)


def _delimiter(lines: list[str]) -> str | None:
    """The separator that most lines with digits have; None for spaces."""
    sample = [line for line in lines[:2000] if re.search(r"\d", line) and not line.startswith("#")]
    return next((mark for mark in ";\t," if sum(mark in line for line in sample) > len(sample) / 2), None)


def _rows(path: Path, lines: list[str], delimiter: str | None) -> dict[int, list[str]]:
    """Line number -> cells."""
    if delimiter is None:
        lines = [" ".join(line.split()) for line in lines]
    reader = csv.reader(lines, delimiter=delimiter or " ", skipinitialspace=True)
    rows = {}
    try:
        for row in reader:
            cells = ["" if cell.lower() in _MISSING else cell for cell in map(str.strip, row)]
            rows[reader.line_num] = cells if len(cells) > 1 or lines[reader.line_num - 1].strip() else []
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}. Is it a table, saved as CSV in UTF-8?") from None
    return rows


def _is_comment(row: list[str]) -> bool:
    """Whether a row starts with #, other than in a spreadsheet's error value such as #DIV/0!."""
    return bool(row) and row[0].startswith("#") and not re.fullmatch(r"#[A-Z/0]+[!?]", row[0])


def _header(above: dict[int, list[str]], width: int, delimiter: str | None) -> tuple[int, list[str]]:
    """Where the header ends, and its cells: the last of the fullest rows `above` the first number, with its units."""
    candidates: dict[int, list[str]] = {}
    units = {}
    for line, row in above.items():
        cells = [row[0].lstrip("# "), *row[1:]] if _is_comment(row) else row
        if delimiter is None:
            cells = [" ".join(cells).strip()] if width == 1 else list(filter(None, cells))
        bare = [cell.strip("()[]") for cell in cells]
        if candidates and any(bare) and all(map(is_unit, filter(None, bare))):
            units[line] = bare
        # A comment is a header only if it names every column; above a single one it is just a remark.
        elif any(cells) and (not _is_comment(row) or len(cells) == width > 1):
            candidates[line] = cells
    if not candidates:
        return 0, []
    line = max(candidates, key=lambda line: (min(sum(map(bool, candidates[line])), width - 1), line))
    if line + 1 in units:
        pairs = zip_longest(candidates[line], units[line + 1], fillvalue="")
        return line + 1, [f"{name} ({unit})" if unit else name for name, unit in pairs]
    return line, candidates[line]
