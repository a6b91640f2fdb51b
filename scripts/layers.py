"""Checks the includes under src/: layers in the order of src/meson.build, and no cycle between modules."""

import re
import sys
from collections import Counter
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

MAX_MODULES = 16
# Order alone would allow these: the layers that a layer must not use, and the files that may all the same.
BARRED = {
    "control": {"tensor", "source", "output", "stage", "vfs", "publish"},
    "command": {"vfs"},
    "fuse": {"command"},
    "api": {"stage", "fuse"},
    "cli": {"vfs", "fuse", "api"},
}
STARTS_THE_DAEMON = {"cli/main", "cli/mount"}


def problems(source: Path) -> Iterator[str]:
    layers = re.findall(r"^  '(\w+)': files\(", (source / "meson.build").read_text(), re.MULTILINE)
    uses: dict[str, set[str]] = {}
    for file in sorted(set(source.rglob("*.[ch]")) - set(source.glob("pch/*"))):
        module = str(file.relative_to(source).with_suffix(""))
        layer, text = module.split("/")[0], file.read_text()
        included = re.findall(r'^#include "(.*)\.h"', text, re.MULTILINE)
        uses.setdefault(module, set()).update(other for other in included if other != module)
        allowed = set(layers[: layers.index(layer) + 1]) - BARRED.get(layer, set())
        for other in included:
            if other.split("/")[0] not in allowed and not (
                module in STARTS_THE_DAEMON and other == "fuse/daemon"
            ):
                yield f"{file}: {layer} may not include {other}.h"
        if layer != "fuse" and "#include <fuse" in text:
            yield f"{file}: only the adapter may include libfuse"
    for folder, count in Counter(Path(module).parent for module in uses).items():
        if count > MAX_MODULES:
            yield f"{source / folder} has {count} modules, which is over {MAX_MODULES}"
    try:
        TopologicalSorter(uses).prepare()
    except CycleError as error:
        yield "these modules include each other: " + ", ".join(error.args[1])


if __name__ == "__main__":
    sys.exit("\n".join(problems(Path(sys.argv[1]))) or None)
