"""The diagnostics as rows of text, for the report and for the terminal."""

import math

from omfml_ase.diagnostics.hierarchy import Hierarchy
from omfml_ase.summary import milli

Table = list[list[str]]  # The first row is the header.
UNKNOWN = "n/a"


def duration(seconds: float) -> str:
    """A CPU time in the unit that suits it."""
    for unit, size in (("h", 3600), ("min", 60), ("s", 1)):
        if seconds >= 2 * size or (size == 1 and seconds >= 0):
            return f"{float(f'{seconds / size:.3g}'):g} {unit}"
    return UNKNOWN


def _changed(error: float, before: float, unit: str) -> tuple[str, str]:
    """An error, and its change in per cent."""
    if math.isnan(error):
        return UNKNOWN, UNKNOWN
    return milli(error, unit), f"{error / before - 1:+.1%}" if before else UNKNOWN


def comparison_table(hierarchy: Hierarchy, unit: str) -> Table:
    """Each level against the target."""
    rows = [["Level", "Shared frames", "Correlation", "Mean difference", "Spread of the difference"]]
    for own in hierarchy.comparisons:
        numbers = own.correlation, own.mean_difference, own.spread
        texts = f"{own.correlation:.4f}", f"{own.mean_difference:+.6g} {unit}", milli(own.spread, unit)
        cells = (UNKNOWN if math.isnan(number) else text for number, text in zip(numbers, texts, strict=True))
        rows.append([own.level, str(own.frames), *cells])
    return rows


def omission_table(hierarchy: Hierarchy, unit: str) -> Table:
    """The errors without each level, and the CPU time saved."""
    rows = [
        ["Left out", "Expected error", "Change", "Test error", "Change", "CPU time saved"],
        ["(none)", milli(hierarchy.expected, unit), "", milli(hierarchy.mae, unit), "", ""],
    ]
    for own in hierarchy.omissions:
        share = f" ({own.seconds / hierarchy.seconds:.0%})" if hierarchy.seconds > 0 else ""
        expected, tested = _changed(own.expected, hierarchy.expected, unit), _changed(own.mae, hierarchy.mae, unit)
        rows.append([own.level, *expected, *tested, duration(own.seconds) + share])
    return rows


def describe_hierarchy(hierarchy: Hierarchy, unit: str) -> str:
    """Both tables as lines of text, with the notes."""
    if not hierarchy.comparisons:
        return "The model has one level, so there is none to compare or to leave out."
    tables = comparison_table(hierarchy, unit), omission_table(hierarchy, unit)
    return "\n\n".join([*map(aligned, tables), *hierarchy.notes])


def aligned(table: Table) -> str:
    """A table as lines of text."""
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in table
    )
