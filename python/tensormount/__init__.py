"""Read, edit, convert and compare model checkpoints without loading them.

    with tensormount.open("model/") as model:
        row = model["lm_head.weight"][7]

    with tensormount.edit("model/", output="edited/") as model:
        model["lm_head.bias"] = numpy.zeros(32000, "float32")

SafeTensors, PyTorch, GGUF and .npz are read, and SafeTensors is written. Only `mount` needs FUSE.
Keywords are the options of the `tensormount` program, with underscores for dashes.
"""

from ._calls import Error, Incomplete, Notice
from ._checkpoint import Checkpoint, open
from ._commands import check, diff, pack
from ._edit import Edit, edit
from ._library import library as _c
from ._mount import Mount, mount
from ._tensor import Tensor

__version__: str = _c.tensormount_version().decode()
__all__ = [
    "Checkpoint",
    "Edit",
    "Error",
    "Incomplete",
    "Mount",
    "Notice",
    "Tensor",
    "check",
    "diff",
    "edit",
    "mount",
    "open",
    "pack",
]
