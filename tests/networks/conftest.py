import pytest
import torch
from synthetic import chains

from omfml_ase import train


@pytest.fixture(autouse=True, scope="session")
def one_thread():
    """The tests already run on every core."""
    torch.set_num_threads(1)


@pytest.fixture(scope="session")
def owa_model(one_thread):
    return train(chains(400), pooling="owa", features=16, interactions=2, epochs=30, learning_rate=3e-3)
