"""Finds the conversation that a call belongs to, and knows which ones are in use."""

from __future__ import annotations

from collections import Counter, OrderedDict
from dataclasses import dataclass

from wasm_sandbox import CodeExecutor, ExecutorInfo, UsageError
from wasm_sandbox._support import Conversation, Conversations, Lock, compact

from .call import Call

_MOST_REMEMBERED = 50_000
_lock = Lock()


@dataclass
class Hold:
    conversation: Conversation
    key: tuple[str | None, str]
    has_company: bool
    has_run_before: bool


class Keeper:
    """With state, a conversation of the framework's is one of ours. Without, each run that may pause is one."""

    def __init__(self, executor: CodeExecutor, *, stateful: bool, prefix: str, max_idle: int) -> None:
        self._conversations = Conversations(executor, prefix=prefix if stateful else f"{prefix}.run", max_idle=max_idle)
        self._stateful = stateful
        self._in_use: Counter[tuple[str | None, str]] = Counter()
        # Hashes, so that a conversation that was let go can be told so at little cost.
        self._have_run: OrderedDict[int, None] = OrderedDict()

    def hold(self, call: Call, info: ExecutorInfo) -> Hold:
        if not call.conversation:
            raise UsageError("stateful=True needs the id of the conversation, and the framework gave none")
        if self._stateful and info.sessions == "none":
            raise UsageError("stateful=True needs an executor that has sessions, such as a Sandbox")
        name = call.conversation if self._stateful else compact([call.conversation, call.id])
        conversation, key = self._conversations.hold(call.user, name, info), (call.user or None, name)
        with _lock:
            self._in_use[key] += 1
            has_company = self._in_use[key] > 1
            return Hold(conversation, key, has_company, self._stateful and hash(key) in self._have_run)

    def note_run(self, hold: Hold) -> None:
        with _lock:
            self._have_run[hash(hold.key)] = None
            self._have_run.move_to_end(hash(hold.key))
            if len(self._have_run) > _MOST_REMEMBERED:
                self._have_run.popitem(last=False)

    def release(self, hold: Hold, *, delete: bool = False) -> None:
        """It may block."""
        try:
            if delete:
                with _lock:
                    self._have_run.pop(hash(hold.key), None)
                hold.conversation.delete(only_opened=not self._stateful)
        finally:
            with _lock:
                self._in_use[hold.key] -= 1
                if not self._in_use[hold.key]:
                    del self._in_use[hold.key]
            hold.conversation.release()
