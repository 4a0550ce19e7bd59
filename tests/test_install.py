"""The product as users get it: from a wheel or a git URL, outside the checkout."""

import shutil
import subprocess
import sys
import sysconfig
import zipfile

import pytest
from support import ROOT
from uv import find_uv_bin

from inferhouse.tasks.environments import environment
from inferhouse.warehouse.errors import InferhouseError

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("install")]
FOLDERS = ("flows", "tasks", "warehouse", "dashboard")


def run(*words, **options):
    return subprocess.run(words, check=True, text=True, stdout=subprocess.PIPE, **options).stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a repository of one commit."""
    folder = tmp_path_factory.mktemp("repository")
    unwanted = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build")
    shutil.copytree(ROOT, folder, symlinks=True, ignore=unwanted, dirs_exist_ok=True)
    author = "-c", "user.name=test", "-c", "user.email=test@localhost"
    for words in (["init", "-q"], ["add", "."], [*author, "commit", "-qm", "Test"]):
        run("git", *words, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(repository):
    run(find_uv_bin(), "build", "-q", "--wheel", cwd=repository)
    return next(repository.glob("dist/*.whl"))


def test_the_wheel_holds_every_source_file(repository, wheel):
    tracked = run("git", "ls-files", *FOLDERS, "inferhouse/*.*", cwd=repository).split()
    expected = {f"inferhouse/{path.removeprefix('inferhouse/')}" for path in tracked}
    assert expected <= set(zipfile.ZipFile(wheel).namelist())


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_install_runs_the_main_job(origin, repository, wheel, tiny_model, tmp_path):
    """Its dependencies are borrowed from this Python, which saves installing PyTorch again."""
    venv = tmp_path / "venv"
    run(find_uv_bin(), "venv", "-q", "--python", sys.executable, venv)
    package = wheel if origin == "wheel" else f"git+file://{repository}"
    run(find_uv_bin(), "pip", "install", "-q", "--no-deps", "--python", venv, package)
    [site] = venv.glob("lib/*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    (tmp_path / "tasks.py").write_text("raise SystemExit('the user has a tasks.py too')")

    inferhouse = venv / "bin" / "inferhouse"
    run_id = run(inferhouse, "run", "routing", "--model", tiny_model("mixtral"), cwd=tmp_path)
    assert "busiest 2 of 8 experts" in run(inferhouse, "report", run_id.strip(), cwd=tmp_path)


def test_an_engine_environment_is_built_once(tmp_path):
    python = environment(tmp_path / "env", "six==1.17.0")
    assert run(python, "-c", "import six; print(six.__version__)") == "1.17.0\n"
    (witness := tmp_path / "env" / "witness").touch()
    assert environment(tmp_path / "env", "six==1.17.0") == python
    assert witness.exists()
    with pytest.raises(InferhouseError, match="--engine-python"):
        environment(tmp_path / "env", "six==1.17.0", "six==1.16.0")
