import pytest

from tests.cognition import bootstrap


@pytest.fixture(scope="session")
def bot(tmp_path_factory):
    """In training mode, as bootstraps are, so that any leak of dropout shows."""
    return bootstrap(tmp_path_factory.mktemp("bot"), memory={"capacity": 4, "top_k": 2})


@pytest.fixture(scope="session")
def tool(bot):
    return bot.investigator
