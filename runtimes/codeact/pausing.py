"""Says where a paused run's session is, and finds it again."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from wasm_sandbox import LoadError, Session
from wasm_sandbox._support import Conversation, off_loop
from wasm_sandbox.executors import describe

from ..messages import Message
from ..paused import Resumption, SessionMark, Waiting, same_calls
from ..run.progress import Progress
from . import notes
from .sessions import borrow, hold, list_files

STALE = "The paused run is out of date: it was resumed already, a later turn gave it up, or its session is gone"


async def mark(run: Progress, language: str, step: Waiting) -> SessionMark | None:
    """None if the sessions end with the run."""
    if isinstance(run.context.executor, Session):
        return SessionMark(place="executor", language=language)
    if run.conversation is None:
        return None
    if hasattr(run.sessions[language], "drop"):
        run.conversation.tokens.add(step.pending[0].id)
    else:
        # A third party's session that cannot give up its run would freeze the conversation. The copy is enough.
        run.conversation.forget_in_memory()
    questions = len(_questions(await run.recall()))
    return SessionMark(
        place="store" if run.conversation.is_stored else "memory", language=language, questions=questions
    )


async def reopen(run: Progress, resumption: Resumption, *, stateful: bool) -> str:
    """Opens a paused run's sessions, and gives the language of the one that waits."""
    executor, saved = run.context.executor, resumption.saved
    info, marked = describe(executor), saved.session
    if marked is not None and marked.place == "executor":
        if not isinstance(executor, Session):
            raise LoadError("The run was paused in a session that the agent was given. Pass that session as executor=")
        borrow(run, marked.language, executor)
    elif marked is not None and marked.place == "store":
        if not stateful or info.sessions != "stored":
            raise LoadError("The run was paused in a stored session. It needs stateful=True, and the same store")
        await _require_no_later_turn(run, marked.questions)
        conversation = hold(run)
        for language in info.languages:
            if language in (info.languages[0], marked.language, *saved.primed):
                borrow(run, language, (await off_loop(conversation.open, language))[0])
    elif not hasattr(executor, "load"):
        raise LoadError("The paused run holds a session, so it needs an executor that can load one, such as Sandbox")
    elif marked is not None and stateful and info.sessions != "stored":
        await _require_no_later_turn(run, marked.questions)
        await _reopen_in_memory(run, hold(run), resumption, marked.language)
    else:
        await _load(run, resumption)
    for language, session in run.sessions.items():
        if await is_waiting(session, saved.waiting):
            if run.borrowed:
                await list_files(run)
            return language
    raise LoadError("The paused agent run is damaged" if marked is None else STALE)


async def is_waiting(session: Any, step: Waiting) -> bool:
    pending = await off_loop(getattr, session, "pending")
    return bool(pending) and same_calls(pending, step.pending)


async def _load(run: Progress, resumption: Resumption) -> None:
    executor: Any = run.context.executor
    for language, data in resumption.attachments["session"].items():
        run.sessions[language] = await off_loop(
            executor.load, data, trusted=resumption.trusted, user=run.context.request.user
        )


async def _reopen_in_memory(run: Progress, conversation: Conversation, resumption: Resumption, language: str) -> None:
    """If this process has had the paused run, its own session says whether that still waits. If not, the copy does."""
    step = resumption.saved.waiting
    if (token := step.pending[0].id) not in conversation.tokens:
        await _load(run, resumption)
        if language not in run.sessions or not await is_waiting(run.sessions[language], step):
            raise LoadError(STALE)
        conversation.restore(run.sessions, token)
        run.sessions = {}
        # The step that waits has no report yet.
        conversation.catch_up(await _count_steps(run) + 1)
    for name, session in conversation.opened().items():
        borrow(run, name, session)


async def hand_over(run: Progress) -> None:
    """After a run that was resumed in sessions of its own, the conversation goes on from those, if it has none."""
    conversation = hold(run)
    for language, session in run.sessions.items():
        if not await off_loop(getattr, session, "pending") and await off_loop(conversation.adopt, language, session):
            run.borrowed.add(language)
            conversation.catch_up(await _count_steps(run))


async def _count_steps(run: Progress) -> int:
    return (await off_loop(notes.read_past, run.messages, "")).steps


def _questions(messages: Sequence[Message]) -> list[str]:
    return [message.content for message in messages if message.role == "user"]


async def _require_no_later_turn(run: Progress, count: int) -> None:
    """That turn may have run in another process or language, and so not have met the session that waits."""
    now = _questions(await run.recall())
    # A replica with a memory of its own has other questions, and their number means nothing.
    is_same_memory = set(_questions(run.messages)) <= set(now[:count])
    if is_same_memory and len(now) > count:
        raise LoadError(STALE)
