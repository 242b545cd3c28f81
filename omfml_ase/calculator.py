"""The ASE calculator."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from ase import Atoms
from ase.calculators.calculator import (
    BaseCalculator,
    Calculator,
    CalculatorError,
    PropertyNotImplementedError,
    all_changes,
)
from ase.outputs import Properties, all_outputs

from omfml_ase.domain import FAR
from omfml_ase.model import Model
from omfml_ase.modelfile import load
from omfml_ase.tracker import Tracker
from qc_gen.base.errors import FrameError, InputError, unknown
from qc_gen.base.files import PathLike
from qc_gen.base.frames import Array, Frames
from qc_gen.base.geometry import make_whole

ModelSource = Model | PathLike


class OutOfDomainError(InputError, CalculatorError):
    """The geometry is outside what the model knows. `atoms` is a copy of it, ready to be labelled."""

    def __init__(self, message: str, atoms: Atoms) -> None:
        super().__init__(message)
        self.atoms = atoms

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.atoms)


class OMFMLCalculator(Calculator):
    """Serves trained models to ASE.

    An energy model gives ``energy``, ``free_energy``, ``forces`` and ``hessian``; any other gives the property it was
    trained on. ``NAME_uncertainty`` is one standard deviation, and ``uncertainty`` that of the first model. A
    network gives its atoms' ``NAME_weights``, and ``weights`` are the first one's. Properties that ASE does not know
    are also put in ``atoms.info``, where its writers find them.

    Parameters
    ----------
    model
        A model or its file, or several of them for different properties.
    given
        Cheaper level -> a calculator for it, which takes the place of that level's part of the models.
    guard
        Raise `OutOfDomainError` outside what a model knows, rather than answer.
    """

    name = "omfml"

    def __init__(
        self,
        model: ModelSource | Sequence[ModelSource],
        *,
        given: Mapping[str, BaseCalculator] | None = None,
        guard: bool = True,
    ) -> None:
        sources = [model] if isinstance(model, Model | str | os.PathLike) else list(model)
        models = [source if isinstance(source, Model) else load(source) for source in sources]
        self.models = {model.property: model for model in models}
        if not models or len(self.models) < len(models):
            found = ", ".join(model.property for model in models) or "none"
            raise InputError(f"The calculator needs one model per property, and was given: {found}.")
        self._given = {level.lower(): calculator for level, calculator in (given or {}).items()}
        self._guard = guard
        self._levels = {
            name: [stage.level for stage in model.stages[:-1] if stage.level in self._given]
            for name, model in self.models.items()
        }
        for level in self._given.keys() - {level for levels in self._levels.values() for level in levels}:
            models[0].expand([level])  # Refuses it, and names the choices.
        # Property -> the model that gives it.
        self._sources = {"uncertainty": models[0].property}
        self._sources |= {own: name for name in self.models for own in (name, f"{name}_uncertainty")}
        weighted = [name for name, own in self.models.items() if own.has_weights]
        self._sources |= {f"{name}_weights": name for name in weighted}
        self._sources |= {"weights": weighted[0]} if weighted else {}
        if "energy" in self.models:
            derivatives = ["forces", "hessian"] if self.models["energy"].has_forces else []
            self._sources |= dict.fromkeys(["free_energy", *derivatives], "energy")
        self.implemented_properties = list(self._sources)
        self._custom = [name for name in self.models if name not in all_outputs]
        self._with_forces = False
        super().__init__()
        self.parameters.update(
            model=[
                f"{own.property}@{own.target}" if source is own else str(source)
                for source, own in zip(sources, models, strict=True)
            ],
            given=list(self._given),
            guard=guard,
        )

    # ASE copies and compares whole Atoms objects at each step, which costs more than a small model does. Here the
    # state is a few byte strings, and the copy is put together only for those who ask for it.

    @property
    def atoms(self) -> Atoms | None:
        """The atoms of the last calculation."""
        if self._template is not None:
            self._template.positions = np.frombuffer(self._positions).reshape(-1, 3)
        return self._template

    @atoms.setter
    def atoms(self, atoms: Atoms | None) -> None:
        self._template = None if atoms is None else atoms.copy()
        self._identity = None if atoms is None else _identity(atoms)
        self._positions = b"" if atoms is None else atoms.positions.tobytes()
        self._trackers: dict[str, Tracker] = {}
        self._extras: dict[str, Any] = {}

    def set(self, **kwargs: Any) -> dict[str, Any]:
        """There is nothing to set: make another calculator."""
        if kwargs:
            raise TypeError(
                f"OMFMLCalculator cannot set {', '.join(kwargs)}. Make a new one with the options you need."
            )
        return {}

    def check_state(self, atoms: Atoms, tol: float = 0.0) -> list[str]:
        if _identity(atoms) != self._identity:
            return list(all_changes)
        return [] if atoms.arrays["positions"].tobytes() == self._positions else ["positions"]

    def get_property(self, name: str, atoms: Atoms | None = None, allow_calculation: bool = True) -> Any:
        if name not in self._sources:
            raise PropertyNotImplementedError(self._refusal(name, allow_calculation))
        if atoms is None and (atoms := self.atoms) is None:
            raise InputError(f"There are no atoms to give the {name} of. Pass them: get_property({name!r}, atoms).")
        self._follow(atoms)
        held = self.results if name in all_outputs else self._extras
        if name not in held:
            if not allow_calculation:
                return None
            self._compute(atoms, name)
        for custom in self._custom:
            if custom in self._extras:
                atoms.info[custom] = self._extras[custom]
        value = held[name]
        return value.copy() if isinstance(value, np.ndarray) else value

    def calculate(
        self, atoms: Atoms | None = None, properties: Sequence[str] | None = None, system_changes: Any = all_changes
    ) -> None:
        for name in properties or self.models:
            self.get_property(name, atoms)

    def calculate_properties(self, atoms: Atoms, properties: Sequence[str]) -> Properties:
        self.calculate(atoms, properties)
        found = self.export_properties()
        found._dct.update(self._extras)  # Its constructor refuses names that ASE does not know.
        return found

    def calculation_required(self, atoms: Atoms, properties: Sequence[str]) -> bool:
        return bool(self.check_state(atoms)) or not set(properties) <= {*self.results, *self._extras}

    def get_hessian(self, atoms: Atoms | None = None) -> Array:
        """The energy's second derivatives, (3 atoms, 3 atoms), in eV per square Angstrom."""
        return self.get_property("hessian", atoms)

    def _refusal(self, name: str, explain: bool) -> str:
        if not explain:  # A writer is merely asking what there is.
            return name
        if name in ("forces", "hessian") and "energy" in self.models:
            return self.models["energy"].force_refusal
        return f"The calculator has no {name}. {unknown('property', name, self._sources)}"

    def _follow(self, atoms: Atoms) -> None:
        """Forget all results if the atoms have changed."""
        positions = atoms.arrays["positions"].tobytes()
        if _identity(atoms) != self._identity:
            self.atoms = atoms
        elif positions == self._positions:
            return
        self._positions, self.results, self._extras = positions, {}, {}
        for custom in self._custom:
            atoms.info.pop(custom, None)

    def _compute(self, atoms: Atoms, name: str) -> None:
        source, uncertainty = self._sources[name], name.endswith("uncertainty")
        # Whoever has asked for forces once will ask again, often just after the energy.
        self._with_forces |= name == "forces"
        try:
            positions = atoms.arrays["positions"]
            if any(atoms.pbc):
                positions = make_whole(atoms.numbers, positions, atoms.cell, atoms.pbc)
            self._store(atoms, source, positions, uncertainty)
            for custom in self._custom:
                if custom not in self._extras:
                    self._store(atoms, custom, positions, False)
        except FrameError as error:
            raise InputError(error.cause[0].upper() + error.cause[1:]) from None
        if uncertainty:
            self._extras[name] = self._extras[f"{source}_uncertainty"]
        if name == "hessian":
            if self._levels[source]:
                raise PropertyNotImplementedError(
                    "There is no Hessian on top of another calculator. Use ase.vibrations."
                )
            self._extras[name] = self._trackers[source].hessian(positions)

    def _store(self, atoms: Atoms, name: str, positions: Array, uncertainty: bool) -> None:
        """Run one model, and keep what it gives."""
        model = self.models[name]
        if name not in self._trackers:
            frame = Frames.from_atoms([atoms], labels=False)
            self._trackers[name] = Tracker(model, frame, self._levels[name], self._guard)
        tracker, forces, labels = self._trackers[name], self._with_forces and name == "energy", {}
        for level in self._levels[name]:
            isolated = atoms.copy()
            isolated.positions, isolated.pbc = positions, False
            labels[level] = np.array([self._given[level].get_property(name, isolated)])
        prediction = tracker(positions, forces, uncertainty, labels)
        if prediction is None:
            cause = model.domain.complaint(Frames.from_atoms([atoms], labels=False)) if model.domain else FAR
            raise OutOfDomainError(
                f"This geometry is outside what the {name} model knows: {cause}. Label geometries like it (this "
                "error's `atoms` holds it) and train again, or pass guard=False to get an answer that may be nonsense.",
                atoms.copy(),
            )
        for level in labels if forces else ():
            prediction.forces += tracker.expanded.given[level] * self._given[level].get_property("forces", isolated)
        value = prediction.values[0] if model.vector else float(prediction.values[0])
        (self.results if name in all_outputs else self._extras)[name] = value
        if name == "energy":
            self.results["free_energy"] = value
        if prediction.forces is not None:
            self.results["forces"] = prediction.forces
        if prediction.weights is not None:
            self._extras |= {
                own: prediction.weights for own in ("weights", f"{name}_weights") if self._sources.get(own) == name
            }
        if prediction.uncertainty is not None:
            self._extras[f"{name}_uncertainty"] = float(prediction.uncertainty[0])


def _identity(atoms: Atoms) -> tuple[Any, ...]:
    """All that results depend on, but for the positions."""
    pbc = atoms.pbc.tobytes()
    state = [(key, value) for key, value in atoms.info.items() if str(key).lower() in ("charge", "multiplicity")]
    return atoms.arrays["numbers"].tobytes(), pbc, any(pbc) and atoms.cell.array.tobytes(), state
