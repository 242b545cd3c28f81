"""From a config file to a tested model: sample, label, train, evaluate, report."""

from omfml_ase.campaign.config import Config, read_config
from omfml_ase.campaign.running import Outcome, run

__all__ = ["Config", "Outcome", "read_config", "run"]
