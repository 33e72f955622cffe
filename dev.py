"""Run nox from a private environment, so that only Python is needed: `python dev.py SESSION...`."""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).parent
HOME = ROOT / ".nox" / "nox"
PYTHON = HOME / ("Scripts" if os.name == "nt" else "bin") / "python"

if not any(PYTHON.parent.glob("pip*")):
    venv.create(HOME, clear=True, with_pip=True, symlinks=os.name != "nt")
subprocess.run([PYTHON, "-m", "pip", "install", "-q", "nox>=2025.2.9"], check=True)
sys.exit(subprocess.run([PYTHON, "-m", "nox", "-s", *sys.argv[1:]], cwd=ROOT).returncode)
