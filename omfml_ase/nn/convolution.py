"""SchNet's continuous-filter convolution, as compiled loops over atom pairs.

A filter depends on the distance alone. So its network runs on a grid of `KNOTS` distances, not on every pair, and a
pair interpolates between two rows of that table. No (pairs, features) array is ever formed.
"""

import numba
import numpy as np

from qc_gen.base.frames import Array

CUTOFF, KNOTS = 5.0, 256


@numba.njit(cache=True, nogil=True)
def near_pairs(positions: Array, offsets: Array) -> tuple[Array, Array, Array]:
    """The pairs within the cutoff, each once.

    Returns
    -------
    pairs : (pairs, 3)
        The two atoms, and the knot below their distance.
    shares : (pairs,)
        How far the distance is on the way to the next knot.
    starts : (frames + 1,)
        Each frame's first pair.
    """
    starts = np.zeros(len(offsets), np.int64)
    pairs, shares = np.empty((0, 3), np.int32), np.empty(0)
    for filling in (False, True):
        count = 0
        for frame in range(len(offsets) - 1):
            for i in range(offsets[frame], offsets[frame + 1]):
                for j in range(offsets[frame], i):
                    square = 0.0
                    for x in range(3):
                        square += (positions[i, x] - positions[j, x]) ** 2
                    place = np.sqrt(square) * ((KNOTS - 1) / CUTOFF)
                    if place < KNOTS - 1:
                        if filling:
                            pairs[count, 0], pairs[count, 1], pairs[count, 2] = i, j, int(place)
                            shares[count] = place - int(place)
                        count += 1
            starts[frame + 1] = count
        if not filling:
            pairs, shares = np.empty((count, 3), np.int32), np.empty(count)
    return pairs, shares, starts


@numba.njit(cache=True, nogil=True, inline="always")
def _rows(pairs: Array, pair: int) -> tuple[np.uint64, ...]:
    """The two atoms and the two knots. Unsigned, they need no check for wrapping round, and the loops vectorize."""
    return (
        np.uint64(pairs[pair, 0]),
        np.uint64(pairs[pair, 1]),
        np.uint64(pairs[pair, 2]),
        np.uint64(pairs[pair, 2] + 1),
    )


@numba.njit(cache=True, nogil=True, fastmath=True)
def convolve(x: Array, table: Array, pairs: Array, shares: Array) -> Array:
    """out[i] = sum over the neighbours j of x[j] * filter(r_ij), for (atoms, features) x."""
    out = np.zeros_like(x)
    for pair, share in enumerate(shares):
        i, j, below, above = _rows(pairs, pair)
        for f in range(x.shape[1]):
            weight = table[below, f] + share * (table[above, f] - table[below, f])
            out[i, f] += weight * x[j, f]
            out[j, f] += weight * x[i, f]
    return out


@numba.njit(cache=True, nogil=True, fastmath=True)
def table_gradient(x: Array, slopes: Array, pairs: Array, shares: Array) -> Array:
    """The gradient by the table, given that by `convolve`'s result. The one by x is `convolve` of the slopes."""
    out = np.zeros((KNOTS, x.shape[1]), x.dtype)
    for pair, share in enumerate(shares):
        i, j, below, above = _rows(pairs, pair)
        for f in range(x.shape[1]):
            both = slopes[i, f] * x[j, f] + slopes[j, f] * x[i, f]
            out[below, f] += both - share * both
            out[above, f] += share * both
    return out
