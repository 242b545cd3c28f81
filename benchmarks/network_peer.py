"""Prints the seconds of an epoch of PyTorch Geometric's SchNet: as it comes, and with its products on oneDNN.

network_speed.py runs it in the peer's environment. The batches and their pairs are made before the clock starts.
"""

import sys

import numpy as np
import torch
from timing import timed
from torch_geometric.nn.models import SchNet


def batches(path: str) -> list[tuple[torch.Tensor, ...]]:
    data, found = np.load(path), []
    for start in range(0, len(data["offsets"]) - 1, 50):
        offsets = data["offsets"][start : start + 51]
        numbers, positions = (torch.tensor(data[key][offsets[0] : offsets[-1]]) for key in ("numbers", "positions"))
        owners = torch.tensor(np.repeat(np.arange(len(offsets) - 1), np.diff(offsets)))
        distances = torch.cdist(positions, positions).fill_diagonal_(np.inf)
        near = (distances < 5.0) & (owners[:, None] == owners)
        found.append(
            (numbers.long(), positions.float(), owners, near.nonzero().T.contiguous(), distances[near].float())
        )
    return found


def main() -> None:
    data, graph = batches(sys.argv[1]), []
    model = SchNet(128, 128, 6, 64, 5.0, interaction_graph=lambda *_: graph, readout="mean")
    adam = torch.optim.Adam(model.parameters(), 1e-3, fused=True)

    def epoch() -> None:
        for numbers, positions, owners, *graph[:] in data:
            adam.zero_grad()
            model(numbers, positions, owners).square().mean().backward()
            adam.step()

    for precision in ("ieee", "bf16"):
        torch.backends.mkldnn.matmul.fp32_precision = precision
        print(timed(epoch, 2)[0])


if __name__ == "__main__":
    main()
