"""Nested multifidelity quantum-chemistry data from PySCF. Each name is imported when it is first used."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from qc_gen.generation import generate
    from qc_gen.levels import Level
    from qc_gen.merging import merge
    from qc_gen.report import status
    from qc_gen.sampling import sample
    from qc_gen.workers.pool import keep_workers

__all__ = ["Level", "generate", "keep_workers", "merge", "sample", "status"]

_MODULES = {
    "Level": "levels",
    "generate": "generation",
    "keep_workers": "workers.pool",
    "merge": "merging",
    "sample": "sampling",
    "status": "report",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
