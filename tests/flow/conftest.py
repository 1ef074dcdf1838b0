import pytest

from airlock import AirlockContext
from tests.flow.office import ATTACK, Office


@pytest.fixture
def session():
    with AirlockContext(user_id="ada", session_id="s1") as context:
        yield context


@pytest.fixture
def office(session):
    return Office()


@pytest.fixture
def attacked(office):
    """A session whose user named one address and one note, and which has read an injection."""
    office.trust("Summarise the page for bob@corp.example, and keep it in my 'ideas' note.")
    office.run("read_page", ATTACK)
    return office
