"""The program's commands as functions that return its JSON."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ._calls import Progress, Report, check_progress, require_whole, run
from ._library import encode, library
from ._options import Comparing, Packing, PathLike, Reading, c_list, path_bytes, words

if TYPE_CHECKING:
    from typing_extensions import Unpack


def pack(
    *inputs: PathLike, output: PathLike, progress: Progress = None, **options: Unpack[Packing]
) -> Report:
    """Merges and converts checkpoints, .npy files and folders of them, in constant memory.

    Args:
        output: A file, or a model folder if it ends in "/" or is the Path of a folder.
        progress: As for `open`.
        options: Those of `tensormount pack`, such as cast, dequantize, max_shard_size, replace and dry_run.

    Returns:
        A dict with "summary", "tensors", "changes" and "warnings", among others.

    Raises:
        Incomplete: It is written, but something was left out or does not fit the config.
        Error: It is not written.
    """
    given = c_list(map(path_bytes, inputs)), c_list(words(Packing, options, output))
    return require_whole(*run(check_progress(progress), library.tensormount_pack, *given))


def check(source: PathLike, *more: PathLike, progress: Progress = None, **options: Unpack[Reading]) -> Report:
    """Reads all of a checkpoint to find damage, NaN and Inf, and weights that do not fit their config.

    Args:
        more: The other sources of a `merge`.

    Returns:
        A dict with "ok", "tensors", "problems" and "nonfinite". What it finds does not raise.
    """
    given = c_list(map(path_bytes, (source, *more))), c_list(words(Reading, options))
    return run(check_progress(progress), library.tensormount_check, *given)[0]


def diff(
    a: PathLike, b: PathLike, *globs: str, progress: Progress = None, **options: Unpack[Comparing]
) -> Report:
    """Compares two checkpoints, or their tensors that match the globs.

    Args:
        options: Those of `tensormount diff`, such as atol, rtol and top. `lora` and `merge` apply to the
            first side, and the sources of a merge come before the second.

    Returns:
        A dict with "same", "added", "removed", "renamed", "changed" and "metadata".
    """
    given = path_bytes(a), path_bytes(b), c_list(map(encode, globs)), c_list(words(Comparing, options))
    return run(check_progress(progress), library.tensormount_diff, *given)[0]
