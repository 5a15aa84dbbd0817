import pytest
import released
from support import need


@pytest.fixture(scope="session", autouse=True)
def _history():
    need(released.is_in_history(), released.NO_HISTORY)
