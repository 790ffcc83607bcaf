import os
import subprocess
from pathlib import Path

import pytest

os.environ.update(HF_HUB_OFFLINE="1", WANDB_MODE="offline", TOKENIZERS_PARALLELISM="false")
# Test processes share the cores, and tiny models gain nothing from threads.
os.environ.setdefault("OMP_NUM_THREADS", "1")

from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["TENSORCODE_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def shared():
    """The golden cases and real data, which are not part of the repository."""
    folder = ROOT.parent / "shared"
    if not folder.is_dir():
        pytest.skip("needs ../shared")
    return folder


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory):
    from tests import tiny

    return tiny.encoder(tmp_path_factory.mktemp("tiny-bert"))


@pytest.fixture(scope="session")
def tiny_nli(tmp_path_factory):
    from tests import tiny

    return tiny.nli(tmp_path_factory.mktemp("tiny-nli"))


@pytest.fixture(scope="session")
def tiny_t5(tmp_path_factory):
    from tests import tiny

    return tiny.t5(tmp_path_factory.mktemp("tiny-t5"))


@pytest.fixture(scope="session")
def tiny_clip(tmp_path_factory):
    from tests import tiny_vision

    return tiny_vision.clip(tmp_path_factory.mktemp("tiny-clip"))


@pytest.fixture(scope="session")
def tiny_idefics3(tmp_path_factory):
    from tests import tiny_vision

    return tiny_vision.idefics3(tmp_path_factory.mktemp("tiny-idefics3"))


@pytest.fixture
def hub(monkeypatch, tmp_path_factory):
    from tests.hub import serving

    with serving(monkeypatch, tmp_path_factory.mktemp("hub-cache")) as server:
        yield server


@pytest.fixture(scope="session")
def reference(tmp_path_factory):
    """Runs the reference's interpreter, which `make reference` installs, and gives its output."""
    python = ROOT / ".venv-reference" / "bin" / "python"
    if not python.exists():
        pytest.skip("needs `make reference`")
    elsewhere = tmp_path_factory.mktemp("elsewhere")

    def run(*arguments):
        command = [python, "-E", *arguments]
        result = subprocess.run(command, cwd=elsewhere, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr[-500:]
        return result.stdout

    return run
