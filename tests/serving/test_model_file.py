import dataclasses
import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
from ase import Atoms
from hypothesis import given, settings
from hypothesis import strategies as st

from omfml_ase import InputError, load, modelfile
from omfml_ase.descriptors import MODULES, descriptor_class

STORED = sorted(Path(__file__).with_name("models").glob("format-*/*.omfml"))
SMALL = Path(__file__).with_name("models") / "format-1" / "omfml-coulomb.omfml"


def assert_predicts_as_stored(model, path):
    expected = json.loads(path.with_name("expected.json").read_text())[path.stem]
    frames = [Atoms(**own) for own in expected.pop("frames")]
    found = model.serve(frames, uncertainty=True, forces="forces" in expected)
    for key, value in expected.items():
        np.testing.assert_allclose(getattr(found, key), value, atol=1e-6, rtol=1e-2 * (key == "uncertainty"))


@pytest.mark.parametrize("path", STORED, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_stored_models_open_and_predict_the_same(path):
    assert_predicts_as_stored(load(path), path)


def test_the_format_has_not_changed_without_its_version():
    stored = {}

    def note(node):
        if "fields" in node:
            stored[node.get("type") or node["descriptor"]] = list(node["fields"])
        return node

    for path in STORED:
        json.loads(zipfile.ZipFile(path).read("model.json"), object_hook=note)
    assert STORED[-1].parent.name == f"format-{modelfile.FORMAT_VERSION}"
    kinds = [*modelfile._TYPES.values(), *map(descriptor_class, MODULES)]
    assert stored == {kind.__name__: [field.name for field in dataclasses.fields(kind)] for kind in kinds}


@settings(max_examples=300)
@given(st.data())
def test_a_damaged_file_is_refused_by_name_or_is_still_right(tmp_path_factory, data):
    content = bytearray(SMALL.read_bytes())
    place = data.draw(st.integers(0, len(content) - 1) | st.integers(len(content) - 1500, len(content) - 1))
    length = data.draw(st.sampled_from([0, 1, 4, len(content)]))
    content[place : place + length] = data.draw(st.binary(max_size=4))
    path = tmp_path_factory.getbasetemp() / "damaged.omfml"
    path.write_bytes(content)
    try:
        model = load(path)
    except InputError as error:
        assert "damaged.omfml" in str(error)
    else:
        assert_predicts_as_stored(model, SMALL)


def rewritten(path, change, sign=False):
    with zipfile.ZipFile(SMALL) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    change(members)
    if sign:
        del members["sha256.txt"]
        members["sha256.txt"] = modelfile._checksum(members)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def replacing(old, new):
    return lambda members: members.update({"model.json": members["model.json"].replace(old, new)})


def test_an_altered_or_newer_file_is_refused(tmp_path):
    assert_predicts_as_stored(load(rewritten(tmp_path / "same.omfml", replacing(b"", b""))), SMALL)
    with pytest.raises(InputError, match=r"altered\.omfml is damaged.*checksum"):
        load(rewritten(tmp_path / "altered.omfml", replacing(b'"sigma": 3.0', b'"sigma": 4.0')))
    with pytest.raises(InputError, match=r"newer\.omfml .* version 99.*Upgrade"):
        load(rewritten(tmp_path / "newer.omfml", replacing(b'"version": 1', b'"version": 99')))


def test_pickles_and_unknown_types_are_not_built(tmp_path):
    buffer = io.BytesIO()
    np.save(buffer, np.array([{}], dtype=object))
    for change in (lambda members: members.update({"arrays/0.npy": buffer.getvalue()}), replacing(b"Term", b"Path")):
        with pytest.raises(InputError, match=r"allow_pickle=False|'Path'"):
            load(rewritten(tmp_path / "odd.omfml", change, sign=True))


def test_a_file_that_unpacks_beyond_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(modelfile, "MAX_BYTES", 2**20)
    with pytest.raises(InputError, match="unpacks to"):
        load(rewritten(tmp_path / "huge.omfml", lambda members: members.update(extra=bytes(2**21))))
