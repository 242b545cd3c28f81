"""The compiled loop for 1-norm distances, which no matrix product gives."""

import numba
import numpy as np

from qc_gen.base.frames import Array

_DEPTH = 64  # Features per pass: their rows of the table stay in cache for all queries.


@numba.njit(cache=True, nogil=True)
def distances(queries: Array, table: Array, norms: Array, start: int, stop: int) -> Array:
    """Distances from (rows, features) queries to columns start:stop of a (features, points) table.

    A query's zero features are skipped: |x - c| = |c| + the sum, where x is not 0, of |x_f - c_f| - |c_f|.
    """
    width = stop - start
    out = np.empty((len(queries), width))
    out[:] = norms[start:stop]
    block = np.zeros((_DEPTH + 1, width))  # The last row stays zero, and pads the groups of four.
    chosen = np.empty(_DEPTH + 3, np.int64)
    values = np.empty(_DEPTH + 3)
    for first in range(0, len(table), _DEPTH):
        depth = min(_DEPTH, len(table) - first)
        copied = False
        for row in range(len(queries)):
            count = 0
            for feature in range(depth):
                chosen[count] = feature
                values[count] = queries[row, first + feature]
                count += values[count] != 0.0
            if count and not copied:
                for feature in range(depth):
                    source, copy = table[first + feature, start:stop], block[feature]
                    for column in range(width):
                        copy[column] = source[column]
                copied = True
            for pad in range(count, count + 3):
                chosen[pad], values[pad] = _DEPTH, 0.0
            line = out[row]
            for k in range(0, count, 4):
                a, b, c, d = block[chosen[k]], block[chosen[k + 1]], block[chosen[k + 2]], block[chosen[k + 3]]
                xa, xb, xc, xd = values[k], values[k + 1], values[k + 2], values[k + 3]
                for column in range(width):
                    line[column] += (
                        (abs(xa - a[column]) - abs(a[column])) + (abs(xb - b[column]) - abs(b[column]))
                    ) + ((abs(xc - c[column]) - abs(c[column])) + (abs(xd - d[column]) - abs(d[column])))
    return out
