"""XYZ files as people bring them."""

import bz2
import gzip
import lzma
import re
import subprocess
import sys

import ase.io
import numpy as np
import pytest
from ase import Atoms
from hypothesis import given
from hypothesis import strategies as st
from synthetic import rattled

from qc_gen.base import chunks
from qc_gen.base.errors import InputError
from qc_gen.base.frames import Frames
from qc_gen.base.read import read_frames, stream_frames, write_frames

WATER = np.array([[0.0, 0.0, 0.12], [0.0, 0.76, -0.47], [0.0, -0.77, -0.48]])
FRAME = "3\n\nO 0.0 0.0 0.12\nH 0.0 0.76 -0.47\nH 0.0 -0.77 -0.48\n"
CLEAN = FRAME * 3


def commented(comment):
    return FRAME.replace("\n\n", f"\n{comment}\n")


def read(tmp_path, content, name="frames.xyz", **options):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_frames(tmp_path / name, **options)


SAME = {
    "crlf": CLEAN.replace("\n", "\r\n"),
    "carriage returns": CLEAN.replace("\n", "\r"),
    "byte-order mark": "\ufeff" + CLEAN,
    "tabs": CLEAN.replace(" ", "\t"),
    "lower case": CLEAN.lower(),
    "atomic numbers": CLEAN.replace("O", "8").replace("H", "1"),
    "numbered atoms": CLEAN.replace("O", "O1").replace("H", "H2"),
    "blank lines": "\n" + (FRAME + "\n \n") * 3,
    "no last newline": CLEAN.rstrip(),
    "cp2k": commented(" i =        0, time =        0.000, E =       -17.16") * 3,
    "xtb": commented(" energy: -5.07 gnorm: 0.001 xtb: 6.6.1 (8d0f1dd)") * 3,
    "prose": commented("Bob's \"water [= H2O, {hot") * 3,
    "latin-1 comment": (commented("in Å") * 3).encode("latin-1"),
    "extra columns": CLEAN.replace("0.12", "0.12 -0.8"),
    "virtual site": (FRAME.replace("3\n", "4\n", 1) + "MW 0.0 0.0 0.0\n") * 3,
    "wrapped": commented('Lattice="9 0 0 0 9 0 0 0 9"').replace("-0.47", "8.53").replace("-0.77", "8.23") * 3,
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_variants_give_the_clean_frames(tmp_path, content):
    frames = read(tmp_path, content)
    assert frames.numbers.tolist() == [8, 1, 1] * 3
    np.testing.assert_allclose(frames.positions, np.tile(WATER, (3, 1)), atol=1e-12)


REFUSED = {
    "is empty": "",
    "holds no frames": "\n\n",
    "3rd frame (index 2) is incomplete": CLEAN[:-18],
    "line 3 names an atom 'OW'": CLEAN.replace("O", "OW"),
    "read as holmium": CLEAN.replace("H", "HO"),
    "may be in Bohr": "3\n\n" + "".join(f"{s} {x} {y} {z}\n" for s, (x, y, z) in zip("OHH", WATER * 1.89, strict=True)),
    "may be in nanometres": "3\n\nO 0 0 0.012\nH 0 0.076 -0.047\nH 0 -0.077 -0.048\n",
    "listed twice": FRAME.replace("-0.77 -0.48", "0.76 -0.47"),
    "line 9 is 'H 0,0 0,76 -0,47'": FRAME + FRAME.replace("0.0 0.76 -0.47", "0,0 0,76 -0,47"),
    "line 5: expected the number of atoms of the 2nd": "2" + CLEAN[1:].replace("H", "1"),
    "a position is NaN": FRAME.replace("0.76", "nan"),
    "energy@hf is NaN": commented("energy@hf=1") + commented("energy@HF=nan"),
    "energy@hf is 'failed'": commented("energy@hf=1") + commented("energy@hf=failed"),
    "energy@hf is '-76,4'": commented("energy@hf=-76,4"),
    "charge is 0.5": commented("charge=0.5"),
    "cannot read Properties": commented("Properties=species:S:1"),
    "is periodic": commented('Lattice="3 0 0 0 3 0 0 0 3"'),
    "saved as UTF-8": CLEAN.encode("utf-16"),
}


@pytest.mark.parametrize(("message", "content"), REFUSED.items(), ids=REFUSED)
def test_faults_are_named(tmp_path, message, content):
    with pytest.raises(InputError, match=re.escape(message)):
        read(tmp_path, content)


def test_the_user_may_insist_on_odd_distances(tmp_path):
    assert len(read(tmp_path, REFUSED["may be in Bohr"], check=False)) == 1


@pytest.mark.parametrize(("name", "module"), [("a.xyz.gz", gzip), ("a.XYZ.bz2", bz2), ("a.extxyz.xz", lzma)])
def test_compressed_files_whole_and_damaged(tmp_path, name, module):
    packed = module.compress(SAME["blank lines"].encode())
    assert len(read(tmp_path, packed, name)) == 3
    for damaged in (packed[:-10], CLEAN):
        with pytest.raises(InputError, match=f"not a complete {module.__name__} file"):
            read(tmp_path, damaged, name)


def test_gzip_records_the_final_name(tmp_path):
    write_frames(tmp_path / "a.xyz.gz", read(tmp_path, CLEAN))
    assert (tmp_path / "a.xyz.gz").read_bytes()[10:16] == b"a.xyz\0"


def test_xtbs_trajectory_is_told_from_ambers(tmp_path):
    assert len(read(tmp_path, SAME["xtb"], "xtb.trj")) == 3
    with pytest.raises(InputError, match="--topology"):
        read(tmp_path, "Cpptraj Generated trajectory\n   0.000   0.000   0.120\n", "md.trj")


def labelled_images():
    rng = np.random.default_rng(0)
    images = rattled("H2O", 3) + rattled("CH3OH", 4)
    for index, atoms in enumerate(images):
        atoms.info = {"energy@ccsd(t)/6-31g*": rng.normal() * 1e4, "name": f'a "b" {index}', "charge": index % 2}
        if index % 3:
            atoms.info["dipole@hf/6-31g(d,p)"] = rng.normal(size=3)
            atoms.arrays["forces@mp2/cc-pvtz~df"] = rng.normal(size=(len(atoms), 3))
    return images


def assert_same(images, others, tolerance):
    for one, other in zip(images, others, strict=True):
        assert (one.info.keys(), one.arrays.keys()) == (other.info.keys(), other.arrays.keys())
        for key in one.info:
            np.testing.assert_array_equal(one.info[key], other.info[key])
        for key in one.arrays:
            np.testing.assert_allclose(one.arrays[key], other.arrays[key], rtol=0, atol=tolerance)


def test_we_read_what_ase_writes(tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_ATOMS", 10)
    ase.io.write(tmp_path / "a.xyz", labelled_images())
    frames = read_frames(tmp_path / "a.xyz")
    assert_same(labelled_images(), [frames.atoms(index) for index in range(7)], 1e-8)
    streamed = list(stream_frames(tmp_path / "a.xyz", frames=slice(1, None, 2)))
    assert [chunk.indices.tolist() for chunk in streamed] == [[1, 3, 5]]


@pytest.mark.parametrize("name", ["a.xyz", "a.xyz.gz", "a.xyz.xz"])
def test_ase_reads_exactly_what_we_write(tmp_path, name):
    write_frames(tmp_path / name, Frames.from_atoms(labelled_images()))
    assert_same(labelled_images(), ase.io.read(tmp_path / name, ":"), 0)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    def stream():
        yield Frames.from_atoms(labelled_images())
        raise InputError("stop")

    (tmp_path / "a.xyz").write_text("old")
    with pytest.raises(InputError):
        write_frames(tmp_path / "a.xyz", stream())
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@given(
    st.text(st.characters(exclude_categories=("Cc", "Cs", "Zl", "Zp")), min_size=1) | st.sampled_from(["007", "1e5"]),
    st.floats(allow_nan=False, allow_infinity=False),
)
def test_any_name_and_number_come_back(tmp_path_factory, name, energy):
    path = tmp_path_factory.getbasetemp() / "named.xyz"
    write_frames(path, Frames.from_atoms([Atoms("OH2", WATER, info={"name": name, "energy@hf": energy})]))
    assert read_frames(path).atoms(0).info == {"name": name, "energy@hf": energy}


@given(st.integers(0, 330), st.integers(0, 8), st.text('0123456789 \n.-="e:,HR[@\x00', max_size=5))
def test_a_damaged_file_is_read_or_refused_with_a_message(tmp_path_factory, start, length, inserted):
    text = (
        commented('Lattice="9 0 0 0 9 0 0 0 9" Properties=species:S:1:pos:R:3 energy@hf=1.5 charge=0 pbc="T T T"') * 2
    )
    try:
        frames = read(tmp_path_factory.getbasetemp(), text[:start] + inserted + text[start + length :])
    except InputError:
        return
    assert np.isfinite(frames.positions).all()
    assert len(frames.charges) == len(frames.multiplicities) == len(frames)


def test_reading_imports_nothing_heavy():
    code = "import sys, qc_gen.base.read; print(*(m for m in ('scipy', 'ase.io', 'numba', 'rich') if m in sys.modules))"
    assert not subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.strip()
