"""The arithmetic, against the paper's equations written out atom by atom."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax
from synthetic import rattled

from omfml_ase.nn.batch import Batches
from omfml_ase.nn.convolution import CUTOFF, KNOTS, near_pairs
from omfml_ase.nn.inputs import Components, Soap
from omfml_ase.nn.layers import NUMPY, forward, initial
from omfml_ase.nn.options import POOLINGS
from omfml_ase.nn.tensors import backend_on, gathered_convolution, tensors_of
from qc_gen.base.frames import Frames

ELEMENTS = [1, 6, 7, 8]
IMAGES = rattled(["CH3CH2OH", "NH3", "C6H6", "H2O"], 4)
FRAMES = Frames.from_atoms(IMAGES)


def ssp(x):
    return np.log(0.5 * np.exp(x) + 0.5)


def parameters_for(interactions):
    rng = np.random.default_rng(0)
    found = initial(len(ELEMENTS), 0 if interactions else 8, 8, interactions, 1, True, rng)
    return {name: value + rng.normal(0, 0.1, value.shape) for name, value in found.items()}


def plain_schnet(p, atoms):
    """With the filter network run on every pair."""
    x, r = p["embedding"][np.searchsorted(ELEMENTS, atoms.numbers)], atoms.get_all_distances()[..., None]
    centres = np.linspace(0, CUTOFF, 64)
    basis = np.exp(-0.5 * ((r - centres) / centres[1]) ** 2)
    envelope = 0.5 * (np.cos(np.pi * r / CUTOFF) + 1) * (r > 0) * (r < CUTOFF)
    for t in range(len(p["entry"])):
        filters = ssp(basis @ p["filter0"][t] + p["filter0_bias"][t]) @ p["filter1"][t] + p["filter1_bias"][t]
        messages = (filters * envelope * (x @ p["entry"][t])).sum(axis=1)
        x = x + ssp(messages @ p["update0"][t] + p["update0_bias"][t]) @ p["update1"][t] + p["update1_bias"][t]
    return x


def plain_output(p, x, group, network):
    for depth in range(5):
        x = (ssp(x) if depth else x) @ p[f"output{depth}"][group, network] + p[f"output{depth}_bias"][group, network, 0]
    return x[0]


@pytest.mark.parametrize("interactions", [0, 2])
@pytest.mark.parametrize("pooling", POOLINGS)
def test_each_pooling_is_the_papers(pooling, interactions):
    p, rng = parameters_for(interactions), np.random.default_rng(1)
    inputs, given_weights = rng.normal(size=(len(FRAMES.numbers), 8)), rng.random(len(FRAMES.numbers))
    batches = Batches(FRAMES, ELEMENTS, None if interactions else inputs, given_weights, bool(interactions))
    order, expected = np.array([2, 0, 3]), []
    for index in order:
        atoms, span = IMAGES[index], FRAMES.span(index)
        x = plain_schnet(p, atoms) if interactions else inputs[span]
        groups = np.searchsorted(ELEMENTS, atoms.numbers) * (not interactions)
        e, u = (np.array([plain_output(p, *own, net) for own in zip(x, groups, strict=True)]) for net in (0, 1))
        e *= 3
        pooled = {"sum": e.sum(), "average": e.mean(), "max": e.max(), "softmax": softmax(e) @ e}
        expected.append((pooled | {"coefficient": given_weights[span] @ e}).get(pooling, softmax(u) @ e))
    found = forward(p, batches[order], pooling, 3.0, NUMPY).values[:, 0]
    np.testing.assert_allclose(found, expected, rtol=2e-3 if interactions else 1e-10)
    backend = backend_on("cpu")
    tensors = {name: backend.asarray(value) for name, value in p.items()}
    same = forward(tensors, tensors_of(batches[order], backend), pooling, 3.0, backend).values[:, 0]
    np.testing.assert_allclose(same, found, rtol=1e-4, atol=1e-5)


@settings(max_examples=15)
@given(st.lists(st.integers(1, 6), min_size=1, max_size=3), st.integers(0, 99))
def test_the_compiled_convolution_and_its_gradients_are_those_of_plain_pytorch(sizes, seed):
    rng = np.random.default_rng(seed)
    pairs, shares, _ = near_pairs(rng.uniform(0, 5, (sum(sizes), 3)), np.cumsum([0, *sizes]))
    x, table, slopes = (torch.tensor(rng.normal(size=(rows, 3))) for rows in (sum(sizes), KNOTS, sum(sizes)))
    arguments = x.requires_grad_(), table.requires_grad_(), torch.tensor(pairs), torch.tensor(shares)
    results = []
    for convolution in (backend_on("cpu").convolve, gathered_convolution):
        out = convolution(*arguments)
        results.append([out, *torch.autograd.grad(out, (x, table), slopes)])
    torch.testing.assert_close(*results)


def test_a_batch_runs_wholly_on_another_device():
    """PyTorch's meta device computes nothing, but refuses to mix with tensors that were left on the CPU."""
    cpu = backend_on("cpu")
    backend = cpu._replace(asarray=lambda value: moved(cpu.asarray(value)), convolve=gathered_convolution)

    def moved(value):
        return (
            [moved(own) for own in value] if isinstance(value, list) else value if value is None else value.to("meta")
        )

    tensors = {name: backend.asarray(value).requires_grad_() for name, value in parameters_for(2).items()}
    batch = tensors_of(Batches(FRAMES, ELEMENTS, None, None, True)[np.arange(4)], backend)
    forward(tensors, batch, "owa", 1.0, backend).values.sum().backward()
    assert {own.grad.device.type for own in tensors.values()} == {"meta"}


def test_soap_reaches_further_for_larger_elements():
    light, heavy = Soap.for_elements([1, 6, 8]), Soap.for_elements([1, 6, 35])
    assert light.cutoffs == pytest.approx([2.0, 3.557], abs=1e-3)
    assert heavy.cutoffs == pytest.approx([2.0, 5.616], abs=1e-3)


def test_the_components_are_scikit_learns():
    from sklearn.decomposition import PCA

    frames = Frames.from_atoms(rattled(["CH3CH2OH", "CH3OCH3", "CH3CHO"], 60))
    soap, carbon = Soap.for_elements([1, 6, 8]), frames.numbers == 6
    found = Components.fit(soap, frames, 3, False, np.random.default_rng(0)).features(frames)[carbon]
    expected = PCA(3, svd_solver="full").fit_transform(soap.features(frames)[carbon])
    np.testing.assert_allclose(np.abs(np.corrcoef(found.T, expected.T)[:3, 3:]), np.eye(3), atol=1e-3)
