"""From a data set and options to a model."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

import numpy as np

from omfml_ase.dataset import Dataset, as_dataset
from omfml_ase.descriptors.base import Descriptor
from omfml_ase.evaluation import reference_labels
from omfml_ase.fit.calibration import rescaled
from omfml_ase.fit.coefficients import default_fit
from omfml_ase.fit.cokriging import cokriging
from omfml_ase.fit.mfml import mfml
from omfml_ase.fit.networks import Networks
from omfml_ase.localization import fractions_of
from omfml_ase.model import Model
from omfml_ase.nn.options import POOLINGS, REPRESENTATIONS, NetworkOptions
from omfml_ase.preparation import KERNEL_POOLINGS, Setup
from qc_gen.base.counts import LevelCounts
from qc_gen.base.errors import InputError, unknown
from qc_gen.base.read import FrameSource

METHODS = ("auto", "krr", "mfml", "omfml", "cokriging", "nn")
# At the paper's alpha the fractions are nearly all of the loss, and the values come out worse than without them.
_RIVAL: dict[str, Any] = {"interactions": 3, "alpha": 10.0, "time_limit": "20m"}
_RIVAL_MOLECULES = 500
_RIVAL_SAMPLES = 500_000  # Frames times epochs. The validation loss hardly falls after that many.


def train(
    data: Dataset | FrameSource,
    *,
    property: str | None = None,
    levels: LevelCounts | None = None,
    method: str = "auto",
    descriptor: str | Descriptor | None = None,
    kernel: str | None = None,
    sigma: float | None = None,
    regularization: float | None = None,
    validation: Dataset | FrameSource | None = None,
    coefficients: str | float | None = None,
    forces: bool | Iterable[str] = True,
    symmetry: bool | None = None,
    pooling: str | None = None,
    exact_limit: int | None = None,
    seed: int = 0,
    like: Model | None = None,
    **network: Any,
) -> Model:
    """Fit a model of the last level. Whatever is left out is chosen from the data, and recorded in `Model.info`.

    Parameters
    ----------
    data
        A `Dataset`, or what `Dataset.read` takes.
    property, levels, forces, seed
        As for `Dataset.read`.
    method
        `krr` uses the target level alone, `mfml` and `omfml` are the paper's, and `nn` is a network. `auto` is
        `cokriging`, which for an intensive property of many molecules starts from a network if that does better.
    descriptor, kernel, sigma, regularization
        KRR solves (K + regularization I) alpha = centred labels, with distances over `sigma`. A network's
        descriptor is `schnet`, `soap` or `angular-schnet`.
    validation
        Frames with target-level labels. `omfml` fits its coefficients on them; all methods take their error from them.
    coefficients
        How `omfml` and `nn` fit theirs: `ols` (the default with `validation`), `ridge` (the default without), `lasso`,
        or a norm's p. `ridge:ALPHA` and `lasso:ALPHA` fix the penalty.
    symmetry
        Whether to sum the kernel over one molecule's symmetric atom orders. On, except for `coulomb`.
    pooling
        `sum` or `average` over atoms. By default an extensive property is summed, and any other is averaged.
        A network also has `max`, `softmax`, `coefficient`, `wa` and `owa`, and weights its average by default.
    exact_limit
        The most labels (values and force components) of a level that are solved exactly. Conjugate gradients add
        the rest. By default 20,000, or fewer where memory is short.
    like
        An earlier model of such data. Each level keeps its descriptor and kernel, and the search starts from there.
    network
        The fields of `NetworkOptions`.
    """
    method, options = _method(method, descriptor, pooling), NetworkOptions(**network)
    combine = default_fit(coefficients, validation is not None)
    of_kernels = {"kernel": kernel, "sigma": sigma, "regularization": regularization, "symmetry": symmetry}
    given = {"descriptor": getattr(descriptor, "name", descriptor), "pooling": pooling, **of_kernels}
    given = {name: np.asarray(value).item() for name, value in given.items() if value is not None}
    if coefficients is not None and method not in ("omfml", "nn"):
        raise InputError(f"The method {method} has no coefficient fit to choose. Add --method omfml.")
    if network and method not in ("auto", "nn"):
        raise InputError(f"The method {method} has no {', '.join(network)}. Leave that out, or give --method nn.")
    if method == "nn" and (
        stray := [name for name in of_kernels if name in given] + ["exact limit"] * bool(exact_limit)
    ):
        raise InputError(f"A network has no {', '.join(stray)}. Leave that out, or give another method.")
    data = as_dataset(data, property, levels, forces, seed)
    if method == "krr":
        data = data.select([data.target])
    networks = None
    if method == "nn":
        networks = _networks(data, descriptor, pooling, options, seed)
        setup = Setup(
            replace(data, forces={}), "atom-centred", pooling="sum" if networks.pooling == "sum" else "average"
        )
    else:
        setup = Setup(data, descriptor, kernel, sigma, regularization, symmetry, pooling, seed, exact_limit)
    if like is not None:
        setup.search.earlier = like.info["kernels"]
    held = None if validation is None else setup.held_out(validation)
    if networks:
        fit = networks.fit(setup.levels, data.levels, combine, held)[0]
        fit.notes += ["A network neither learns nor gives forces. The kernel methods do."] * bool(data.forces)
    elif method in ("auto", "cokriging"):
        networks, notes = _rival(setup.data, network, seed) if method == "auto" and not given else (None, [])
        method, fit = "cokriging", cokriging(setup.levels, setup.search, networks)
        if not networks and (idle := sorted(network.keys() - {"checkpoint"})):
            notes.append(f"No network was tried, so these had no effect: {', '.join(idle)}. --method nn trains one.")
        fit.notes += notes
    else:
        fit = mfml(setup.levels, setup.search, combine if method == "omfml" else None, held)
    model = setup.model(fit, method)
    given |= {} if coefficients is None else {"coefficients": np.asarray(coefficients).item()}
    if fit.network:
        model.info["network"] = fit.network
        given |= {name: value for name, value in options.recipe.items() if name in network}
        given |= {} if method == "nn" else {"method": "auto"}
    model.info |= {"options": given, "validation": 0 if held is None else len(held.frames)}
    if validation is not None and method in ("cokriging", "nn"):
        _calibrate(model, validation)
    if networks:
        networks.tidy()
    return model


def _method(method: str, descriptor: str | Descriptor | None, pooling: str | None) -> str:
    """Its stored name. Naming what only a network has asks for one."""
    if (method := method.lower()) not in METHODS:
        raise unknown("method", method, METHODS)
    if pooling is not None and pooling.lower() not in POOLINGS:
        raise unknown("pooling", pooling, POOLINGS)
    represented = isinstance(descriptor, str) and descriptor.lower() in REPRESENTATIONS
    if represented and method not in ("auto", "nn"):
        raise InputError(f"{descriptor} is a network's representation, which {method} cannot use. Give --method nn.")
    return "nn" if method == "auto" and (represented or (pooling or "sum").lower() not in KERNEL_POOLINGS) else method


def _networks(
    data: Dataset, descriptor: str | Descriptor | None, pooling: str | None, options: NetworkOptions, seed: int
) -> Networks:
    """The network that the options ask for."""
    representation = str(descriptor or REPRESENTATIONS[0]).lower()
    if representation not in REPRESENTATIONS:
        raise unknown("representation for a network", representation, REPRESENTATIONS)
    if data.property == "dipole":
        raise InputError("A network learns one number per molecule, and a dipole has three. Leave --method out.")
    fractions = fractions_of(data.frames, data.property, data.levels)
    pooling = (pooling or ("sum" if data.extensive else "wa" if fractions is None else "owa")).lower()
    if pooling == "coefficient" and fractions is None:
        raise InputError(
            f"Coefficient pooling needs {data.property}_fraction, which no frame has. "
            "Add it with omfml generate, or give --pooling wa."
        )
    return Networks(representation, pooling, options, fractions, seed)


def _rival(data: Dataset, options: Mapping[str, Any], seed: int) -> tuple[Networks | None, list[str]]:
    """The network that `auto` tries beside the kernels, for an intensive property of many molecules; and notes."""
    if data.extensive or data.forces or data.property == "dipole" or data.frames.uniform:
        return None, []
    if len(np.unique(data.blocks)) < _RIVAL_MOLECULES:
        return None, []
    if find_spec("torch") is None:
        return None, ["With the nn extra installed, a network would be tried too, and often does better on such data."]
    own = {**_RIVAL, "epochs": min(max(_RIVAL_SAMPLES // len(data), 30), 200), **options}
    return _networks(data, "angular-schnet", None, NetworkOptions(**own), seed), []


def _calibrate(model: Model, validation: Dataset | FrameSource) -> None:
    """Take the model's expected error, and the size of its error bars, from a validation set."""
    frames, values, _ = reference_labels(validation, model.property, model.target)
    prediction = model.serve(frames, uncertainty=True)
    residuals = (values - prediction.values).reshape(len(frames), -1)
    factor = float(np.mean(residuals.T**2 / (np.asarray(prediction.uncertainty) ** 2 + 1e-300)))
    for stage in model.stages:
        stage.variance = stage.variance and rescaled(stage.variance, factor)
    model.info["error"] = float(np.abs(residuals).mean())
