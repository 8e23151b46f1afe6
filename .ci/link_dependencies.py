"""Links Handrail's dependencies, and no extra's, from this environment into the site-packages folder that is named.

That gives what a plain `pip install` would, without a second download.
"""

import sys
from importlib.metadata import distribution
from pathlib import Path

from packaging.requirements import Requirement

target, seen, wanted = Path(sys.argv[1]), set(), [Requirement("handrail")]
while wanted:
    requirement = wanted.pop()
    package = distribution(requirement.name)
    for extra in ("", *requirement.extras):
        if (package.name, extra) not in seen:
            seen.add((package.name, extra))
            needs = map(Requirement, package.requires or ())
            wanted += [need for need in needs if not need.marker or need.marker.evaluate({"extra": extra})]

for name in {name for name, _ in seen} - {"handrail"}:
    package = distribution(name)
    for top in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
        if not (target / top).is_symlink():  # packages can share a namespace
            (target / top).symlink_to(package.locate_file(top))
