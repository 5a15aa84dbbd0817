"""The executor contract, as pytest classes. Subclass one in a `Test...` class that has an `executor` fixture."""

from .._util.extras import needing

with needing("testing"):
    import pytest

pytest.register_assert_rewrite(f"{__name__}.basic", f"{__name__}.full", f"{__name__}.sessions")

from .basic import ExecutorContract  # noqa: E402
from .full import FullExecutorContract  # noqa: E402
from .sessions import SessionContract, StoredSessionContract  # noqa: E402

__all__ = ["ExecutorContract", "FullExecutorContract", "SessionContract", "StoredSessionContract"]
