"""The closed-shell (T) correction from the integrals that `Equations` holds."""

from itertools import combinations_with_replacement

import numpy as np

from qc_gen.base.frames import Array
from qc_gen.engine.amplitudes import Equations


def triples_energy(equations: Equations, t1: Array, t2: Array) -> float:
    """Rendell, Lee and Komornicki, Chem. Phys. Lett. 178, 462 (1991), for t1[i, a] and t2[i, j, a, b].

    W[a, b, c] is the sum, over the six orders of the pairs ia, jb and kc, of (ia|bd) t2[k, j, c, d] - (kc|jl)
    t2[i, l, a, b]. With l and d side by side, each order is one matrix product.
    """
    (o, v), dtype, exchange = t1.shape, equations.dtype, equations.exchange
    t1, t2 = t1.astype(dtype), t2.astype(dtype)
    wide = np.concatenate([t2, exchange[o:, :, :, o:].transpose(1, 2, 3, 0)], axis=1).copy()  # [i, l or d, a, b]
    straight, turned = wide.reshape(o, -1, v * v), wide.mT.reshape(o, -1, v * v)
    thin = np.concatenate([-exchange[:o, :, :, :o], t2], axis=3).copy()  # [k, j, c, l or d]
    ovov = equations.ovov.reshape(o, v, o, v).transpose(0, 2, 1, 3).astype(dtype, order="C")
    filled, empty = np.split(equations.fock.diagonal().astype(dtype), [o])
    above, energy = empty[:, None, None] + empty[:, None] + empty, 0.0
    for i, j, k in combinations_with_replacement(range(o), 3):
        if i == k:
            continue
        w = (thin[i, k] @ straight[j] + thin[i, j] @ turned[k]).reshape(v, v, v)
        w += (thin[j, k] @ straight[i] + thin[j, i] @ turned[k]).reshape(v, v, v).transpose(1, 0, 2)
        w += (straight[i].T @ thin[k, j].T + turned[j].T @ thin[k, i].T).reshape(v, v, v)
        cyclic = w + w.reshape(v, -1).T.reshape(w.shape)
        cyclic += w.reshape(-1, v).T.reshape(w.shape)
        z = 3 * w
        z += cyclic
        z -= 2 * cyclic.transpose(1, 0, 2)
        z /= filled[i] + filled[j] + filled[k] - above
        by_a, by_c = z.reshape(v, -1), z.reshape(-1, v)
        terms = np.vecdot(by_a, w.reshape(v, -1)) + t1[i] * (by_a @ ovov[j, k].ravel())
        terms += np.vecdot(t1[j] @ z, ovov[i, k]) + t1[k] * (ovov[i, j].ravel() @ by_c)
        energy += (1 if j in (i, k) else 2) * terms.sum(dtype=float)
    return float(energy)
