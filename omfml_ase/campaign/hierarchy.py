"""What is known of levels before any has been run."""

from qc_gen.base.errors import InputError
from qc_gen.levels import Level

# The cost of an energy with its gradient over that of the energy alone, on the high side of what PySCF takes.
_FORCE_RATIOS = {"xtb": 1.5, "scf": 4.0, "mp2": 6.0, "tda": 4.0, "td": 4.0, "ccsd": 8.0, "ccsd(t)": 10.0}


def force_ratio(name: str, open_shell: bool) -> float | None:
    """A guess at the factor that forces put on a level's cost. None if they cannot be computed here."""
    try:
        level = Level.parse(name)
        level.check("forces", open_shell)
    except InputError:
        return None
    return _FORCE_RATIOS[level.method]
