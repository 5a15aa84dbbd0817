"""The plumbing that `runtimes` and the integrations share with the library. It is not public.

They ship in the same wheel, and should treat threads, bad arguments, saved data and servers as the library does.
Nothing here reaches into a sandbox, a session or a gate. What they need of those must be public, since a third party
would need it too.
"""

from __future__ import annotations

from typing import Any

from python_wasm.runner.protocol import shorten
from python_wasm.runner.values import EXACT
from python_wasm.runner.values.decode import revive
from python_wasm.runner.values.encode import to_data

from .._util.backoff import backoff
from .._util.envelope import seal, unseal
from .._util.extras import needing
from .._util.forking import Lock
from .._util.loop import BackgroundLoop, refuse_to_block_shared_loop, shared_loop
from .._util.threads import off_loop
from .._util.waiting import new_signal
from ..errors import NoSuchSession, SessionPaused
from ..guests.data import as_plain
from ..guests.job import language_of
from ..http.servers import retry_after, server_url, tls_context
from ..limits import check_duration, require_count
from ..prompt import MAX_FIELD_CHARACTERS, compact
from ..remote.protocol.token import has_token
from ..run.plan import as_bytes
from ..tools.approval import Decisions, check_decisions
from ..tools.gate import Approver
from ..tools.tool import ToolLike, index_tools
from ..tools.validation.arguments import InvalidArguments
from .conversations import USUAL_MAX_IDLE, Conversation, Conversations

__all__ = [  # noqa: RUF022 (grouped by job)
    # Threads and event loops that outlast a fork, and that no tenant can use up.
    "BackgroundLoop",
    "Lock",
    "new_signal",
    "off_loop",
    "refuse_to_block_shared_loop",
    "shared_loop",
    # The types of arguments, and the checks that refuse a bad one in the library's words.
    "Approver",
    "Decisions",
    "InvalidArguments",
    "ToolLike",
    "as_bytes",
    "check_decisions",
    "check_duration",
    "index_tools",
    "language_of",
    "needing",
    "require_count",
    # A session for each conversation.
    "USUAL_MAX_IDLE",
    "Conversation",
    "Conversations",
    "NoSuchSession",
    "SessionPaused",
    # Saved data.
    "from_stored",
    "seal",
    "to_stored",
    "unseal",
    # Values as text.
    "MAX_FIELD_CHARACTERS",
    "as_plain",
    "compact",
    "shorten",
    # Asking a server.
    "backoff",
    "retry_after",
    "server_url",
    "tls_context",
    # Being a server.
    "has_token",
]


def to_stored(value: object) -> Any:
    """JSON data, with tags for the types that JSON lacks. A value that has no such form becomes its repr."""
    return to_data(value, EXACT, lenient=True)


def from_stored(data: Any) -> Any:
    """The value that `to_stored` was given. Raises ValueError for a malformed tag."""
    return revive(data, EXACT)
