"""Choosing descriptor, kernel, widths and regularization by restricted marginal likelihood, on a subset."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from omfml_ase.covariance import Covariance
from omfml_ase.fit.candidates import Candidate
from omfml_ase.fit.descent import Optimum, Posterior
from omfml_ase.fit.likelihood import Settings, span_of
from omfml_ase.fit.observations import Observations
from omfml_ase.parallel import one_blas_thread, run_all
from qc_gen.base.errors import InputError
from qc_gen.base.frames import Array
from qc_gen.base.progress import progress

MIN_FRAMES = 4
_ROWS, _SCREENING = 1000, 0.4  # The subset's size, and the share of it on which all candidates are compared.
_LARGE = 8000  # Beyond so many rows, the fit itself takes long enough to pay for a larger subset.


@dataclass
class Search:
    """What may be chosen, and what the user has fixed.

    Attributes
    ----------
    earlier
        Level -> the `Settings.record` of an earlier fit. That level keeps its descriptor and kernel, and starts from
        its other settings.
    """

    candidates: list[Candidate]
    sigma: float | None = None
    regularization: float | None = None
    seed: int = 0
    earlier: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    def __call__(self, observations: Observations, rows: Array, columns: Array, labels: Array, level: str) -> Settings:
        """The best settings for `labels` at the observations `rows`, given regressors `columns` (rows, any)."""
        if len(self.candidates) == 1 and self.sigma is not None and self.regularization is not None:
            covariance = replace(self.candidates[0].covariance, sigma=self.sigma)
            return Settings(covariance, self.regularization, self.regularization)
        owners = observations.owners[rows]
        frames = np.random.default_rng(self.seed).permutation(np.unique(owners))
        needed = max(MIN_FRAMES, len(frames) + span_of(columns)[0].shape[1] + 3 - len(rows))
        if len(frames) < needed:
            raise InputError(f"{level} has too few frames to choose a kernel: {len(frames)}. Give at least {needed}.")

        def posteriors(candidates: list[Candidate], share: float) -> list[Posterior]:
            count = min(_affordable(own.covariance, observations, rows, frames, share) for own in candidates)
            kept = np.isin(owners, frames[:count])
            part = observations, rows[kept], columns[kept], labels[kept]
            return [Posterior(own, self.sigma, self.regularization, *part) for own in candidates]

        with one_blas_thread(), progress(f"Choosing the kernel of {level}", 4) as advance:
            if not (finalists := self._as_before(level)):
                plain = posteriors([replace(own, classes=None) for own in self.candidates], _SCREENING)
                finalists = _finalists(self.candidates, run_all(lambda own: own.descend(own.start(), 4), plain))
            advance(1)
            # Classes of features can turn the ranking round, which two steps are enough to show.
            runners = posteriors([candidate for candidate, _ in finalists], np.clip(len(rows) / _LARGE, 1.0, 2.5))
            optima = [own.descend(own.start(near), 2) for own, (_, near) in zip(runners, finalists, strict=True)]
            advance(2)
            first = int(np.argmin([optimum.cost for optimum in optima]))
            best = runners[first].descend(optima[first], 10)
            advance(1)
        # Each setting that the labels determine flatters the likelihood of the frames it was chosen on by about 1.
        optimism = math.exp(min(best.determined / len(rows), 0.5))
        return replace(best.settings, optimism=optimism, point=tuple(best.point.tolist()))

    def _as_before(self, level: str) -> list[tuple[Candidate, Array]]:
        record = self.earlier.get(level, {})
        return [
            (candidate, np.array(record["point"]))
            for candidate in self.candidates
            if record.get("point") and record["candidate"] == candidate.covariance.identity
        ]


def _finalists(candidates: list[Candidate], optima: list[Optimum]) -> list[tuple[Candidate, Array]]:
    """The best candidate, and the best with another descriptor or, failing that, the second best; with their points."""
    descriptors = [candidate.covariance.identity.partition(" ")[2] for candidate in candidates]
    first, *others = np.argsort([optimum.cost for optimum in optima], kind="stable")
    others.sort(key=lambda index: descriptors[index] == descriptors[first])
    return [(candidates[index], optima[index].point) for index in (first, *others[:1])]


def _affordable(covariance: Covariance, observations: Observations, rows: Array, frames: Array, share: float) -> int:
    """How many of the frames make a `share` of the largest matrix that is built and factored in a moment."""
    per_frame = np.bincount(observations.owners[rows], minlength=len(observations.frames))[frames]
    if covariance.descriptor.local:
        sizes = observations.frames.sizes[frames]
        work = np.where(per_frame > observations.width, sizes**1.5 / 1400, sizes / 5000)
    else:
        work = per_frame * math.sqrt(covariance.copies) / 3000
    return max(int((np.cumsum(np.maximum(work, per_frame / _ROWS)) <= share).sum()), 2 * MIN_FRAMES)
