"""The LocalOrb molecules of Chen, Kunkel, Cheng, Reuter and Margraf: backbones times side groups, from their Table I.

Saturated backbones confine the HOMO to a side group, and conjugated ones spread it.
"""

from collections.abc import Iterator
from itertools import product

import numpy as np

from qc_gen.base.errors import InputError
from qc_gen.sampling.chemistry import Entry, canonical, from_smiles

NAME = "localorb"
_SATURATED = """
    CC(R) CC(R)CC C(R)CCC CCC(R)CCC C(R)CCCCC C(R)CCCC(R)C C(R)CCCCC(R) C(R)CCCCCCC CC(R)CCCCCC CCC(R)CCCCC CCCC(R)CCCC
    CC(R)CCCC(R)CC C(R)CCCCC(R)CC C(R)CCCC(R)CCC C(R)CCCCCC(R)C C(R)CCCCCCC(R)
"""
_CONJUGATED = """
    C=C(R) C=C(R)C=C C(R)=CC=C C=CC(R)=CC=C C(R)=CC=CC=C C(R)=CC=CC(R)=C C(R)=CC=CC=C(R) C(R)=CC=CC=CC=C C=C(R)C=CC=CC=C
    C=CC(R)=CC=CC=C C=CC=C(R)C=CC=C C=C(R)C=CC=C(R)C=C C(R)=CC=CC=C(R)C=C C(R)=CC=CC(R)=CC=C C(R)=CC=CC=CC(R)=C
    C(R)=CC=CC=CC=C(R)
"""
BACKBONES = (_SATURATED + _CONJUGATED).split()
# The table's SOOCH3 is the sulfone, NCCH3 the dimethylamine and NCOCH3 the acetamide.
_GROUPS = """
    F Cl Br C(F)(F)F C#N [N+](=O)[O-] C=O C(=O)O C(=O)C C(=O)N C#C S(=O)(=O)C C=N O OC N N(C)C C NC(=O)C SC
"""
# Each group stands alone and in the para position of a phenyl ring.
SIDE_GROUPS = [*_GROUPS.split(), *(f"c1ccc({group})cc1" for group in _GROUPS.split()), "c1ccccc1"]


def localorb(count: str, seed: int) -> list[Entry]:
    """`count` different molecules (a number, or ``all``), drawn by `seed`. A longer list starts with the shorter."""
    if count != "all" and not (count.isdecimal() and int(count) > 0):
        raise InputError(f"Say how many of the LocalOrb molecules to take, as in {NAME}:3000 or {NAME}:all.")
    written, found = list(_written()), {}
    for index in np.random.default_rng(seed).permutation(len(written)):
        name = canonical(written[index])
        found[name] = from_smiles(name, "item")
        if count != "all" and len(found) == int(count):
            break
    if count != "all" and len(found) < int(count):
        raise InputError(f"LocalOrb has {len(found)} molecules, not {count}. Ask for fewer, or for {NAME}:all.")
    return list(found.values())


def _written() -> Iterator[str]:
    """SMILES of every combination, some of which are the same molecule."""
    for backbone in BACKBONES:
        for groups in product(SIDE_GROUPS, repeat=backbone.count("R")):
            yield backbone.replace("R", "{}").format(*groups)
