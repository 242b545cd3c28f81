import pytest
from click.testing import CliRunner
from hypothesis import settings
from synthetic import labelled

from omfml_ase import train
from omfml_ase.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def omfml(tmp_path, monkeypatch):
    """Runs the command in an empty folder. It must end with `status`, and never with a traceback."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        result = CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run


@pytest.fixture(scope="session")
def methanol_frames():
    return labelled("CH3OH", {"low": 64, "mid": 32, "high": 16}, forces=("low", "mid"), amplitude=0.06)


@pytest.fixture(scope="session")
def methanol_model(methanol_frames):
    """A default model of the synthetic energy."""
    return train(methanol_frames)
