"""A process that holds a set after its users have gone, until `hipshare release` ends it."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from hipshare import _native
from hipshare._sets import PATIENCE

_READY = "kept"
# How long a release may go unnoticed.
_NAP = 0.05


def keep(name: str, slot: str, label: str, timeout: float | None) -> None:
    """Sees that a process keeps the set `name`, which the caller holds, in place of any other in its `slot`.

    A release of any of the three ends it.
    """
    if _native.is_kept(name, PATIENCE):
        return
    turn = _native.claim(f"{slot} keeper", timeout)
    if not isinstance(turn, _native.Turn):
        raise _native.Error(
            f"a published set has the name {turn.name()!r}, which is needed to keep {label!r}"
        )
    with turn:
        if not _native.is_kept(name, PATIENCE):
            _native.release(slot, PATIENCE)
            _start([name, slot, label])


def _start(labels: list[str]) -> None:
    # The caller's own search path may be what finds this package, and its folder must shadow nothing.
    code = "import sys; sys.path.append(sys.argv[1]); from hipshare._keeper import main; main()"
    done = subprocess.run(
        [sys.executable, "-I", "-S", "-c", code, Path(__file__).parents[1]],
        input=json.dumps(labels),
        env=os.environ | {"HIPSHARE_DIR": _native.socket_folder(), "HIPSHARE_BACKEND": _native.backend()},
        capture_output=True,
        text=True,
        start_new_session=True,
        check=False,
    )
    if done.stdout != _READY:
        cause = done.stderr.strip().rpartition("\n")[2] or "it was killed"
        raise _native.Error(f"cannot start a process to keep {labels[-1]!r}: {cause}")


def main() -> None:
    labels = json.load(sys.stdin)
    # As an orphan it needs no reaping by the worker, and outlives whatever ends that with its children.
    if os.fork():
        os._exit(0)
    held = _native.attach(labels[0], PATIENCE)
    keeper = _native.Keeper(labels, PATIENCE)
    print(_READY, end="", flush=True)
    os.chdir("/")
    nowhere = os.open(os.devnull, os.O_RDWR)
    for standard in range(3):
        os.dup2(nowhere, standard)
    while not keeper.is_released():
        time.sleep(_NAP)
    del held, keeper
