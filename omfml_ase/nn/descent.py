"""Adam on a network's parameters, with the paper's schedule."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import torch

from omfml_ase.nn.batch import Batches
from omfml_ase.nn.layers import forward
from omfml_ase.nn.network import Network
from omfml_ase.nn.options import NetworkOptions
from omfml_ase.nn.tensors import backend_on, tensors_of
from omfml_ase.parallel import spans
from qc_gen.base.errors import InputError
from qc_gen.base.frames import Array
from qc_gen.base.progress import progress
from qc_gen.base.resources import available_cores

_DECAY, _PLATEAU, _LEAST_RATE = 0.8, 10, 1e-6
_PATIENCE = 30  # Epochs without a better validation loss, after which training ends.
_AVERAGED_STEPS = 300
_SAVE_SECONDS = 30.0
_MAX_THREADS = 8  # The matrices are too small for more.
_ADAM = ("step", "exp_avg", "exp_avg_sq")

Tensors = dict[str, torch.Tensor]


@dataclass
class Task:
    """What a network is to learn.

    Attributes
    ----------
    labels : (frames, levels)
        Less their baselines. NaN where there is none.
    fractions : (atoms,) or None
        What every level's weights should be. NaN where there is none.
    alpha, beta
        The weights of those two's squared errors.
    training, validation
        Indices of frames.
    """

    batches: Batches
    labels: Array
    fractions: Array | None
    alpha: float
    beta: float
    training: Array
    validation: Array


class Descent:
    """The training of one network, which can be stopped and resumed at any step.

    The network that is validated and kept is a running mean over the last steps, which takes out most of their noise.

    Attributes
    ----------
    history
        For each epoch: the training loss, the validation loss and the learning rate.
    """

    def __init__(self, network: Network, task: Task, options: NetworkOptions, epochs: int, seed: int) -> None:
        self._network, self._task, self._epochs, self._seed = network, task, epochs, seed
        self._backend, self._spans = backend_on(options.device), spans(len(task.training), options.batch_size)
        self._current, self._mean, self._best = (
            {name: self._backend.asarray(value.copy()) for name, value in network.parameters.items()} for _ in range(3)
        )
        trained = [value.requires_grad_() for value in self._current.values()]
        self._adam = torch.optim.Adam(trained, options.learning_rate, fused=True)
        self._step, self._losses = 0, 0.0
        self.history: list[tuple[float, float, float]] = []

    @property
    def finished(self) -> bool:
        """Whether the schedule is at its end."""
        return len(self.history) >= self._epochs or self._flat >= _PATIENCE

    @property
    def _rate(self) -> float:
        return self._adam.param_groups[0]["lr"]

    @property
    def _flat(self) -> int:
        """The epochs since the best."""
        return len(self.history) - 1 - int(np.argmin([own[1] for own in self.history])) if self.history else 0

    def run(self, deadline: float, save: Callable[[dict[str, Array]], None], what: str) -> Network:
        """Train until `finished` or until the monotonic clock passes `deadline`. Gives the best network so far."""
        count, saved = len(self._spans), time.monotonic()
        with _tuned(), progress(f"Training {what}, up to {self._epochs} epochs", self._epochs * count) as advance:
            advance(self._step)
            late = False
            while not (self.finished or late):
                order = np.random.default_rng([self._seed, len(self.history)]).permutation(self._task.training)
                for span in self._spans[self._step % count :]:
                    self._learn(order[span])
                    advance(1)
                    if not self._step % count:
                        self._end_epoch()
                    if late := time.monotonic() > deadline:
                        break
                    if time.monotonic() > saved + _SAVE_SECONDS:
                        save(self.state())
                        saved = time.monotonic()
        save(self.state())
        best = self._best if self.history else self._mean
        return replace(self._network, parameters={name: _array(value) for name, value in best.items()})

    def _loss(self, parameters: Tensors, indices: Array) -> torch.Tensor:
        """Summed over those frames (Eqs. 1 to 6)."""
        task, network, tensor = self._task, self._network, self._backend.asarray
        batch = task.batches[indices]
        output = forward(
            parameters, tensors_of(batch, self._backend), network.pooling, tensor(network.scales), self._backend
        )

        def squares(found: torch.Tensor, wanted: Array, factors: Array | float) -> torch.Tensor:
            return ((found - tensor(np.nan_to_num(wanted))).square() * tensor(factors * ~np.isnan(wanted))).sum()

        loss = squares(output.values, task.labels[indices], task.alpha)
        if task.fractions is None:
            return loss
        fractions = task.fractions[task.batches.frames.atom_indices(indices)][batch.slots, None]
        return loss + squares(output.weights, fractions, task.beta * batch.present[..., None])

    def _learn(self, indices: Array) -> None:
        loss = self._loss(self._current, indices)
        self._adam.zero_grad()
        (loss / len(indices)).backward()
        self._adam.step()
        self._step, self._losses = self._step + 1, self._losses + loss.item()
        if not math.isfinite(self._losses):
            raise InputError(f"Training diverged at step {self._step}. Lower the learning rate from {self._rate:g}.")
        with torch.no_grad():
            for mean, current in zip(self._mean.values(), self._current.values(), strict=True):
                mean.lerp_(current, max(1 / _AVERAGED_STEPS, 9 / (self._step + 8)))

    def _end_epoch(self) -> None:
        held = self._task.validation
        with torch.no_grad():
            loss = sum(self._loss(self._mean, held[span]).item() for span in spans(len(held), 50)) / len(held)
        self.history.append((self._losses / len(self._task.training), loss, self._rate))
        self._losses = 0.0
        if not self._flat:
            self._best = {name: value.clone() for name, value in self._mean.items()}
        elif not self._flat % _PLATEAU:
            self._adam.param_groups[0]["lr"] = min(self._rate, max(_DECAY * self._rate, _LEAST_RATE))

    def _groups(self) -> dict[str, Tensors]:
        return {"current": self._current, "mean": self._mean, "best": self._best}

    def state(self) -> dict[str, Array]:
        """All that `resume` needs."""
        moments = {
            key: {name: self._adam.state[own][key] for name, own in self._current.items() if self._adam.state[own]}
            for key in _ADAM
        }
        groups = self._groups() | moments
        state = {f"{key}/{name}": _array(value) for key, group in groups.items() for name, value in group.items()}
        return state | {"history": np.array(self.history), "place": np.array([self._step, self._losses, self._rate])}

    def resume(self, state: dict[str, Array]) -> None:
        """Go on from a `state`, exactly as if there had been no break."""
        with torch.no_grad():
            for key, group in self._groups().items():
                for name, value in group.items():
                    value.copy_(torch.from_numpy(state[f"{key}/{name}"]))
        step, self._losses, rate = state["place"].tolist()
        self._step, self.history = int(step), list(map(tuple, state["history"].tolist()))
        stored = self._adam.state_dict()
        stored["param_groups"][0]["lr"] = rate
        for index, name in enumerate(self._current):
            if f"step/{name}" in state:
                stored["state"][index] = {key: torch.tensor(state[f"{key}/{name}"]) for key in _ADAM}
        self._adam.load_state_dict(stored)


def _array(value: torch.Tensor) -> Array:
    return value.detach().cpu().numpy().copy()


@contextmanager
def _tuned() -> Iterator[None]:
    """PyTorch's process-wide settings while a network trains."""
    products = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    threads, precision = torch.get_num_threads(), products.fp32_precision
    torch.set_num_threads(min(threads, available_cores(), _MAX_THREADS))
    # Allowing bfloat16 hands the products to oneDNN, which is twice as fast as MKL on AMD even in single precision.
    products.fp32_precision = "bf16"
    try:
        with torch.enable_grad():
            yield
    finally:
        torch.set_num_threads(threads)
        products.fp32_precision = precision
