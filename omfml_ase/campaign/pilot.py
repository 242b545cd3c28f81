"""The first labels of a run that steers itself: enough to time every level and to compare them."""

from collections.abc import Callable
from itertools import takewhile

import numpy as np
from scipy.linalg import qr

from omfml_ase.baseline import Baseline
from omfml_ase.campaign.labels import Labels
from omfml_ase.campaign.pool import SAMPLED, Pool
from omfml_ase.campaign.result import labelled, training_set
from omfml_ase.campaign.spending import Spending
from omfml_ase.dataset import EXTENSIVE
from omfml_ase.planning.curves import COMPONENT_WORTH, internal_coordinates
from omfml_ase.planning.goal import duration
from omfml_ase.planning.planner import forces_help
from omfml_ase.planning.selection import most_useful
from omfml_ase.training import train
from qc_gen.base.errors import InputError
from qc_gen.base.frames import Array

FEWEST_HELD_OUT = 3
# Target-level frames: the fewest that carry a regression on another level, and the number where there is time for them.
_FEWEST, _USUAL = 5, 8
# A cheaper level gets more frames, up to so many, for the time of one target-level label or for a share of the budget.
_CHEAP_FRAMES, _EXTRA_SHARE = 32, 0.025
# The pilot's share of a budget, and the most that a cheaper level may cost beside the target.
_SHARE, _CHEAP = 0.2, 0.7
_ATTEMPTS = 3
# Forces are tried where they promise so many times the information per second, for the time of so many target labels.
_FORCE_GAIN, _FORCE_LABELS = 1.5, 1.5


def run_pilot(pool: Pool, spending: Spending, say: Callable[[str], None]) -> list[str]:
    """Label a few frames at each level of the config's hierarchy, and give those that can be used, cheapest first."""
    labels, config = pool.labels, pool.labels.config
    *cheaper, target = config.hierarchy()
    frames, unknowns = _first_frames(pool)
    fewest = _FEWEST + unknowns
    if len(frames) < fewest:
        raise InputError(
            f"{fewest} frames are needed besides those held out, and the source has {len(frames)}. Give more."
        )
    first = frames[:fewest]
    _time(spending, target, first)
    price, alone = float(spending.price(target)[first].mean()), float(spending.missing([target], [])[first].sum())
    needed = labels.spent + alone + (FEWEST_HELD_OUT + 0.5) * price
    if alone and needed > spending.budget:
        raise InputError(
            f"The budget of {duration(spending.budget)} is too small: a {target} label takes about {duration(price)}, "
            f"{fewest + FEWEST_HELD_OUT} are needed to train and to test, and {duration(labels.spent)} is spent. "
            f"Give at least {duration(1.5 * needed)}."
        )
    levels, spare = list[str](), max(spending.budget - needed, 0.0)
    for level in cheaper:
        try:
            if spare > price / 2 or labels.has(level)[first].any():
                _time(spending, level, first)
        except InputError as error:
            say(f"Going on without {level}. {error}")
            continue
        cost = float(spending.missing([level, target], [])[first].sum()) - alone
        if not cost <= spare / 2:
            say(f"Going on without {level}, which the budget has no room for.")
        elif spending.price(level)[first].mean() > _CHEAP * price:
            say(f"Going on without {level}, which is hardly cheaper than {target}.")
        else:
            levels, spare = [*levels, level], spare - cost
    levels.sort(key=lambda level: spending.price(level)[first].mean())
    _label(spending, [*levels, target], frames, unknowns)
    labelled(labels, target, pool.training, fewest - 1)
    return [level for level in (*levels, target) if labels.has(level)[pool.training].sum() >= fewest - 1]


def _first_frames(pool: Pool) -> tuple[Array, int]:
    """Frames in their order, but first those that show every element; and how many references that adds."""
    pool.first(SAMPLED, 2 * _CHEAP_FRAMES)
    order = pool.of(SAMPLED)
    frames = pool.labels.frames.take(order)
    counts = Baseline(np.unique(frames.numbers).tolist(), "sum").design(frames)
    rank = int(np.linalg.matrix_rank(counts))
    # The weights keep the draw's order among equals, and favour small molecules.
    weights = 1 / counts.sum(axis=1) ** 2 / (1 + 1e-6 * np.arange(len(order)))
    spanning = order[qr((counts * weights[:, None]).T, mode="r", pivoting=True)[1][:rank]]
    first = np.concatenate([spanning, order[~np.isin(order, spanning)]])
    return first, (rank - 1) * (pool.labels.config.property in EXTENSIVE)


def _time(spending: Spending, level: str, frames: Array) -> None:
    """Get one label, trying the smallest frames first."""
    labels = spending.labels
    frames = frames[np.argsort(labels.frames.sizes[frames], kind="stable")]
    for frame in frames[labels.possible(level, False)[frames]][:_ATTEMPTS]:
        if not labels.has(level)[frames].any() and labels.spent < spending.budget:
            labels.compute({level: np.array([frame])}, timeout=spending.timeout)
    if labels.spent >= spending.budget and not labels.has(level)[frames].any():
        raise InputError(f"The budget of {duration(spending.budget)} was spent before {level} had a label. Raise it.")
    labelled(labels, level, frames, 1)


def _label(spending: Spending, levels: list[str], frames: Array, unknowns: int) -> None:
    """All levels on a few frames, with forces where they look worth timing, and the cheaper levels on some more."""
    labels = spending.labels
    frames = frames[np.all([labels.possible(level, False)[frames] for level in levels], axis=0)]
    prices = [float(spending.price(level)[frames].mean()) for level in levels]
    affordable = int((np.cumsum(spending.missing(levels, [])[frames]) <= _SHARE * spending.budget).sum())
    count, reserve = int(np.clip(affordable, _FEWEST + unknowns, _USUAL + unknowns)), FEWEST_HELD_OUT * prices[-1]
    extra, most = min(prices[-1], _EXTRA_SHARE * spending.budget), max(_CHEAP_FRAMES, count)
    counts = [*(min(count + int(extra / price), most) for price in prices[:-1]), count]
    promising = _promising(spending, levels, frames, _FORCE_LABELS * prices[-1] / count)
    free = list(takewhile(lambda level: spending.force_ratios[level] == 1, promising))
    if len(levels) > 1 and labels.frames.uniform:
        spending.buy({levels[0]: frames[: counts[0]]}, free, reserve)
        frames = _best_first(labels, levels[0], levels[-1], frames[:most])
    if promising != free:
        promising = promising[: len(free) + 1]  # Whether dearer gradients pay is for the plans to say.
        values = float(spending.missing(levels, [])[frames[:count]].sum())
        spending.buy(dict.fromkeys(promising, frames[:count]), promising, reserve + values)
    spending.buy({level: frames[:own] for level, own in zip(levels, counts, strict=True)}, free, reserve)


def _best_first(labels: Labels, cheapest: str, target: str, frames: Array) -> Array:
    """The frames with a target-level label, then the others by their use to a model of the cheapest level.

    A small budget buys few target-level labels after the pilot's, and a few random frames may lie close together.
    """
    if labels.has(cheapest)[frames].sum() < _FEWEST:
        return frames
    model = train(training_set(labels, {cheapest: frames}, []), method="cokriging", seed=labels.config.seed)
    done, alike = labels.has(target)[frames], np.ones(len(labels.frames))
    known, options = frames[done], frames[~done]
    best = most_useful(model, cheapest, labels.frames, known, options, alike, len(options) - 1)
    return np.concatenate([known, best, options[~np.isin(options, best)]])


def _promising(spending: Spending, levels: list[str], frames: Array, most_seconds: float) -> list[str]:
    """From the cheapest up, the levels whose forces are likely to pay, and take at most so long on a frame."""
    labels, config, ratios = spending.labels, spending.labels.config, spending.force_ratios
    worth = 1 + COMPONENT_WORTH * internal_coordinates(labels.frames)

    def pays(level: str) -> bool:
        ratio = ratios.get(level, np.inf) if config.allows_forces(level) else np.inf
        quick = spending.price(level, True)[frames].mean() <= most_seconds
        return ratio == 1 or (quick and _FORCE_GAIN * ratio <= worth)

    return list(takewhile(pays, levels)) if forces_help(labels.frames, config.property) else []
