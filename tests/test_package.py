"""The wheel, installed outside the checkout."""

import os
import subprocess
import sys
import sysconfig
import venv
import zipfile

from uv import find_uv_bin

from batchinference import __version__
from harness.cache import CHECKOUT


def output(*command, cwd):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_both_commands_run_from_the_wheel(tmp_path):
    uv, home = [find_uv_bin(), "--system-certs"], tmp_path / "venv"
    # By way of the source archive, so that a file which that lacks is missed.
    constraints = f"--build-constraints={CHECKOUT / 'requirements.lock'}"
    output(*uv, "build", f"--python={sys.executable}", constraints, "--out-dir=dist", CHECKOUT, cwd=tmp_path)
    (wheel,) = (tmp_path / "dist").glob("*.whl")
    sources = {path.relative_to(CHECKOUT / "operator").as_posix() for path in (CHECKOUT / "operator").rglob("*.py")}
    assert sources <= set(zipfile.ZipFile(wheel).namelist())

    venv.create(home, symlinks=True)
    output(*uv, "pip", "install", f"--python={home}", "--no-deps", "--no-index", wheel, cwd=tmp_path)
    # Lends the dependencies. The .pth files of a folder named this way are not read, so the checkout stays hidden.
    (next(home.glob("lib/*/site-packages")) / "lent.pth").write_text(sysconfig.get_path("purelib"))
    where = output(home / "bin/python", "-c", "import batchinference; print(batchinference.__file__)", cwd=tmp_path)
    assert where.startswith(str(home))

    assert output(home / "bin/batchinference", "--version", cwd=tmp_path) == f"batchinference {__version__}\n"
    assert "Usage: kubectl batchinference" in output(home / "bin/kubectl-batchinference", "--help", cwd=tmp_path)
    example = CHECKOUT / "examples/classify-csv/job.yaml"
    assert "8 rows" in output(home / "bin/kubectl-batchinference", "validate", example, cwd=tmp_path)
