"""The diagnostics' numbers, their figures, and the HTML report."""

import base64
import json
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from ase.io import write
from scipy.stats import pearsonr
from synthetic import labelled, values

from omfml_ase import Dataset, evaluate, train
from omfml_ase.diagnostics import figures
from omfml_ase.diagnostics.hierarchy import compare, study_hierarchy
from omfml_ase.diagnostics.tables import describe_hierarchy, duration
from omfml_ase.report import write_report

FIXED = {"descriptor": "coulomb", "kernel": "matern32", "sigma": 30.0, "regularization": 1e-7}


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(Path(path).read_text(encoding="utf-8"))
        self.images = [attributes["src"] for tag, attributes in self.tags if tag == "img"]

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def frames():
    frames = labelled("H2CO", {"low": 48, "mid": 24, "high": 12})
    for atoms in frames:
        atoms.info.update({"seconds@low": 1.0, "seconds@mid": 10.0, "seconds@high": 100.0})
    return frames


@pytest.fixture(scope="module")
def test():
    return labelled("H2CO", {"high": 20}, forces=["high"], seed=1)


@pytest.mark.parametrize("method", ["mfml", "omfml", "cokriging"])
def test_each_level_is_compared_and_left_out(frames, test, method):
    model = train(frames, method=method, **FIXED)
    found = study_hierarchy(model, frames, test).summary()
    for level, seconds, rest in (("low", 48, "mid"), ("mid", 240, "low")):
        own, target = values(frames[:12], f"energy@{level}"), values(frames[:12])
        without = train(frames, levels=[rest, "high"], method=method, **FIXED)
        expected = {
            "frames": 12,
            "correlation": pearsonr(own, target)[0],
            "mean_difference": np.mean(own - target),
            "spread": np.std(own - target, ddof=1),
            "expected_change": without.info["error"] - model.info["error"],
            "mae_change": evaluate(without, test).summary()["mae"] - evaluate(model, test).summary()["mae"],
            "seconds_saved": seconds,
        }
        assert found[level] == pytest.approx(expected, rel=1e-5)


def test_total_energies_of_different_molecules_do_not_pass_for_correlation():
    frames = labelled(["CH4", "NH3", "H2O", "CH3OH", "HCN"], {"high": 60})
    for atoms, noise in zip(frames, np.random.default_rng(0).normal(size=60), strict=True):
        atoms.info["energy@noise"] = -270.0 * atoms.numbers.sum() + noise
    data = Dataset.read(frames, levels=["noise", "high"])
    model = train(data, method="krr", **{**FIXED, "descriptor": "sorted-coulomb"})
    assert abs(compare(data, "noise", model.baseline).correlation) < 0.3


def test_levels_that_share_no_frames_are_reported_as_such(test, tmp_path):
    data = Dataset.read(labelled("H2CO", {"low": 20}) + labelled("H2CO", {"high": 10}, seed=3))
    model = train(data, method="mfml", **FIXED)
    hierarchy = study_hierarchy(model, data, test)
    assert json.loads(json.dumps(hierarchy.summary(), allow_nan=False))["low"]["correlation"] is None
    assert "n/a" in describe_hierarchy(hierarchy, "eV")
    write_report(tmp_path / "report.html", model, evaluate(model, test), hierarchy)
    assert "no recorded CPU time" in Page(tmp_path / "report.html").text


def test_the_coefficient_grid_has_each_submodel_in_its_cell(frames):
    axes = figures.coefficient_figure(train(frames, method="mfml", **FIXED)).axes[0]
    counts, levels = ([own.get_text() for own in labels] for labels in (axes.get_xticklabels(), axes.get_yticklabels()))
    cells = {(levels[int(y)], counts[int(x)]): own.get_text() for own in axes.texts for x, y in [own.get_position()]}
    plus, minus = [("low", "48"), ("mid", "24"), ("high", "12")], [("low", "24"), ("mid", "12")]
    assert cells == dict.fromkeys(plus, "+1.00") | dict.fromkeys(minus, "\N{MINUS SIGN}1.00")


def test_the_report_stands_alone_and_users_text_stays_text(frames, tmp_path):
    name, cheap, target = "<script>gap</script>", r"$\bad{$ <img src=x>", '"><b>top & $1$'
    labels = {cheap: values(frames, "energy@low"), target: [own.info.get("energy@high", np.nan) for own in frames]}
    data = Dataset.from_arrays(frames[0].numbers, [own.positions for own in frames], labels, property=name)
    model = train(data, method="omfml", **FIXED)
    write_report(tmp_path / "report.html", model, evaluate(model, data), data)
    page = Page(tmp_path / "report.html")
    assert all(text in page.text for text in (name, cheap, target))
    assert not {tag for tag, _ in page.tags} & {"script", "b", "link", "a", "iframe"}
    assert len(page.images) == 5
    for source in page.images:
        kind, _, content = source.partition(",")
        assert kind == "data:image/svg+xml;base64"
        assert ElementTree.fromstring(base64.b64decode(content)).tag.endswith("svg")


def test_evaluate_prints_and_writes_the_diagnostics(omfml, frames, test):
    write("data.xyz", frames)
    write("test.xyz", test)
    train(frames, **FIXED).save("model.omfml")
    arguments = "evaluate", "model.omfml", "test.xyz"
    summary = json.loads(omfml(*arguments, "--data", "data.xyz", "--json", "--report", "report.html").stdout)
    assert {"frames", "mae", "rmse", "force_mae"} <= set(summary)
    assert list(summary["levels"]) == ["low", "mid"]
    assert "4 min (16%)" in Page("report.html").text
    assert "CPU time saved" in omfml(*arguments, "--data", "data.xyz").output
    assert "needs --data" in omfml(*arguments, "--validation", "test.xyz", status=2).output
    assert "is also an input" in omfml(*arguments, "--report", "test.xyz", status=1).output


def test_a_single_level_has_a_report_of_its_errors(frames, test, tmp_path):
    model = train(frames, method="krr", **FIXED)
    write_report(tmp_path / "report.html", model, evaluate(model, test), Dataset.read(frames))
    assert len(Page(tmp_path / "report.html").images) == 2


def test_durations():
    assert [duration(own) for own in (0.0, 90, 600, 36000, np.nan)] == ["0 s", "90 s", "10 min", "10 h", "n/a"]
