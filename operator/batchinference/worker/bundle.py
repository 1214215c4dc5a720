"""Run by a pod's init container: copies the worker to a folder that the engine's image starts as `python3 FOLDER`.

Unlike PYTHONPATH, that does not put our files in the way of the engine's own imports.
"""

import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]


def copy(target: Path) -> None:
    obstore = find_spec("obstore")
    assert obstore and obstore.origin
    folders = {f"batchinference/{name}": _PACKAGE / name for name in ("protocol", "storage", "worker")}
    folders["obstore"] = Path(obstore.origin).parent
    for name, source in folders.items():
        shutil.copytree(source, target / name, ignore=shutil.ignore_patterns("*.pyi"), dirs_exist_ok=True)
    shutil.copy(_PACKAGE / "__init__.py", target / "batchinference")
    shutil.copy(_PACKAGE / "worker/__main__.py", target)


if __name__ == "__main__":
    copy(Path(sys.argv[1]))
