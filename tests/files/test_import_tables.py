"""`omfml import` with tables."""

import re

import ase.io
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from synthetic import rattled

from omfml_ase.importing.labels import import_labels
from qc_gen.base.errors import InputError
from qc_gen.base.read import read_frames

CLEAN = "frame,HF,CCSD(T)\n0,-2067.125,-2074.5\n1,-2067.25,\n2,-2067.5,-2074.75\n3,-2067.75,\n"
EXPECTED = {
    "energy@hf": [-2067.125, -2067.25, -2067.5, -2067.75],
    "energy@ccsd(t)": [-2074.5, np.nan, -2074.75, np.nan],
}


def run(omfml, folder, tables, *options, status=0, unit="eV"):
    """The imported labels, or the message."""
    images = rattled("H2O", 4)
    for atoms, name in zip(images, "abcd", strict=True):
        atoms.info["name"] = name
    ase.io.write(folder / "frames.xyz", images)
    tables = {"table.csv": tables} if isinstance(tables, str) else tables
    for name, text in tables.items():
        (folder / name).write_bytes(text.encode())
    paths = [folder / name for name in tables]
    result = omfml(
        "import", folder / "frames.xyz", *paths, "--unit", unit, *options, "-o", folder / "o.xyz", status=status
    )
    if status:
        assert not (folder / "o.xyz").exists()
        return result.output
    return {key: values.tolist() for key, values in read_frames(folder / "o.xyz").info.items() if "@" in key}


HEADER, *ROWS = CLEAN.splitlines(keepends=True)
SAME = {
    "clean": CLEAN,
    "excel": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "title": "Water, second attempt\n\n" + CLEAN,
    "spacers": HEADER + "\n" + ",,\n".join(ROWS) + ",,\n\n",
    "short rows": CLEAN.replace(",\n", "\n"),
    "not available": CLEAN.replace(",\n", ",#N/A\n"),
    "thousands": HEADER + "".join(ROWS).replace("-2067.125", '"-2,067.125"'),
    "typeset minus": CLEAN.replace("-", "\u2212"),
    "full-width forms": CLEAN.translate({ord(sign): ord(sign) + 0xFEE0 for sign in "-.0123456789()"}),
    "units in the header": CLEAN.replace("HF,CCSD(T)", "HF (eV),CCSD(T) [eV]"),
    "a row of units": HEADER + ",(eV),eV\n" + "".join(ROWS),
    "keys in the header": CLEAN.replace("HF,CCSD(T)", "energy@HF,energy@CCSD(T)"),
    "sorted by another column": HEADER + "".join(reversed(ROWS)),
    "by name": "name,HF,CCSD(T)\nd,-2067.75,\na,-2067.125,-2074.5\nb,-2067.25,\nc,-2067.5,-2074.75\n",
    "numpy": "# " + CLEAN.replace(",\n", ",NA\n").replace(",", "  "),
    "a column per file": {
        "HF.dat": "-2067.125\n-2067.25\n-2067.5\n-2.06775D3",
        "ccsd(t).txt": "energy\n-2074.5\n\n-2074.75\n\n",
    },
}


@pytest.mark.parametrize("tables", SAME.values(), ids=SAME)
def test_variants_give_the_clean_labels(omfml, tmp_path, tables):
    np.testing.assert_equal(run(omfml, tmp_path, tables), EXPECTED)


REFUSED = {
    "has 3 rows, but there are 4 frames": HEADER + "".join(ROWS[:3]),
    "has 5 rows, but there are 4 frames": "HF\n1.5\n\n2.5\n3.5\n4.5\n",
    "line 3, column 'HF': 'failed'": CLEAN.replace("-2067.25", "failed"),
    "line 3, column 'HF': 'nan'": CLEAN.replace("-2067.25", "nan"),
    "'#DIV/0!' is not a finite number": "HF\n1.5\n#DIV/0!\n2.5\n3.5\n",
    "line 2, column 'CCSD(T)': '-2074.5 eV'": CLEAN.replace("4.5", "4.5 eV").replace("4.75", "4.75 eV"),
    "line 2, column 'HF': '(2067.125)'": re.sub(r"-([\d.]+)", r"(\1)", CLEAN),
    "'-2067.25\u00b9' is not a finite number": CLEAN.replace("67.25", "67.25\u00b9"),
    "is in hartree, not in eV": CLEAN.replace("HF", "HF (hartree)"),
    "decimal comma or a thousands comma": "HF\tMP2\n" + "4,721\t5,112\n" * 4,
    "there are 2 cells, not 1": "HF\n" + "4,72\n" * 4,
    "several columns and no header": "".join(ROWS),
    "Two columns would both be energy@hf": CLEAN.replace("CCSD(T)", "hf"),
    "'e' is not the name of exactly one frame": SAME["by name"].replace("d,", "e,"),
    "holds no numbers": HEADER,
}


@pytest.mark.parametrize(("message", "table"), REFUSED.items(), ids=REFUSED)
def test_faults_are_named(omfml, tmp_path, message, table):
    assert message in run(omfml, tmp_path, table, status=1)


@pytest.mark.parametrize(
    ("unit", "ev"), [("Hartree", 27.211386), ("kcal/mol", 0.0433641), ("kJ/mol", 0.01036427), ("cm^-1", 1.239842e-4)]
)
def test_units(omfml, tmp_path, unit, ev):
    assert run(omfml, tmp_path, "gw\n1\n2\n3\n4\n", unit=unit)["energy@gw"][1] == pytest.approx(2 * ev, rel=1e-6)


def test_a_range_of_rows_and_chosen_columns(omfml, tmp_path):
    table = "Time(fs),A,B\n" + "".join(f"{row},{row}.5,{row}.25\n" for row in range(10))
    labels = run(omfml, tmp_path, table, "--rows", "3:7", "--level", "B=TDA/def2-SVP", "--property", "excitation")
    assert labels == {"excitation@tda/def2-svp": [3.25, 4.25, 5.25, 6.25]}


def test_costs_from_a_table_and_from_the_user(omfml, tmp_path):
    table = "Time(fs),Time_ZINDO(min)\n0,1\n1,2\n2,3\n3,4\n"
    assert run(omfml, tmp_path, table, "--property", "seconds", unit="min") == {"seconds@zindo": [60, 120, 180, 240]}
    np.testing.assert_equal(
        run(omfml, tmp_path, CLEAN, "--cost", "CCSD(T)=2m")["seconds@ccsd(t)"], [120, np.nan, 120, np.nan]
    )


def test_a_property_of_ones_own_says_whether_it_is_extensive(omfml, tmp_path):
    run(omfml, tmp_path, CLEAN, "--property", "volume", "--extensive", unit="none")
    assert read_frames(tmp_path / "o.xyz").extensive == {"volume"}


def test_labels_are_never_overwritten(omfml, tmp_path):
    run(omfml, tmp_path, CLEAN)
    with pytest.raises(InputError, match="energy@hf is already"):
        import_labels(tmp_path / "o.xyz", [tmp_path / "table.csv"], unit="hartree")


@given(
    st.lists(st.none() | st.floats(-1e6, 1e6), min_size=2, max_size=8).filter(lambda cells: any(cells)),
    st.sampled_from([(",", "."), (";", ","), ("\t", ".")]),
    st.booleans(),
)
def test_every_value_lands_on_its_own_frame(tmp_path_factory, cells, marks, numbered):
    delimiter, point = marks if numbered else (",", ".")
    rows = [
        ("frame", "mp2"),
        *((str(i), "" if v is None else f"{v:.17e}".replace(".", point)) for i, v in enumerate(cells)),
    ]
    path = tmp_path_factory.getbasetemp() / "table.csv"
    path.write_text("".join(delimiter.join(row[not numbered :]) + "\n" for row in rows))
    frames = import_labels(rattled("H2O", len(cells)), [path], unit="eV").frames
    np.testing.assert_array_equal(frames.info["energy@mp2"], np.array(cells, dtype=float))


@given(st.integers(0, len(CLEAN)), st.integers(0, 20), st.text('01 \n\t,;."#-e\x00', max_size=5))
def test_a_damaged_table_is_read_or_refused_with_a_message(tmp_path_factory, start, length, inserted):
    path = tmp_path_factory.getbasetemp() / "damaged.csv"
    path.write_text(CLEAN[:start] + inserted + CLEAN[start + length :])
    try:
        frames = import_labels(rattled("H2O", 4), [path], unit="eV").frames
    except InputError:
        return
    assert all(len(values) == 4 and not np.isinf(values).any() for values in frames.info.values())
