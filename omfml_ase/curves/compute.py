"""From data and options to learning curves, by section 2.4 of the o-MFML paper."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from omfml_ase.curves.draws import Sample, Scorer
from omfml_ase.curves.results import METHOD_NAMES, Curves, Point
from omfml_ase.curves.sizes import curve_counts
from omfml_ase.dataset import Dataset, as_dataset, nested_draw
from omfml_ase.diagnostics.hierarchy import label_seconds
from omfml_ase.evaluation import evaluate, reference_labels
from omfml_ase.fit.coefficients import default_fit
from omfml_ase.fit.levels import Levels
from omfml_ase.fit.likelihood import Settings
from omfml_ase.fit.mfml import choose_settings
from omfml_ase.localization import fractions_of, in_class, locality
from omfml_ase.nn.options import POOLINGS, REPRESENTATIONS, NetworkOptions
from omfml_ase.preparation import KERNEL_POOLINGS, Setup
from omfml_ase.summary import describe_kernel
from omfml_ase.training import METHODS, train
from qc_gen.base.counts import LevelCounts, level_counts
from qc_gen.base.errors import InputError, unknown
from qc_gen.base.frames import Array, Frames
from qc_gen.base.keys import unit_of
from qc_gen.base.progress import progress
from qc_gen.base.read import FrameSource

PAPER_METHODS = ("krr", "mfml", "omfml")
Masks = dict[str, Array]


def learning_curves(
    data: Dataset | FrameSource,
    test: Dataset | FrameSource,
    *,
    property: str | None = None,
    levels: LevelCounts | None = None,
    methods: Iterable[str] = PAPER_METHODS,
    baselines: Iterable[str] = (),
    sizes: Iterable[int] = (),
    scaling: float = 2.0,
    draws: int = 10,
    only: str | None = None,
    validation: Dataset | FrameSource | None = None,
    coefficients: str | float | None = None,
    forces: bool | Iterable[str] = True,
    seed: int = 0,
    **options: Any,
) -> Curves:
    """The test errors of some methods, at several sizes and from several baselines, on different nested draws.

    Parameters
    ----------
    levels
        As for `train`. Counts set the curves' last point, and the ratios between the levels at every point.
    methods
        Of `train`'s. KRR, MFML and o-MFML choose what is left open of their kernel once; co-kriging does in each fit.
    baselines
        The cheapest levels to start from. By default every one for MFML and o-MFML, and the first for the others.
    sizes
        The target's counts. By default, halvings down to 2. A baseline's curve ends where its labels do.
    scaling
        A level without a count has this many times the frames of the next.
    draws, seed
        Draw i has the frames that `train` takes with the seed `seed` + i.
    only
        Test on the frames whose orbital is `localized`, or `delocalized`.
    property, validation, coefficients, forces, options
        As for `train`.
    """
    methods = _methods(methods, coefficients)
    if draws < 1:
        raise InputError(f"There are {draws} draws. Ask for at least one; the paper has 10.")
    largest = level_counts(levels or [])
    data = as_dataset(data, property, list(largest), forces, seed)  # Without counts: all the labels to draw from.
    starts = _baselines(data, baselines)
    counts = curve_counts(data.counts, largest or dict.fromkeys(data.levels), sizes, scaling)
    masks = {level: data.mask(level) for level in data.levels}
    drawn = [
        [nested_draw({level: masks[level] for level in own}, dict(own), seed + draw) for own in counts]
        for draw in range(draws)
    ]
    test = _reference(test, data, "test", only)
    validation = _reference(validation, data, "validation") if validation is not None and "omfml" in methods else None
    curves = Curves(data.levels, unit_of(data.property), [], [])
    of_kernels, of_network = _options_by_kind(options, methods)
    if set(methods) & set(PAPER_METHODS):
        setup = Setup(data, seed=seed, **of_kernels)
        fit = default_fit(coefficients, validation is not None)
        scorer = Scorer(setup, setup.held_out(test), None if validation is None else setup.held_out(validation), fit)
        _add_shared(curves, scorer, drawn, methods, starts or data.levels[:-1], len(validation or ()))
    for method in methods:
        if method not in PAPER_METHODS:
            own = {**(of_network if method == "nn" else of_kernels), "method": method}
            _add_trained(curves, data, test, drawn, starts or data.levels[:1], seed, own)
    if not curves.points:
        cause = "The cheaper levels lack the labels. Ask for smaller sizes, or for krr."
        raise InputError(
            f"No curve has a point. {next((own for own in curves.notes[::-1] if 'no point' in own), cause)}"
        )
    curves.notes += _remarks(curves, data, {"test": test, "validation": validation})
    return curves


def _methods(methods: Iterable[str], coefficients: str | float | None) -> list[str]:
    names = [method.lower() for method in ([methods] if isinstance(methods, str) else methods)]
    for name in names:
        if name not in (*METHOD_NAMES, "auto"):
            raise unknown("method", name, METHODS)
    if coefficients is not None and "omfml" not in names:
        raise InputError("Only omfml has a coefficient fit to choose. Add --method omfml.")
    return list(dict.fromkeys("cokriging" if name == "auto" else name for name in names))


def _options_by_kind(options: dict[str, Any], methods: list[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The kernels' options and the network's. Where both kinds are compared, each gets those that it has."""
    fields = vars(NetworkOptions()).keys()
    if "nn" not in methods and (stray := options.keys() & fields):
        raise InputError(f"Only a network has {', '.join(sorted(stray))}. Leave that out, or add --method nn.")
    if methods == ["nn"] or "nn" not in methods:
        return options, options
    choices = {*REPRESENTATIONS, *POOLINGS} - {*KERNEL_POOLINGS}
    network = {name: value for name, value in options.items() if name in fields or str(value).lower() in choices}
    return {name: value for name, value in options.items() if name not in network}, network


def _baselines(data: Dataset, baselines: Iterable[str]) -> list[str]:
    names = list(level_counts(baselines))
    for name in names:
        if name not in data.levels[:-1]:
            raise unknown("baseline", name, data.levels[:-1])
    return names


def _reference(source: Dataset | FrameSource, data: Dataset, role: str, only: str | None = None) -> Dataset:
    """The frames that have target-level labels, read once."""
    frames, values, _ = reference_labels(source, data.property, data.target)
    if only:
        if (fractions := fractions_of(frames, data.property, data.levels)) is None:
            raise InputError(f"The {role} frames have no {data.property}_fraction to choose by. Generate it for them.")
        chosen, role = np.flatnonzero(in_class(locality(frames, fractions), only)), f"{only} {role}"
        frames, values = frames.take(chosen), values[chosen]
    if len(frames) < 4:
        raise InputError(f"The {role} set has {len(frames)} labels, and at least 4 are needed. Add frames.")
    return replace(data, frames=frames, values={data.target: values}, forces={}, blocks=np.arange(len(frames)))


def _from(drawn: list[Masks], baselines: list[str]) -> Iterator[Masks]:
    """One draw's masks at each size, from each baseline that reaches that size."""
    for masks in drawn:
        levels = list(masks)
        for start, baseline in enumerate(levels):
            if baseline in baselines:
                yield {level: masks[level] for level in levels[start:]}


def _point(method: str, data: Dataset, masks: Masks, validation: int, errors: Iterable[float]) -> Point:
    part = data.masked(masks, [level for level in data.forces if level in masks])
    seconds = sum(label_seconds(part, level) for level in masks) + (validation and validation * data.cost(data.target))
    return Point(method, part.counts, validation, seconds, np.array(list(errors)))


def _add_shared(
    curves: Curves, scorer: Scorer, drawn: list[list[Masks]], methods: list[str], baselines: list[str], validation: int
) -> None:
    """Add the points of KRR, MFML and o-MFML."""
    data, groups = scorer.data, _kernels(curves, scorer, methods, baselines)
    with progress("Learning curves", len(groups) * len(drawn)) as advance:
        for settings, starts in groups:
            draws = [[Sample(masks, starts[next(iter(masks))]) for masks in _from(own, list(starts))] for own in drawn]
            if not draws[0]:
                continue
            errors = zip(*scorer(settings, draws, scorer.setup.search.seed, lambda: advance(1)), strict=True)
            for sample in draws[0]:
                for method in sample.methods:
                    curves.points.append(
                        _point(method, data, sample.masks, validation * (method == "omfml"), next(errors))
                    )
    curves.notes += scorer.notes.values()


def _kernels(
    curves: Curves, scorer: Scorer, methods: list[str], baselines: list[str]
) -> list[tuple[Settings, dict[str, tuple[str, ...]]]]:
    """Each kernel, with baseline -> the methods that use it. KRR chooses its own, from the target's labels."""
    setup, data = scorer.setup, scorer.data
    several = tuple(method for method in PAPER_METHODS[1:] if method in methods and baselines)
    groups: dict[str, tuple[Settings, dict[str, tuple[str, ...]]]] = {}
    if "krr" in methods:
        alone = data.masked({data.target: data.mask(data.target)}, set(data.forces) & {data.target})
        settings = choose_settings(Levels(alone, setup.baseline), setup.search)
        groups[str(settings.record())] = settings, {data.target: ("krr",)}
    if several:
        settings = choose_settings(setup.levels, setup.search)
        groups.setdefault(str(settings.record()), (settings, {}))[1].update(dict.fromkeys(baselines, several))
    for settings, starts in groups.values():
        names = dict.fromkeys(METHOD_NAMES[method] for own in starts.values() for method in own)
        curves.notes.append(f"Kernel of {', '.join(names)}: {describe_kernel(settings.record())}.")
    if any(settings.point for settings, _ in groups.values()):
        curves.notes.append(
            "What was left open of a kernel was chosen once, from all training labels, for every point."
        )
    return list(groups.values())


def _add_trained(
    curves: Curves,
    data: Dataset,
    test: Dataset,
    drawn: list[list[Masks]],
    baselines: list[str],
    seed: int,
    options: Mapping[str, Any],
) -> None:
    """Add the points of co-kriging or a network, a `train` each. One that a draw is too small for is left out."""
    method = options["method"]
    samples = list(zip(*(_from(own, baselines) for own in drawn), strict=True))

    def error(masks: Masks, draw: int, advance: Callable[[float], None]) -> float:
        part = data.masked(masks, set(data.forces) & set(masks)).select()
        found = evaluate(train(part, seed=seed + draw, **options), test).summary()["mae"]
        advance(1)
        return found

    with progress(f"Learning curves: {METHOD_NAMES[method]}", len(samples) * len(drawn)) as advance:
        for draws in samples:
            try:
                errors = [error(masks, draw, advance) for draw, masks in enumerate(draws)]
            except InputError as cause:
                curves.notes.append(
                    f"{METHOD_NAMES[method]} has no point at {draws[0][data.target].sum()} samples. {cause}"
                )
            else:
                curves.points.append(_point(method, data, draws[0], 0, errors))


def _remarks(curves: Curves, data: Dataset, others: Mapping[str, Dataset | None]) -> Iterator[str]:
    """What a reader of the curves should know of the data."""
    known = set(_geometries(data.frames))
    for role, other in others.items():
        if other and (shared := sum(geometry in known for geometry in _geometries(other.frames))):
            yield f"The training data holds {shared} of the {role} frames too, which flatters the fit to them."
    if any(np.isnan(point.seconds) for point in curves.points):
        yield "Curves against CPU time need each level's cost. State it with omfml import --cost or --force-cost."


def _geometries(frames: Frames) -> list[tuple[float, ...]]:
    """A fingerprint of each frame's coordinates."""
    return list(map(tuple, np.add.reduceat(np.abs(frames.positions.round(5)), frames.offsets[:-1]).tolist()))
