"""The store as a file: as an ASE database, from earlier releases, damaged, and locked."""

import errno
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from ase.db import connect
from generator.molecules import rattled

from qc_gen import generate, status
from qc_gen.base import resources
from qc_gen.base.errors import InputError
from qc_gen.base.store import FORMAT, Store, is_store

FIXTURES = Path(__file__).parent / "stores"
FRAMES = rattled("H2O", 3, name="water")


def make_fixture(path):
    """How the file for each format was made."""
    generate(FRAMES, ["hf/sto-3g", "mp2/sto-3g:2"], path, properties=["atomization"], forces=["hf/sto-3g"])
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript("PRAGMA page_size = 512; VACUUM")


@pytest.fixture
def path(tmp_path):
    return Path(shutil.copy(FIXTURES / f"format-{FORMAT}.db", tmp_path / "data #1?.db"))


def change(path, statement):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(statement)


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_every_released_format_is_read_and_extended(tmp_path, version):
    old = Store(shutil.copy(FIXTURES / f"format-{version}.db", tmp_path))
    make_fixture(tmp_path / "new.db")
    frames, new = old.frames(), Store(tmp_path / "new.db").frames()
    assert list(frames.info["name"]) == ["water"] * 3
    for key in ("energy@hf/sto-3g", "atomization@mp2/sto-3g"):
        np.testing.assert_allclose(frames.info[key], new.info[key], rtol=0, atol=1e-5)
    np.testing.assert_allclose(frames.arrays["forces@hf/sto-3g"], new.arrays["forces@hf/sto-3g"], atol=1e-4)
    assert generate(FRAMES, ["hf/sto-3g", "mp2/sto-3g"], old.path).done == 1


def test_the_format_does_not_change_unannounced(path):
    def layout(file):
        with closing(sqlite3.connect(file)) as connection:
            tables = connection.execute("SELECT sql FROM sqlite_master WHERE name LIKE 'omfml%'").fetchall()
        contents = Store(file).contents()
        settings = {level: {**each, "program": None} for level, each in contents.levels.items()}
        return tables, Store(file).identities(), list(contents.frames.info), list(contents.wanted), settings

    make_fixture(path.with_name("new.db"))
    assert layout(path.with_name("new.db")) == layout(path)


def test_ase_reads_it_and_may_tag_rows(path):
    frames, database = Store(path).frames(), connect(path)
    assert database.count("H=2,O") == 3
    row = database.get(2)
    assert np.array_equal(row.toatoms().positions, FRAMES[1].positions)
    assert row.data["energy@hf/sto-3g"] == frames.info["energy@hf/sto-3g"][1]
    database.update(2, checked=True)
    generate(FRAMES, ["gfn2-xtb"], path)
    assert np.array_equal(Store(path).frames().arrays["forces@hf/sto-3g"], frames.arrays["forces@hf/sto-3g"])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: change(path, "UPDATE information SET value = '99' WHERE name = 'omfml_format'"), "format 99"),
        (lambda path: (path.unlink(), connect(path).write(FRAMES[0])), "not a store made by omfml"),
        (lambda path: path.write_text("text"), "damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:-3000]), "damaged"),
        (lambda path: change(path, "UPDATE systems SET data = '{' WHERE id = 2"), "damaged"),
        (lambda path: change(path, "UPDATE systems SET positions = NULL WHERE id = 2"), "damaged"),
        (lambda path: connect(path).delete([1]), "another program"),
        (lambda path: connect(path).delete([3]), "another program"),
        (lambda path: connect(path).reserve(task=1), "another program"),
    ],
)
def test_a_newer_foreign_or_damaged_file_is_refused_by_name_and_left_alone(path, damage, message):
    damage(path)
    before = path.read_bytes()
    for use in (Store(path).frames, lambda: status(path), lambda: generate(FRAMES, ["gfn2-xtb"], path)):
        with pytest.raises(InputError, match=message) as caught:
            use()
        assert path.name in str(caught.value)
    assert path.read_bytes() == before
    assert is_store(path) == ("made by omfml" not in message)


def test_a_second_writer_is_refused_and_a_stale_lock_file_is_no_obstacle(path):
    with Store(path).claimed():
        with pytest.raises(InputError, match="Another process"):
            generate(FRAMES, ["gfn2-xtb"], path)
        assert status(path)["hf/sto-3g"].done == 3
    for stale in (f"{path.name}.lock", f".{path.name}.writer"):
        path.with_name(stale).touch()
    assert generate(FRAMES, ["gfn2-xtb"], path).done == 3


def test_the_journal_of_a_deleted_store_is_not_played_into_a_new_one(path):
    journal = path.with_name(f"{path.name}-journal")
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.executescript("PRAGMA cache_size = 1; BEGIN; UPDATE systems SET data = zeroblob(99999)")
        left_by_a_kill = journal.read_bytes()
    path.unlink()
    journal.write_bytes(left_by_a_kill)
    path.with_name(f".0123abcd-{path.name}").write_text("half a store")
    generate(FRAMES, ["gfn2-xtb"], path)
    assert list(status(path)) == ["gfn2-xtb"]
    assert list(path.parent.iterdir()) == [path]


def test_a_file_system_without_locks_gets_a_remedy(path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr("fcntl.flock", refuse)
    with pytest.raises(InputError, match="local disk"):
        generate(FRAMES, ["gfn2-xtb"], path)


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/job/step", {"job/cpu.max": "50000 100000", "job/step/cpu.max": "max 100000"}
         | {"job/memory.max": "9000", "job/memory.stat": "anon 1000\nfile 7000", "job/step/memory.max": "max"}),
        ("2:cpu,cpuacct:/job\n1:memory:/job", {"cpu,cpuacct/job/cpu.cfs_quota_us": "100000"}
         | {"cpu,cpuacct/job/cpu.cfs_period_us": "100000", "memory/job/memory.limit_in_bytes": "9000"}
         | {"memory/job/memory.stat": "total_rss 1000"}),
    ],
)  # fmt: skip
def test_cgroup_limits_are_followed(tmp_path, monkeypatch, membership, files):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(resources, "_MOUNT", tmp_path)
    monkeypatch.setattr(resources, "_MEMBERSHIP", tmp_path / "membership")
    assert (resources.available_cores(), resources.available_memory()) == (1, 8000)
