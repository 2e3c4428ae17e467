"""Run mienwave, or its tests, from a checkout.

    python run.py demo          # or any other mienwave command
    python run.py test          # further arguments go to pytest

The first run creates the environment .venv, with the Python version in .python-version and the
library versions in requirements.lock. Any Python 3 may start this script, so it uses no new syntax.
"""

import ast
import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV_DIRECTORY = ROOT / ".venv"
PYTHON = VENV_DIRECTORY / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
LOCK = ROOT / "requirements.lock"
EXTRAS = {
    "test": "[live,cluster,dev]",
    "live": "[live]",
    "devices": "[live]",
    "experiment": "[live]",
}
# Prints the version, and the interpreter outside any virtual environment: .venv may be deleted.
PROBE_SCRIPT = "import sys; print('%d.%d' % sys.version_info[:2], ascii(sys._base_executable))"


def probe_interpreter(command, version, stderr=subprocess.DEVNULL):
    """Return the path of the interpreter that ``command`` starts, or None if not ``version``."""
    try:
        output = subprocess.check_output([*command, "-c", PROBE_SCRIPT], stderr=stderr, cwd=ROOT)
    except (OSError, subprocess.CalledProcessError):
        return None
    actual_version, _, path_literal = output.decode(errors="replace").strip().partition(" ")
    return ast.literal_eval(path_literal) if actual_version == version else None


def find_interpreter(version):
    """Return the path of an interpreter of ``version``. If none is installed, uv downloads one."""
    uv_command = ["uv", "run", "--no-project", "--python", version, "python"]
    interpreter = (
        probe_interpreter([sys.executable], version)
        or probe_interpreter([f"python{version}"], version)
        or probe_interpreter(["py", f"-{version}"], version)
        or probe_interpreter(uv_command, version, stderr=None)  # uv reports its download there.
    )
    if interpreter is None:
        sys.exit(
            f"mienwave requires Python {version}: install it from https://www.python.org/downloads/"
            ", or install uv (https://docs.astral.sh/uv/) to download it, and run this again."
        )
    return interpreter


def create_environment():
    """Create .venv, unless it exists with the required Python version and the current lock file."""
    version = (ROOT / ".python-version").read_text().strip()
    # An upgrade in place would keep libraries that left the lock file, and those can conflict.
    marker = VENV_DIRECTORY / f"created-{hashlib.sha256(LOCK.read_bytes()).hexdigest()[:12]}"
    if marker.exists() and probe_interpreter([PYTHON], version):
        return
    interpreter = find_interpreter(version)
    print(f"Creating {VENV_DIRECTORY} with Python {version}.", file=sys.stderr)
    if subprocess.call([interpreter, "-m", "venv", "--clear", VENV_DIRECTORY]):
        sys.exit(f"Cannot create {VENV_DIRECTORY}; the message of venv is above.")
    marker.touch()


def install_package(extras):
    create_environment()
    requirements = (ROOT / "pyproject.toml").read_bytes() + f"{ROOT}{extras}".encode()
    marker = VENV_DIRECTORY / f"installed-{hashlib.sha256(requirements).hexdigest()[:12]}"
    if marker.exists():
        return
    print(f"Installing mienwave{extras} into {VENV_DIRECTORY}. This happens once.", file=sys.stderr)
    if shutil.which("uv"):
        install = ["uv", "pip", "install", "--compile-bytecode", "--python", PYTHON]
    else:
        install = [PYTHON, "-m", "pip", "install"]
    # Relative paths, since pip splits some options at spaces and reads brackets as extras.
    # As a constraint, the lock file installs nothing that the extras do not require, such as torch.
    if subprocess.call([*install, "--quiet", "-c", LOCK.name, "-e", f".{extras}"], cwd=ROOT):
        sys.exit("The installation failed; the installer's message is above.")
    marker.touch()


def main(arguments):
    command = arguments[0] if arguments else ""
    install_package(EXTRAS.get(command, ""))
    if command == "test":
        return subprocess.call([PYTHON, "-m", "pytest", *arguments[1:]], cwd=ROOT)
    process = subprocess.Popen([PYTHON, "-m", "mienwave", *arguments])
    while True:
        try:
            return process.wait()
        except KeyboardInterrupt:
            continue  # The command got it too, and may be closing a recording.


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
