"""Levels with frame counts, as users write them."""

from collections.abc import Iterable, Mapping

from qc_gen.base.errors import InputError

LevelCounts = Mapping[str, int | None] | Iterable[str]


def level_counts(levels: LevelCounts) -> dict[str, int | None]:
    """Lower-case level -> count (None for all frames), from such a mapping or from ``LEVEL[:N]`` strings."""
    if isinstance(levels, Mapping):
        levels = [name if count is None else f"{name}:{count}" for name, count in levels.items()]
    counts: dict[str, int | None] = {}
    for text in [levels] if isinstance(levels, str) else levels:
        name, colon, count = (part.strip() for part in text.lower().partition(":"))
        if not name or (colon and not (count.isdecimal() and len(count) < 12 and int(count) > 0)):
            raise InputError(f"Cannot read the level {text!r}. Write LEVEL or LEVEL:N with N above 0: mp2/cc-pvdz:64.")
        if name in counts:
            raise InputError(f"The level {name!r} is given twice. Give each level once.")
        counts[name] = int(count) if colon else None
    return counts
