import ast
import importlib
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import mienwave
from mienwave.cli import COMMANDS

PACKAGE = Path(mienwave.__file__).parent
LAYERS = [
    *("io", "recordings", "study", "face", "preprocessing", "eeg", "alignment", "extraction"),
    *("stats", "models", "papers", "recipes", "evaluation", "contrasts", "report"),
    *("acquisition", "realtime", "presentation", "inspection", "api", "cli"),
]

#: They only render records as text, so any layer may import them.
TEXT_MODULES = ("mienwave.report.messages", "mienwave.report.evaluation_summary")


def iter_imports(file):
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{file} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("package", ["", *LAYERS])
def test_package_imports_only_lower_layers(package):
    forbidden = set(LAYERS[LAYERS.index(package) + 1 :] if package else LAYERS)
    forbidden |= {"face"} if package == "eeg" else set()
    files = (PACKAGE / package).rglob("*.py") if package else PACKAGE.glob("[a-z]*.py")
    violations = [
        f"{file.name}: {name}"
        for file in files
        for name in iter_imports(file)
        if name.startswith("mienwave.")
        and name.split(".")[1] in forbidden
        and not name.startswith(TEXT_MODULES)
    ]
    assert violations == []


def test_every_package_has_a_layer():
    assert {file.parent.name for file in PACKAGE.glob("*/__init__.py")} == set(LAYERS)


def test_issue_codes_are_unique_and_match_their_uses():
    catalog_files = list((PACKAGE / "report/messages").glob("[a-z]*.py"))
    modules = (f"mienwave.report.messages.{file.stem}" for file in catalog_files)
    codes = Counter(code for name in modules for code in importlib.import_module(name).MESSAGES)
    files = set(PACKAGE.rglob("*.py")) - set(catalog_files)
    source = "".join(file.read_text(encoding="utf-8") for file in files)

    assert [code for code, count in codes.items() if count > 1] == []
    assert set(re.findall(r'Issue\(\s*"(\w+)"', source)) - set(codes) == set()


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help_and_a_function(command, cli):
    assert cli(command, "--help").status == 0
    assert getattr(mienwave, command).__doc__


def list_imported_modules(code):
    script = f"import sys\n{code}\nprint(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


def test_cli_starts_without_heavy_libraries():
    loaded = list_imported_modules("import mienwave.cli; mienwave.cli.build_app()")
    assert not loaded & {"numpy", "pandas", "sklearn", "av", "cv2"}


def test_missing_study_is_rejected_before_heavy_imports():
    code = "import mienwave.cli\ntry: mienwave.cli.main(['evaluate', 'nowhere', '-o', 'out'])\n"
    assert "numpy" not in list_imported_modules(
        f"{code}except SystemExit as stop: assert stop.code == 2"
    )


def test_extraction_imports_no_fitting_library():
    loaded = list_imported_modules(
        "import mienwave.extraction.feature_set, mienwave.extraction.band_power"
    )
    assert not loaded & {"sklearn", "scipy.stats", "scipy.signal", "matplotlib"}


def test_public_names_import_without_extras():
    code = "import mienwave as m\n"
    code += "packages = m, m.eeg, m.face, m.extraction, m.recipes\n"
    code += "[getattr(p, name) for p in packages for name in p.__all__]"
    assert not list_imported_modules(code) & {
        "torch",
        "distributed",
        "fastapi",
        "pylsl",
        "brainflow",
    }
