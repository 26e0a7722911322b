"""Print the lowest declared version of every dependency, as constraints for pip."""

import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).resolve().parents[1] / "pyproject.toml").read_text())["project"]
extras = [requirement for group in project["optional-dependencies"].values() for requirement in group]
for requirement in project["dependencies"] + extras:
    if ">=" in requirement and "[" not in requirement:
        print(requirement.replace(">=", "=="))
