"""The package as users get it, in environments that hold nothing else. The rest of the suite has every extra."""

import shutil
import subprocess
import sys
import venv

import pytest

from tests.support import installed
from tests.support.deployment import ROOT
from tests.support.offline import offline

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("install")]

STATIC = ROOT / "proxy/trimtab/page/static"


def call(*words, cwd=None):
    done = subprocess.run(words, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def environment(folder, requirement):
    venv.create(folder, symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python"]
    call(*pip, "install", "--no-compile", "-c", ROOT / "constraints.txt", requirement)
    return folder / "bin"


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree, committed afresh: what .gitignore hides is lost here as it would be in a clone."""
    folder = tmp_path_factory.mktemp("repository")
    for name in ("proxy", "policies"):
        shutil.copytree(ROOT / name, folder / name)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for words in (["init"], ["add", "."], ["commit", "-m", "Everything"]):
        call(*git, *words, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def plain_from_git(repository, tmp_path_factory):
    return environment(tmp_path_factory.mktemp("plain"), f"git+{repository.as_uri()}")


@pytest.fixture(scope="module")
def wheel_with_extras(repository, tmp_path_factory):
    wheels = tmp_path_factory.mktemp("wheels")
    call(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", wheels, cwd=repository)
    [wheel] = wheels.iterdir()
    return environment(tmp_path_factory.mktemp("extras"), f"{wheel}[aws,otel]")


@pytest.mark.parametrize("install", ["plain_from_git", "wheel_with_extras"])
async def test_it_does_the_main_job_outside_the_checkout(request, tmp_path, install):
    job = await offline(installed.main_job, tmp_path, request.getfixturevalue(install))
    status, received = job["serve"]
    assert status == 200 and len(job["sent"]) == 3 and max(job["sent"]) < installed.WINDOW < received
    status, page = job["page"]
    assert status == 200 and all(file.read_text("utf-8") in page for file in STATIC.iterdir())
    assert job["run"][0] == 0 and "rescued 1 oversized prompt" in job["run"][1], job["run"]
    assert job["proxy"] == (0, "200\n")
    assert job["simulate"][0] == 0 and "<svg" in (tmp_path / "report.html").read_text("utf-8"), job["simulate"]


async def test_the_extras_are_all_that_signing_and_tracing_need(wheel_with_extras, tmp_path):
    status, spans = await offline(installed.with_extras, tmp_path, wheel_with_extras)
    assert status == 200 and b"gen_ai.usage.input_tokens" in spans


async def test_a_missing_extra_is_named(plain_from_git, tmp_path):
    (code, refusal), (status, log) = await offline(installed.without_extras, tmp_path, plain_from_git)
    assert code != 0 and "trimtab[aws]" in refusal and "Traceback" not in refusal
    assert status == 200 and "trimtab[otel]" in log and "Traceback" not in log
