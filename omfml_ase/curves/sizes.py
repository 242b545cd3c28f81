"""How many frames each level has at each point of a learning curve."""

import math
from collections.abc import Iterable, Mapping

from qc_gen.base.errors import InputError

MAX_DEFAULT = 8192  # Frames of one level. A curve goes further only when asked to.


def curve_counts(
    available: Mapping[str, int], largest: Mapping[str, int | None], sizes: Iterable[int], scaling: float
) -> list[dict[str, int]]:
    """Level -> count for each target size, ascending: the target, and the cheaper levels that have enough labels.

    Parameters
    ----------
    available
        The labels that each level has, cheapest first.
    largest
        The counts that the user gave. They fix the levels' ratios and, without `sizes`, the curve's last point.
    sizes
        Target counts. By default the last is halved down to 2; it is the target's count or the largest power of 2.
    scaling
        A level without a count has this many times the frames of the next.
    """
    target, sizes = list(available)[-1], sorted(set(sizes))
    ratios, top = _ratios(largest, scaling), largest[target]
    if sizes and sizes[0] < 2:
        raise InputError(f"A curve cannot have a point at {sizes[0]} target samples. Give sizes from 2 up.")
    for level, count in [*largest.items(), *((target, size) for size in sizes)]:
        if count and count > available[level]:
            raise InputError(f"{level} has {available[level]} labels, not the {count} asked for. Ask for fewer.")
    limit = math.inf if sizes or top else MAX_DEFAULT
    top = top or 2 ** int(math.log2(min(available[target], limit)))
    found = []
    for size in sizes or [top >> halvings for halvings in reversed(range(top.bit_length() - 1))]:
        counts: dict[str, int] = {}
        for level in reversed(list(available)):
            if (count := max(round(size * ratios[level]), 2)) > min(available[level], limit):
                break
            counts = {level: count, **counts}
        found.append(counts)
    if not found:
        raise InputError(f"A curve needs at least 2 labels of {target}. Add frames.")
    return found


def _ratios(largest: Mapping[str, int | None], scaling: float) -> dict[str, float]:
    """Each level's frames per target frame."""
    if not 1 <= scaling <= 1e6:
        raise InputError(f"The scaling factor is {scaling}. Give a number from 1 up; the paper's is 2.")
    *cheaper, target = largest
    top, ratios, ratio = largest[target], {target: 1.0}, 1.0
    for level in reversed(cheaper):
        if (count := largest[level]) and not top:
            raise InputError(f"{level} has a count, and the target has none to compare it with. Write {target}:N.")
        ratios[level] = ratio = count / top if count and top else ratio * scaling
    return ratios
