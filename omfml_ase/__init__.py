"""Multifidelity kernel models of molecular properties, served through ASE."""

from typing import TYPE_CHECKING

from qc_gen.base.lazy import lazy_names

if TYPE_CHECKING:
    from omfml_ase.calculator import OMFMLCalculator, OutOfDomainError
    from omfml_ase.compression import compress
    from omfml_ase.curves.compute import learning_curves
    from omfml_ase.dataset import Dataset
    from omfml_ase.evaluation import evaluate
    from omfml_ase.importing.labels import import_labels
    from omfml_ase.importing.per_level import frames_from_levels
    from omfml_ase.model import Model
    from omfml_ase.modelfile import load
    from omfml_ase.training import train
    from omfml_ase.trajectory import predict_trajectory
    from qc_gen.base.errors import InputError

__all__ = [
    "Dataset",
    "InputError",
    "Model",
    "OMFMLCalculator",
    "OutOfDomainError",
    "compress",
    "evaluate",
    "frames_from_levels",
    "import_labels",
    "learning_curves",
    "load",
    "predict_trajectory",
    "train",
]

# Imported on first use, so that serving a model does not pay for what training needs.
_HOMES = {
    "Dataset": "omfml_ase.dataset",
    "InputError": "qc_gen.base.errors",
    "Model": "omfml_ase.model",
    "MultifidelityRegressor": "omfml_ase.estimator",
    "OMFMLCalculator": "omfml_ase.calculator",
    "OutOfDomainError": "omfml_ase.calculator",
    "compress": "omfml_ase.compression",
    "evaluate": "omfml_ase.evaluation",
    "frames_from_levels": "omfml_ase.importing.per_level",
    "import_labels": "omfml_ase.importing.labels",
    "learning_curves": "omfml_ase.curves.compute",
    "load": "omfml_ase.modelfile",
    "predict_trajectory": "omfml_ase.trajectory",
    "train": "omfml_ase.training",
}
__getattr__ = lazy_names(__name__, _HOMES)
