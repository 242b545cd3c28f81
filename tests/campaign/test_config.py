import contextlib
import json

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from omfml_ase import InputError
from omfml_ase.campaign import Config, read_config

GOOD = {"molecule": "H2O", "levels": ["hf/sto-3g:16", "MP2/cc-pVDZ:8"]}
SHORT = {"molecule": "H2O", "levels": None, "target": "mp2/cc-pvdz", "budget": "20m"}
TEXT = '# Wasser, 20 °C\nmolecule = "H2O"\ntemperature = 293\nlevels = ["hf/sto-3g:16", "MP2/cc-pVDZ:8"]\n'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_files_as_editors_save_them(tmp_path, encoding, newline):
    (path := tmp_path / "a.toml").write_bytes(TEXT.replace("\n", newline).encode(encoding))
    config = read_config(path)
    assert (config.molecule, config.temperature, config.property) == ("H2O", 293, "energy")
    assert config.counts() == {"hf/sto-3g": 16, "mp2/cc-pvdz": 8}


def test_a_molecule_file_is_found_beside_the_config(tmp_path):
    (tmp_path / "mine.xyz").write_text("2\n\nH 0 0 0\nH 0 0 0.74\n")
    (tmp_path / "a.toml").write_text(TEXT.replace('"H2O"', '"mine.xyz"'), encoding="utf-8")
    assert read_config(tmp_path / "a.toml").molecule == str(tmp_path / "mine.xyz")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"temprature": 300}, "Did you mean 'temperature'"),
        ({"level": []}, "Did you mean 'levels'"),
        ({"temperature": "hot"}, "temperature = 'hot'"),
        ({"temperature": float("nan")}, "temperature = nan"),
        ({"seed": True}, "seed = True"),
        ({"molecule": ""}, "molecule = ''"),
        ({"levels": ["hf/sto-3g"]}, "needs a count"),
        ({"levels": ["hf/sto-3g:8", "mp2/cc-pvdz:16"]}, "cheapest first"),
        ({"levels": ["hf:8"]}, "method/basis"),
        ({"levels": ["cis/sto-3g:8", "tda-hf/sto-3g:8"]}, "the same level"),
        ({"property": "excitation"}, "ground-state method"),
        ({"property": "enrgy"}, "Did you mean 'energy'"),
        ({"forces": ["hf/6-31g"]}, "level for forces"),
        ({"sampling": "wigne"}, "Did you mean 'wigner'"),
        ({"budget": "1h"}, "both levels and budget"),
        ({"levels": None}, "names no level"),
        (SHORT | {"budget": None}, "when to stop"),
        (SHORT | {"budget": "1 week"}, "budget '1 week'"),
        (SHORT | {"target_error": "1e-9"}, "converged to"),
        (SHORT | {"target-error": 0.1}, "Did you mean 'target_error'"),
        (SHORT | {"property": "excitation"}, "excitation at mp2/cc-pvdz"),
        (SHORT | {"cheaper": ["MP2/cc-pVDZ"]}, "the same level"),
    ],
)
def test_mistakes_are_named(change, message):
    with pytest.raises(InputError, match=message):
        read_config(GOOD | change)


@pytest.mark.parametrize(("text", "message"), [("molecule = H2O", "not valid TOML"), ("seed = 1", "no molecule")])
def test_broken_files(tmp_path, text, message):
    (path := tmp_path / "a.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        read_config(path)


scalars = st.one_of(
    st.integers(),
    st.floats(),
    st.booleans(),
    st.text(max_size=12),
    st.sampled_from(["hf/sto-3g:8", "20m", "homo", "td-pbe/sto-3g", "5meV"]),
)
keys = st.sampled_from(list(Config.model_fields)) | st.text(max_size=8)
values = st.one_of(scalars, st.lists(scalars, max_size=3), st.dictionaries(st.text(max_size=3), scalars, max_size=2))


@seed(0)
@settings(max_examples=400, deadline=None, database=None)
@given(st.sampled_from([GOOD, SHORT]), st.dictionaries(keys, values, max_size=2))
def test_any_values_are_refused_clearly_or_survive_a_round_trip(good, change):
    try:
        config = read_config(good | change)
    except InputError as error:
        assert "\n" not in str(error)
    else:
        assert read_config(json.loads(config.model_dump_json(exclude_none=True))) == config


@seed(0)
@settings(max_examples=200, deadline=None, database=None)
@given(at=st.integers(0, len(TEXT)), damage=st.binary(max_size=4))
def test_damaged_bytes_raise_nothing_but_input_errors(tmp_path_factory, at, damage):
    (path := tmp_path_factory.getbasetemp() / "damaged.toml").write_bytes(
        TEXT.encode()[:at] + damage + TEXT.encode()[at + 1 :]
    )
    with contextlib.suppress(InputError):
        read_config(path)
