"""Publishing a checkpoint's files, from a disk or from the Hugging Face Hub."""

import glob
import os
import re
from collections.abc import Iterable

from hipshare import _native
from hipshare._arrays import device_number
from hipshare._sets import PATIENCE, TensorSet

AnyPath = str | os.PathLike[str]

_HUB_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)
_STANDARD = ("model.safetensors", "model.safetensors.index.json")


def serve(
    source: AnyPath | Iterable[AnyPath], name: str, *, revision: str | None = None, device: object = None
) -> TensorSet:
    """Loads a safetensors checkpoint, and publishes it as `name`. Keep the result: a set ends with its last holder.

    `source` is a model's folder, a file, an index, or several of those. A string that is no path here may be a
    model's id on the Hugging Face Hub, of which `revision` is a branch, a tag or a commit.
    """
    if isinstance(source, str) and _is_hub_id(source):
        source = _download(source, revision)
    elif revision is not None:
        raise ValueError(f"a revision is for a model on the Hub, but {source!r} is taken for files here")
    given = [source] if isinstance(source, str | bytes | os.PathLike) else source
    paths = [os.fsdecode(path) for path in given]
    if not paths:
        raise ValueError("there is nothing to serve; give at least one path")
    return TensorSet(_native.serve(paths, name, device_number(device) or 0, PATIENCE))


def _is_hub_id(text: str) -> bool:
    names_a_file = text.lower().endswith((".safetensors", ".json"))
    return bool(_HUB_ID.fullmatch(text)) and not names_a_file and not os.path.lexists(text)


def _download(model: str, revision: str | None) -> str:
    """The model's folder in the Hub's cache, with config.json and the files that will be served."""
    try:
        import huggingface_hub as hub
    except ImportError as error:
        raise FileNotFoundError(
            f"there is no file or folder {model!r}; if it is a model on the Hub, install huggingface_hub"
        ) from error

    folder: str = hub.snapshot_download(model, revision=revision, allow_patterns=["config.json"])
    # The folder is named after its commit. A branch could move between two downloads.
    commit = os.path.basename(folder)
    try:
        names = hub.list_repo_files(model, revision=commit)
    except Exception as error:  # noqa: BLE001 (its versions use different HTTP libraries)
        # The cache may have only some of the files, so only those will do that are a whole model by their name.
        names = [file for file in _STANDARD if os.path.exists(os.path.join(folder, file))]
        try:
            _native.files_to_fetch(folder, names)
        except FileNotFoundError:
            raise error from None
    # The second round is for an index's shards.
    for _ in range(2):
        needed = map(os.path.normpath, _native.files_to_fetch(folder, names))
        if missing := [file for file in needed if not os.path.exists(os.path.join(folder, file))]:
            hub.snapshot_download(model, revision=commit, allow_patterns=list(map(glob.escape, missing)))
    return folder
