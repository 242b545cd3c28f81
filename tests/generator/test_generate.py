"""Nesting, resuming, extending and merging."""

import asyncio
import json
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from ase.io import read, write
from generator.molecules import assert_same_labels, labelled, omfml, rattled

from qc_gen import generate, merge, status
from qc_gen.base.errors import InputError
from qc_gen.base.store import Store
from qc_gen.placement import shares
from qc_gen.sampling import SamplingWarning
from qc_gen.sizes import Needs

FRAMES = rattled("H2O", 12)
LEVELS = {"gfn2-xtb": 10, "hf/sto-3g": 6, "mp2/6-31g": 3}


def sets(path, levels=LEVELS, name="energy"):
    contents = Store(path).contents()
    return [set(np.flatnonzero(contents.has(level, name))) for level in levels]


def test_sets_are_nested_and_follow_the_seed(tmp_path):
    found = []
    for name, seed in (("a.db", 0), ("b.db", 0), ("c.db", 1)):
        summary = generate(FRAMES, LEVELS, tmp_path / name, seed=seed, forces=["HF/STO-3G"])
        cheap, middle, top = sets(tmp_path / name)
        assert cheap > middle > top
        assert [len(cheap), len(middle), len(top)] == list(LEVELS.values())
        assert sets(tmp_path / name, name="forces") == [set(), middle, set()]
        assert (summary.done, summary.failed) == (10 + 6 + 3 + 3, 0)
        assert summary.seconds > 0
        found.append(top)
    assert found[0] == found[1] != found[2]


def test_labels_do_not_depend_on_order_workers_or_executor(tmp_path):
    generate(FRAMES, list(LEVELS), tmp_path / "a.db", workers=1, forces=True)
    with ThreadPoolExecutor(2) as executor:
        generate(FRAMES, list(LEVELS)[::-1], tmp_path / "b.db", seed=5, executor=executor, forces=True)
    assert_same_labels(Store(tmp_path / "a.db").frames(), Store(tmp_path / "b.db").frames())


def test_only_what_is_missing_is_computed(tmp_path):
    path = tmp_path / "data.db"
    generate(FRAMES, LEVELS, path)
    before = Store(path).frames()
    write(tmp_path / "rounded.xyz", FRAMES[::-1])
    assert generate(tmp_path / "rounded.xyz", LEVELS, path, seed=7).seconds == 0
    assert generate(FRAMES, {"gfn2-xtb": 2, "hf/6-31g": 2}, path).seconds == 0
    assert generate(FRAMES[:5], {"gfn2-xtb": []}, path).others == 7
    more = [*FRAMES, *rattled("H2O", 4, seed=1)]
    assert generate(more, {"gfn2-xtb": 16, "hf/sto-3g": 8, "mp2/6-31g": 4}, path, seed=3).done == 6 + 2 + 1 + 1
    cheap, middle, top = sets(path)
    assert cheap > middle > top
    assert generate(path, {"hf/sto-3g": 8}, path, properties=["energy", "homo"], forces=True).done == 8
    assert sets(path, ["hf/sto-3g"], "homo") == [middle]
    after = Store(path).frames()
    assert np.array_equal(after.positions[: len(before.positions)], before.positions)
    for key, values in before.info.items():
        assert np.array_equal(after.info[key][:12][~np.isnan(values)], values[~np.isnan(values)])


def test_frames_that_have_reacted_are_reported_before_they_are_labelled(tmp_path):
    broken = FRAMES[0].copy()
    broken.set_distance(0, 1, 2.0, fix=0)
    with warnings.catch_warnings(action="error"):
        with pytest.raises(SamplingWarning, match=r"In 1 of 4 frames, starting with the 3rd"):
            generate([*FRAMES[:2], broken, FRAMES[2]], ["gfn2-xtb"], tmp_path / "data.db")
        assert not list(tmp_path.iterdir())
        generate(FRAMES, ["gfn2-xtb"], tmp_path / "data.db")


def test_large_jobs_get_threads_and_small_ones_all_workers():
    def split(seconds, memory, functions):
        needs = Needs(np.array(seconds), np.array(memory), np.zeros(len(seconds)), np.array(functions))
        return [(share.chosen.sum(), *share[1:]) for share in shares(needs, 16, 64, 1e9)]

    assert split([1] * 100, [1] * 100, [50] * 100) == [(100, 16, 1)]
    assert split([9] * 20 + [1] * 80, [13] * 20 + [1] * 80, [300] * 20 + [50] * 80) == [(20, 4, 4), (80, 16, 1)]
    assert split([900] * 2 + [1] * 98, [2] * 100, [200] * 100) == [(2, 2, 8), (98, 16, 1)]
    assert split([1] * 2, [1] * 2, [50] * 2) == [(2, 2, 1)]


def test_jobs_that_need_different_room_all_run(tmp_path, monkeypatch):
    monkeypatch.setattr("qc_gen.generation.room", lambda: (400_500_000, 10**10))
    frames = labelled(tmp_path, [*FRAMES[:3], *rattled("CH3OH", 2)], ["hf/6-31g"], workers=2)
    assert frames.has("energy@hf/6-31g").all()


def test_a_level_added_later_goes_to_frames_that_have_the_others(tmp_path):
    for seed, (level, count) in enumerate(LEVELS.items()):
        generate(FRAMES, {level: count}, tmp_path / "data.db", seed=seed)
    cheap, middle, top = sets(tmp_path / "data.db")
    assert cheap > middle > top


def test_explicit_frames_and_the_most_varied_ones(tmp_path):
    generate(FRAMES, {"gfn2-xtb": 4, "hf/sto-3g": [], "mp2/6-31g": np.array([2, 7])}, tmp_path / "a.db")
    cheap, middle, top = sets(tmp_path / "a.db")
    assert cheap > middle == top == {2, 7}
    assert len(cheap) == 4
    odd = rattled("H2O", size=0)[0]
    odd.set_angle(1, 0, 2, 150)
    generate([*FRAMES, odd], {"gfn2-xtb": 2}, tmp_path / "b.db", pick="farthest")
    assert 12 in sets(tmp_path / "b.db")[0]


def test_frames_keep_their_order_repeats_and_info_but_not_foreign_labels(tmp_path):
    info = {"name": "007", "time": 2.5, "note": 'a "b"; é', "energy@gfn2-xtb": 1.0, "energy": 1.0}
    given = [*rattled("H2O", **info) * 2, *rattled("H2O", charge=1), *rattled("NH3")]
    frames = labelled(tmp_path, given, ["gfn2-xtb"])
    assert list(frames.sizes) == [3, 3, 3, 4]
    assert list(frames.info["multiplicity"]) == [1, 1, 2, 1]
    assert all(frames.atoms(1).info[key] == info[key] for key in ("name", "time", "note"))
    assert "energy" not in frames.info
    first, second, cation, _ = frames.info["energy@gfn2-xtb"]
    assert first == second < cation - 5 < 0


@pytest.mark.parametrize("numbers", [(0, 1, 2), (1, 2, 3)])
def test_shards_merge_to_the_whole(tmp_path, numbers):
    whole = labelled(tmp_path, FRAMES, LEVELS, forces=True, properties=["atomization"])
    shards = [tmp_path / f"{number}.db" for number in numbers]
    options = {"forces": True, "properties": ["atomization"]}
    done = [generate(FRAMES, LEVELS, path, shard=f"{path.stem}/3", **options).done for path in shards]
    assert sum(done) == 22
    assert max(done) - min(done) <= 1
    merge(shards[:2], tmp_path / "merged.db")
    assert status(tmp_path / "merged.db")["mp2/6-31g"].pending == 1
    assert omfml("merge", *shards, "-o", tmp_path / "merged.db").exit_code == 0
    assert_same_labels(Store(tmp_path / "merged.db").frames(), whole)


def test_stores_of_different_frames_merge_and_a_misfit_changes_nothing(tmp_path):
    generate(FRAMES[:3], ["gfn2-xtb"], tmp_path / "a.db")
    generate(FRAMES[2:5], ["hf/sto-3g"], tmp_path / "b.db")
    (tmp_path / "c.db").write_text("not a store")
    with pytest.raises(InputError, match=r"c\.db"):
        merge([tmp_path / "b.db", tmp_path / "c.db"], tmp_path / "a.db")
    assert len(Store(tmp_path / "a.db").frames()) == 3
    merge([tmp_path / "b.db"], tmp_path / "a.db")
    assert sets(tmp_path / "a.db") == [{0, 1, 2}, {2, 3, 4}, set()]


def test_the_commands(tmp_path):
    assert omfml("sample", "H2O", "-n", 4, "-o", tmp_path / "frames.xyz").exit_code == 0
    levels = ["--level", "hf/sto-3g", "--level", "CCSD/sto-3g:2", "--forces", "hf/sto-3g"]
    assert omfml("generate", tmp_path / "frames.xyz", *levels, "-o", tmp_path / "data.db").exit_code == 0
    assert omfml("status", tmp_path / "data.db").output.splitlines()[1].split()[:5] == ["hf/sto-3g", "4", "0", "0", "4"]
    report = json.loads(omfml("status", "--json", tmp_path / "data.db").output)
    assert {name: level["done"] for name, level in report.items()} == {
        "hf/sto-3g": 4,
        "mp2/sto-3g": 2,
        "ccsd/sto-3g": 2,
    }
    assert omfml("export", tmp_path / "data.db", "-o", tmp_path / "data.xyz").exit_code == 0
    assert sum("energy@ccsd/sto-3g" in atoms.info for atoms in read(tmp_path / "data.xyz", ":")) == 2
    assert np.array_equal(read(tmp_path / "data.db", 3).positions, read(tmp_path / "frames.xyz", 3).positions)


def test_it_runs_inside_an_event_loop_and_outside_the_main_thread(tmp_path):
    """As in a notebook, and in a server."""

    async def cell():
        return generate(FRAMES, ["gfn2-xtb"], tmp_path / "a.db").done

    assert asyncio.run(cell()) == len(FRAMES)
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(generate, FRAMES, ["gfn2-xtb"], tmp_path / "b.db").result().done == len(FRAMES)


def test_a_script_needs_no_main_guard(tmp_path):
    (tmp_path / "script.py").write_text(
        "import psutil\nfrom qc_gen import generate, sample\nprint('once')\n"
        "print(generate(sample('H2', 2), levels={'hf/sto-3g': 2}, output='data.db').done, psutil.Process().children())"
    )
    (tmp_path / "sto-3g").write_text("PySCF would read a file of this name as the basis")
    result = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True)
    assert result.stdout == "once\n2 []\n", result.stderr
