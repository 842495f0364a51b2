"""The image's pins keep up with the package."""

import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(("variant", "extras"), [("cpu", ["plot"]), ("gpu", ["plot", "cuda13"])])
def test_the_pins_satisfy_every_dependency(variant, extras):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lines = (ROOT / f"docker/requirements-{variant}.txt").read_text().splitlines()
    pins = dict(line.split("==") for line in lines)
    optional = [each for extra in extras for each in project["optional-dependencies"][extra]]
    for needed in map(Requirement, project["dependencies"] + optional):
        assert needed.name in pins, "run docker/pin.sh"
        assert pins[needed.name] in needed.specifier, "run docker/pin.sh"
