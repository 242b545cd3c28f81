"""Level names, and what is refused before the first job."""

import subprocess
import sys

import pytest
from ase import Atoms
from generator.molecules import omfml, rattled
from hypothesis import given, settings
from hypothesis import strategies as st

from qc_gen import Level, generate
from qc_gen.base.errors import InputError
from qc_gen.base.store import Store

WATER = rattled("H2O", 3)
PIECES = ["hf", "mp2", "CCSD(T)", "eom-ccsd", "tda", "td", "-", "pbe0", "gfn2-xtb", "/", "6-31g*", "~", "df", "ae", " "]
PIECES += ["grid", "conv", "cycles", "0", "9", "12", "²", "@", ":", "\n", "İ"]


@settings(derandomize=True, max_examples=400, deadline=None, database=None)
@given(
    st.text(max_size=12)
    | st.builds(
        "{}/{}{}".format,
        st.sampled_from(PIECES),
        st.sampled_from(PIECES),
        st.lists(st.sampled_from(["~df", "~ae", "~grid4", "~conv9", *PIECES]), max_size=4).map("".join),
    )
)
def test_any_text_is_a_level_that_survives_a_file_or_is_refused(text):
    try:
        level = Level.parse(text)
    except InputError:
        return
    assert level.name.isascii()
    assert not set(level.name) & set(' @:="[]\n')
    assert Level.parse(level.name.upper()) == level
    assert all(free.reference == level.reference for free in level.free)


def test_every_setting_is_part_of_the_identity():
    names = ["pbe0/def2-svp" + setting for setting in ("", "~df", "~cart", "~grid5", "~conv8", "~cycles9")]
    assert len({Level.parse(name) for name in names}) == len(names)
    assert Level.parse("mp2/cc-pvdz~df~ae") == Level.parse("MP2/cc-pVDZ~ae~df") != Level.parse("mp2/cc-pvdz~df")
    assert [free.name for free in Level.parse("ccsd/cc-pvdz~ae~df").free] == ["hf/cc-pvdz~df", "mp2/cc-pvdz~ae~df"]


@pytest.mark.parametrize(
    ("frames", "levels", "options", "message"),
    [
        (WATER, [], {}, "No level"),
        (WATER, ["mp2"], {}, "method/basis"),
        (WATER, ["hf/sto-3g~fd"], {}, "Unknown setting"),
        (WATER, ["hf/sto-3g~ae"], {}, "no effect"),
        (WATER, ["hf/sto-3g:4"], {}, "only 3"),
        (WATER, ["hf/sto-3g:1", "mp2/sto-3g:2"], {}, "nested"),
        (WATER, ["hf/sto-3g", "hf/sto-3g~conv10"], {}, "same level"),
        (WATER, {"hf/sto-3g": [3]}, {}, "indices"),
        (WATER, ["hf/sto-3g", "mp2/cc-pvdx"], {}, "mp2/cc-pvdx.*unknown"),
        (WATER, ["hf/6-31q"], {}, "unknown"),
        (WATER, ["hf/6-31g(x)"], {}, "unknown"),
        (WATER, ["hf/gth-dzvp"], {}, "no core"),
        (WATER, ["b3lpy/sto-3g"], {}, "Did you mean 'b3lyp'"),
        (WATER, ["b3lyp-pbe/sto-3g"], {}, "Unknown method"),
        (WATER, ["1/sto-3g"], {}, "Unknown method"),
        (WATER, ["b2plyp/sto-3g"], {}, "b2plyp"),
        (WATER, ["wb97x-d/sto-3g"], {}, "wb97x-d3bj"),
        (WATER, ["wb97xd/sto-3g"], {}, "dispersion term"),
        (WATER, ["b97-d/sto-3g"], {}, "dispersion term"),
        (WATER, ["hf/cc-pvdz-ri"], {}, "auxiliary"),
        (Atoms("Xe"), ["hf/cc-pvtz-dk"], {}, "no core"),
        (WATER, ["pbe-d3/sto-3g"], {}, "d3bj"),
        (WATER, ["lda-d3bj/sto-3g"], {}, "dispersion"),
        (WATER, ["hf/sto-3g"], {"properties": ["hommo"]}, "Did you mean 'homo'"),
        (WATER, ["hf/sto-3g"], {"properties": ["excitation"]}, "ground-state"),
        (WATER, ["mp2/sto-3g"], {"properties": ["homo"]}, "hf/sto-3g"),
        (WATER, ["hf/sto-3g"], {"forces": ["mp2/sto-3g"]}, "level for forces"),
        (WATER, ["mp2/sto-3g~df"], {"forces": True}, "density fitting"),
        (WATER, ["tda-pbe/sto-3g~df"], {"forces": True}, "density fitting"),
        (WATER, ["ccsd/sto-3g~df"], {"forces": True, "charge": 1}, "density fitting"),
        (WATER, ["eom-ccsd/sto-3g"], {"forces": True}, "EOM-CCSD gradient"),
        (WATER, ["tda-hf/sto-3g"], {"charge": 1}, "open shells"),
        (WATER, ["hf/sto-3g"], {"multiplicity": 2}, "10 electrons"),
        (WATER, ["hf/sto-3g"], {"workers": 0}, "workers is 0"),
        (WATER, ["hf/sto-3g"], {"scheduler": "tpc://127.0.0.1"}, "Cannot reach"),
        (WATER, ["hf/sto-3g"], {"shard": "3/2"}, "shard"),
        (WATER, ["hf/sto-3g"], {"memory": 0.01}, "GB of memory"),
        (rattled("C60"), ["ccsd(t)/cc-pv5z"], {}, "GB of memory"),
        ([*WATER, Atoms("Xe")], ["hf/6-31g"], {}, "Xe"),
        (Atoms("U"), ["gfn2-xtb"], {}, "no parameters for U"),
        (Atoms("OH2", WATER[0].positions / 0.529), ["hf/sto-3g"], {}, "Bohr"),
    ],
)
def test_refused_before_anything_is_written(tmp_path, frames, levels, options, message):
    with pytest.raises(InputError, match=message):
        generate(frames, levels, tmp_path / "data.db", **options)
    assert not list(tmp_path.iterdir())


def test_a_job_too_large_for_the_scratch_disk(tmp_path, monkeypatch):
    monkeypatch.setattr("qc_gen.generation.room", lambda: (2**33, 10**6))
    with pytest.raises(InputError, match="scratch space"):
        generate(rattled("C6H6"), ["ccsd/cc-pvdz"], tmp_path / "data.db")


def test_a_missing_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PYSCF_TMPDIR", str(tmp_path / "missing"))
    with pytest.raises(InputError, match="PYSCF_TMPDIR"):
        generate(WATER, ["hf/sto-3g"], tmp_path / "data.db")


def test_a_level_whose_meaning_has_changed_is_not_mixed_in(tmp_path):
    store = Store(tmp_path / "data.db")
    generate(WATER, ["hf/sto-3g:1"], store.path)
    contents = store.contents()
    contents.levels["hf/sto-3g"]["elements"]["O"]["digest"] = "another"
    with store.writing() as writer:
        writer.set_plan(contents)
    with pytest.raises(InputError, match="basis of O"):
        generate(WATER, ["hf/sto-3g"], store.path)


def test_the_command_ends_with_a_message(tmp_path):
    (tmp_path / "h2.xyz").write_text("2\n\nH 0 0 0\nH 0 0 0.74\n")
    result = omfml("generate", tmp_path / "h2.xyz", "--level", "hf/sto-3g", "-o", tmp_path / "data.xyz")
    assert result.exit_code == 1
    assert "must end in .db" in result.output


def test_the_package_imports_nothing_heavy():
    heavy = "{'pyscf', 'distributed', 'rich', 'ase.io', 'tblite', 'rdkit'}"
    code = f"import sys, qc_gen.base.store; from qc_gen import generate, sample; print({heavy} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"
