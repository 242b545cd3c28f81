"""Bond graphs: which atoms of two frames correspond, and which permutations leave a molecule as it is."""

import itertools
from functools import lru_cache

import numpy as np

from qc_gen.base.frames import Array

MAX_MATCHES = 2000


def graph_key(numbers: Array, bonds: Array) -> tuple[bytes, bytes]:
    """A hashable form of a molecule's elements (atoms,) and bonds (atoms, atoms)."""
    return numbers.astype(np.uint8).tobytes(), bonds.astype(bool).tobytes()


@lru_cache(maxsize=256)
def matches(reference: tuple[bytes, bytes], other: tuple[bytes, bytes], limit: int = MAX_MATCHES) -> Array:
    """Up to `limit` orders (matches, atoms) of `other`'s atoms that give it the elements and bonds of `reference`."""
    import networkx as nx

    graphs = []
    for numbers, bonds in (reference, other):
        graph = nx.from_numpy_array(np.frombuffer(bonds, dtype=bool).reshape(len(numbers), -1), edge_attr=None)
        nx.set_node_attributes(graph, dict(enumerate(numbers)), "element")
        # Colours that tell neighbourhoods apart spare the search its dead ends.
        colours = nx.weisfeiler_lehman_subgraph_hashes(graph, node_attr="element", iterations=4, digest_size=8)
        nx.set_node_attributes(graph, {atom: hashes[-1] for atom, hashes in colours.items()}, "colour")
        graphs.append(graph)
    found = itertools.islice(nx.vf2pp_all_isomorphisms(*graphs, node_label="colour"), limit)
    size = len(reference[0])
    return np.array([[match[atom] for atom in range(size)] for match in found], dtype=int).reshape(-1, size)


def closure(generators: Array, limit: int) -> Array | None:
    """The group (order, atoms) that the permutations generate, identity first, or None if it has over `limit`."""
    group = [tuple(range(generators.shape[1]))]
    seen = set(group)
    for element in group:
        for product in map(tuple, np.array(element)[generators].tolist()):
            if product not in seen:
                seen.add(product)
                group.append(product)
        if len(group) > limit:
            return None
    return np.array(sorted(group))
