"""Copies the programs that cargo's JSON messages name into a pack's `bin`, and lists those that are tests."""

import json
import shutil
import sys
from pathlib import Path


def main(pack: Path) -> None:
    tests = []
    for message in map(json.loads, sys.stdin):
        if not message.get("executable") or "example" in message["target"]["kind"]:
            continue
        program = Path(message["executable"])
        shutil.copy(program, pack / "bin")
        if message["profile"]["test"]:
            package = Path(message["manifest_path"]).parent.resolve().relative_to(Path.cwd())
            tests.append(f"{program.name} {package}\n")
    (pack / "programs.list").write_text("".join(sorted(tests)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
