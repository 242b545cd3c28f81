"""Nested multifidelity quantum-chemistry data from PySCF. Each name is imported when it is first used."""

from typing import TYPE_CHECKING

from qc_gen.base.lazy import lazy_names

if TYPE_CHECKING:
    from qc_gen.generation import generate
    from qc_gen.levels import Level
    from qc_gen.merging import merge
    from qc_gen.report import status
    from qc_gen.sampling import sample
    from qc_gen.workers.pool import keep_workers

__all__ = ["Level", "generate", "keep_workers", "merge", "sample", "status"]

_HOMES = {
    "Level": "qc_gen.levels",
    "generate": "qc_gen.generation",
    "keep_workers": "qc_gen.workers.pool",
    "merge": "qc_gen.merging",
    "sample": "qc_gen.sampling",
    "status": "qc_gen.report",
}
__getattr__ = lazy_names(__name__, _HOMES)
