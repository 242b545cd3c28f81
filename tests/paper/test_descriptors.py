"""The descriptors of different molecules, and their 1-norm distances, against qmllib and SciPy."""

import numpy as np
import pytest
from qmllib.kernels import laplacian_kernel
from qmllib.representations import generate_coulomb_matrix, generate_slatm, get_slatm_mbtypes
from qmllib.solvers import cho_solve
from scipy.spatial.distance import cdist
from synthetic import labelled, rattled, values

from omfml_ase import InputError, train
from omfml_ase.descriptors.coulomb import CoulombMatrix
from omfml_ase.descriptors.slatm import Slatm
from omfml_ase.kernels import Manhattan
from qc_gen.base.frames import Frames

# Among them a diatomic, a linear molecule, and one that is longer than SLATM's cutoff.
NAMES = ["CH4", "HCl", "HCN", "CH3CH2OH", "CH3SH", "trans-butane", "C5H5N"]


def qmllib_slatm(frames):
    types = get_slatm_mbtypes([atoms.numbers for atoms in frames])
    return np.array([generate_slatm(atoms.numbers, atoms.positions, types) for atoms in frames])


def test_slatm_has_qmllibs_numbers_and_distances():
    frames = rattled(NAMES, 2 * len(NAMES))
    own, theirs = Slatm("slatm", [1, 6, 7, 8, 16, 17]).features(Frames.from_atoms(frames)), qmllib_slatm(frames)
    # The histograms come in another order, and qmllib leaves out those that no molecule can fill.
    np.testing.assert_allclose(np.sort(own)[:, -theirs.shape[1] :], np.sort(theirs), rtol=1e-9, atol=1e-9)
    np.testing.assert_allclose(cdist(own, own, "cityblock"), cdist(theirs, theirs, "cityblock"), rtol=1e-9)


@pytest.mark.parametrize(("name", "sorting"), [("sorted-coulomb", "row-norm"), ("coulomb", "unsorted")])
def test_coulomb_matrices_are_qmllibs(name, sorting):
    frames = rattled(NAMES, 2 * len(NAMES))
    expected = [generate_coulomb_matrix(atoms.numbers, atoms.positions, 16, sorting) for atoms in frames]
    np.testing.assert_allclose(CoulombMatrix(name, 16).features(Frames.from_atoms(frames)), expected, rtol=1e-12)


@pytest.mark.parametrize("shape", [(1, 1), (5, 64), (9, 131)])
@pytest.mark.parametrize("filled", [0.0, 0.2, 1.0])
def test_manhattan_distances(shape, filled):
    rng = np.random.default_rng(0)
    queries, points = (rng.normal(size=own) * (rng.random(own) < filled) for own in (shape, (40, shape[1])))
    layout = Manhattan(points)
    found = layout.tile(layout.lift(queries), slice(3, 38))
    np.testing.assert_allclose(found, cdist(queries, points[3:38], "cityblock"), atol=1e-12)


def test_the_papers_width_means_what_it_does_in_qmllib():
    frames = labelled(["CH4", "NH3", "H2O", "CH3OH", "C2H4", "HCN"], {"high": 30})
    features, labels = qmllib_slatm(frames), values(frames[:24])
    counts = np.array([np.bincount(atoms.numbers, minlength=9) for atoms in frames])
    references = counts @ np.linalg.lstsq(counts[:24], labels)[0]
    kernel = laplacian_kernel(features, features[:24], 400.0)
    expected = references[24:] + kernel[24:] @ cho_solve(kernel[:24].copy(), labels - references[:24], 1e-10)
    model = train(frames[:24], method="krr", descriptor="slatm", kernel="laplacian", sigma=400, regularization=1e-10)
    np.testing.assert_allclose(model.predict(frames[24:], guard=False), expected, atol=1e-7, rtol=0)


def test_a_molecule_too_large_for_the_coulomb_matrix_is_refused():
    model = train(labelled(["CH4", "C2H4"], {"high": 12}), method="krr", descriptor="sorted-coulomb")
    with pytest.raises(InputError, match=r"has 8 atoms.*holds 6"):
        model.predict(rattled("C2H6", 1))
