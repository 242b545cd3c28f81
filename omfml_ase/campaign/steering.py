"""A run that chooses its own levels and counts: train, explore, plan, label, and again."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import takewhile

import numpy as np
from ase import units

from omfml_ase.campaign.choosing import choose_frames
from omfml_ase.campaign.exploration import WALKERS, explore
from omfml_ase.campaign.folder import Round
from omfml_ase.campaign.pilot import FEWEST_HELD_OUT, run_pilot
from omfml_ase.campaign.pool import EXPLORED, SAMPLED, Pool
from omfml_ase.campaign.result import Result, describe_counts, labelled, row_counts, training_set
from omfml_ase.campaign.spending import Spending
from omfml_ase.dataset import Dataset
from omfml_ase.model import Model
from omfml_ase.modelfile import load
from omfml_ase.planning.goal import FINEST_ERROR, NO_MORE_DIGITS, NO_MORE_FRAMES, duration
from omfml_ase.planning.planner import Plan, Planner
from omfml_ase.summary import milli
from omfml_ase.training import train
from qc_gen.base.errors import InputError
from qc_gen.base.frames import Array
from qc_gen.base.keys import unit_of

# The time spent grows by about this factor in each round, so that no plan looks far beyond what has been measured.
_GROWTH, _LEAST_GROWTH = 2.0, 1.3
# While the target level has fewer frames than this, plans rest on little, and are corrected more often. Not so
# towards a target error, where each round is one more chance to stop on an estimate that is low by luck.
_EARLY_GROWTH, _EARLY_FRAMES = 1.4, 32
# Shares of the time: for held-out labels, for mending unstable dynamics, and too little to be worth another round.
_HELD_OUT_SHARE, _REPAIR_SHARE, _NEGLIGIBLE_SHARE = 0.1, 0.04, 0.05
# As far as the budget allows, at least so many frames are held out, or as many as take so many seconds.
_USUAL_HELD_OUT, _HELD_OUT_SECONDS, _MOST_HELD_OUT = 8, 1.0, 64
# Until the target level has so many labels, it gets at least this share of each round.
_TRUSTED_FRAMES, _TARGET_SHARE = 12, 0.3
_MOST_REPAIRS = 6
_PICOSECONDS, _SHORT_SHARE = 200.0, 0.1
# A kernel that was chosen on fewer labels than this is chosen again, rather than only tuned.
_SETTLED_ROWS = 150
_NO_BUDGET = "the budget is spent"


class Steering:
    """One such run. All that it has found is in the store and the record, so it can start again at any point."""

    def __init__(self, pool: Pool, say: Callable[[str], None]) -> None:
        self._pool, self._say, self._labels = pool, say, pool.labels
        self._config, self._folder, self._record = pool.labels.config, pool.labels.folder, pool.labels.folder.record
        self._spending, self._target = Spending(pool.labels), pool.labels.config.hierarchy()[-1]

    def run(self) -> Result:
        """Label and train until the goal is met. Only then do the held-out frames get their labels."""
        rounds = self._record.rounds
        model = load(self._folder.checkpoint) if rounds and self._folder.checkpoint.exists() else None
        if not self._record.levels:
            self._record.levels = run_pilot(self._pool, self._spending, self._say)
        if model is None or not rounds[-1].verdict:
            model = self._loop(model)
        last = rounds[-1]
        held = self._held_out(last.seconds)
        self._spending.buy({self._target: held}, reserve=-_NEGLIGIBLE_SHARE * (self._config.budget or 0.0))
        if not self._labels.has(self._target)[held].any() and self._labels.possible(self._target, False)[held].any():
            raise InputError(
                f"{duration(self._labels.spent)} is spent, which leaves nothing to test with. Raise the budget."
            )
        held = labelled(self._labels, self._target, held, 1)
        return Result(model, self._data(list(last.counts)), self._labels.frames.take(held), self._notes(last))

    def _loop(self, model: Model | None) -> Model:
        """Rounds of labels for accuracy, until there is a verdict; then rounds that mend the dynamics, if need be."""
        rounds, verdict, repairs = self._record.rounds, "", 0
        levels = [level for level in self._record.levels if not rounds or level in rounds[-1].counts]
        while True:
            model, planner, now = self._fit(levels, model)
            verdict = verdict or self._verdict(now)
            if not verdict:
                self._explore(model, now, _SHORT_SHARE)
                self._keep(model, now)
                plan = self._insured(planner, self._next_plan(planner, now), now)
                if not self._label(model, plan, _REPAIR_SHARE):
                    cause = NO_MORE_FRAMES if plan.exhausted or not self._config.budget else _NO_BUDGET
                    verdict = self._stopped(NO_MORE_DIGITS if plan.error <= FINEST_ERROR else cause)
            if verdict:
                self._explore(model, now, 1.0)
                self._keep(model, now)
                plan = planner.plan(min(self._room(0.0) / 2, _REPAIR_SHARE * now.seconds))
                if not (now.escapes and (repairs := repairs + 1) <= _MOST_REPAIRS and self._label(model, plan, 0.0)):
                    now.verdict = verdict
                    self._folder.save()
                    return model
            levels = list(plan.counts)

    def _fit(self, levels: Sequence[str], earlier: Model | None) -> tuple[Model, Planner, Round]:
        spending = self._spending
        model = train(self._data(levels), method="cokriging", seed=self._config.seed, like=_settled(earlier))
        data = self._data(self._record.levels, all_forces=True)
        sampled = self._labels.frames.take(self._pool.of(SAMPLED))
        planner = Planner(
            data, model, spending.free, spending.force_ratios, self._most, sampled, partial_forces=True, cautious=True
        )
        counts, forces = model.info["counts"], model.info["force_counts"]
        now = Round(seconds=self._labels.spent, error=planner.present_error, counts=counts, forces=forces)
        return model, planner, now

    def _label(self, model: Model, plan: Plan, repair_share: float) -> bool:
        """Carry out a plan, and say whether there was anything to compute."""
        before, wanted = self._labels.spent, choose_frames(self._pool, self._spending, model, plan)
        self._spending.buy(wanted, plan.forces, self._reserve(repair_share))
        return self._labels.spent > before

    def _data(self, levels: Sequence[str], all_forces: bool = False) -> Dataset:
        """The labels of some levels. Forces are used from the cheapest level up, as far as there are some."""
        training = self._pool.training

        def has_forces(level: str) -> bool:
            return self._config.allows_forces(level) and bool(self._labels.has_forces(level)[training].any())

        forces = list((filter if all_forces else takewhile)(has_forces, levels))
        return training_set(self._labels, dict.fromkeys(levels, training), forces)

    def _verdict(self, now: Round) -> str:
        """Why no more labels are needed or to be had; empty while they are."""
        if now.error <= self._aim(now):
            return "The target error is reached, by the run's own estimate."
        if now.error <= FINEST_ERROR:
            return self._stopped(NO_MORE_DIGITS)
        if self._room(_REPAIR_SHARE) < _NEGLIGIBLE_SHARE * self._spending.budget:
            return self._stopped(_NO_BUDGET)
        # The first rounds are left out, since their errors rest on few frames.
        earlier = [own.error for own in self._record.rounds[2:] if own.seconds < now.seconds / 6]
        if self._config.budget is None and earlier and now.error > 0.85 * earlier[-1]:
            return self._stopped("six times the labels have hardly lowered the error")
        return ""

    def _stopped(self, cause: str) -> str:
        goal = self._config.target_error
        return f"The target error of {milli(goal, self._unit)} is out of reach: {cause}." if goal else f"Done: {cause}."

    @property
    def _unit(self) -> str:
        return unit_of(self._config.property)

    def _aim(self, now: Round) -> float:
        """The expected error that meets the target, allowing for the scatter of an estimate from so few frames."""
        return (self._config.target_error or 0.0) / (1 + 0.7 / math.sqrt(now.counts[self._target]))

    def _next_plan(self, planner: Planner, now: Round) -> Plan:
        """The levels and forces that suit the end of the run, with the counts of the next round."""
        room = self._room(_REPAIR_SHARE)
        last = planner.plan(room, 0.9 * self._aim(now))
        if self._config.budget is None and not last.exhausted:
            self._say(f"{'':10}the target error may need about {duration(now.seconds + last.seconds)} in all")
        ratio = 1 + last.seconds / now.seconds
        early = self._config.target_error is None and now.counts[self._target] < _EARLY_FRAMES
        steps = max(1, round(math.log(ratio, _EARLY_GROWTH if early else _GROWTH)))
        if steps == 1 and ratio >= _LEAST_GROWTH:
            return last
        growth = max(ratio ** (1 / steps), _LEAST_GROWTH)
        while True:
            seconds = min(room, now.seconds * (growth - 1))
            if (plan := planner.plan(seconds, like=last)).seconds > 0 or plan.exhausted or seconds == room:
                return plan
            growth *= _LEAST_GROWTH

    def _insured(self, planner: Planner, plan: Plan, now: Round) -> Plan:
        """While the target level has few labels, it gets a share of each round, however well it seems to be learned."""
        price, done = self._target_price, now.counts[self._target]
        least = min(_TRUSTED_FRAMES, done + int(_TARGET_SHARE * plan.seconds / price))
        # With forces, the plan counts the frames that have them, and each of those is many labels.
        if least <= plan.counts[self._target] or self._target in plan.forces:
            return plan
        plan = planner.plan(plan.seconds - (least - plan.counts[self._target]) * price, like=plan)
        return replace(plan, counts={level: max(count, least) for level, count in plan.counts.items()})

    @property
    def _target_price(self) -> float:
        return float(self._spending.price(self._target)[self._pool.training].mean())

    def _most(self, level: str, forces: bool) -> float:
        if forces and not self._config.allows_forces(level):
            return 0
        return math.inf if self._pool.endless else int(self._labels.possible(level, forces)[self._pool.training].sum())

    def _room(self, repair_share: float) -> float:
        """The seconds that are left for training labels."""
        return self._spending.budget - self._labels.spent - self._reserve(repair_share)

    def _reserve(self, repair_share: float) -> float:
        if self._config.budget is None:
            return 0.0
        held = self._held_out((1 - _HELD_OUT_SHARE) * self._config.budget)
        repairs = repair_share * self._config.budget * (self._picoseconds > 0)
        return float(self._spending.missing([self._target], [])[held].sum()) + repairs

    def _held_out(self, seconds: float) -> Array:
        """The frames to test on, after so many seconds of training labels. No label of theirs enters the choice."""
        pool, price = self._pool, self._target_price
        wish = max(_HELD_OUT_SHARE * seconds / (1 - _HELD_OUT_SHARE), _USUAL_HELD_OUT * price, _HELD_OUT_SECONDS)
        count = np.clip(
            round(min(wish, _HELD_OUT_SHARE * self._spending.budget) / price), FEWEST_HELD_OUT, _MOST_HELD_OUT
        )
        return pool.held_out(self._config.held_out or int(count), self._target)

    @property
    def _picoseconds(self) -> float:
        if self._config.property != "energy" or not self._pool.thermal:
            return 0.0
        return _PICOSECONDS if self._config.explore is None else self._config.explore

    def _explore(self, model: Model, now: Round, share: float) -> None:
        """Run a `share` of the dynamics, note how it went, and add the frames that the model is unsure of."""
        config, pool = self._config, self._pool
        # A model that errs by several kT goes where the molecule never would. The last one is tried all the same.
        if not self._picoseconds or (share < 1 and now.error > 2 * units.kB * config.temperature):
            return
        seed = [config.seed, *now.counts.values()]
        starts = self._labels.frames.take(np.random.default_rng(seed).choice(pool.of(SAMPLED), WALKERS))
        found = explore(model, starts, config.temperature, share * self._picoseconds, seed)
        now.explored, now.escapes = found.picoseconds, found.escapes
        if count := min(len(found.frames), 1 + max(now.counts.values()) // 4):
            pool.add(found.frames.take(np.arange(count)), EXPLORED)

    def _keep(self, model: Model, now: Round) -> None:
        """Write the round down, and show it unless that has been done."""
        rounds = self._record.rounds
        shown = bool(rounds) and rounds[-1] is now
        rounds[:] = [*(own for own in rounds if own.seconds < now.seconds), now]
        model.save(self._folder.checkpoint)
        self._folder.save()
        if not shown:
            error, counts = milli(now.error, self._unit), describe_counts(now.counts, now.forces)
            self._say(f"{duration(now.seconds):>8}: expected error {error}, from {counts}")
        if now.explored:
            self._say(f"{'':10}{now.escapes} of {WALKERS} walkers escaped in {now.explored:.0f} ps of dynamics")

    def _notes(self, last: Round) -> list[str]:
        where = f"{last.explored:.0f} ps of dynamics at {self._config.temperature:g} K"
        if last.escapes:
            advice = "Long simulations may stop with an error. Raise the budget, or lower the target error."
            return [last.verdict, f"Not stable: {last.escapes} of {WALKERS} walkers escaped in {where}. {advice}"]
        return [last.verdict, *[f"The model held {where}."] * bool(last.explored)]


def _settled(model: Model | None) -> Model | None:
    """The model with only those kernels that were chosen on enough labels to be kept."""
    if model is None:
        return None
    settled = [level for level, rows in row_counts(model).items() if rows >= _SETTLED_ROWS]
    return replace(model, info=model.info | {"kernels": {level: model.info["kernels"][level] for level in settled}})
