"""Which session a run's code goes to: the caller's, the conversation's, or one that ends with the run."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import Any

from wasm_sandbox import CodeExecutionRequest, CodeExecutionResult, Session, UsageError
from wasm_sandbox._support import Conversation, Conversations, SessionPaused, off_loop
from wasm_sandbox.executors import aexecute, describe

from ..run.progress import Progress
from . import notes

NEEDS_SESSIONS = (
    "CodeActRuntime(stateful=True) needs an executor that has sessions, such as Sandbox, or a server with --store"
)
_MAX_DROPS = 10


async def begin(run: Progress, *, stateful: bool) -> None:
    """Makes ready the sessions that outlast the run, and tells the model what it should know of them."""
    executor, asked = run.context.executor, run.context.request
    info = describe(executor)
    first = info.languages[0]
    if isinstance(executor, Session):
        if asked.user and asked.user != executor.user:
            raise UsageError("A session belongs to the user that it was made for")
        borrow(run, first, executor)
        await _drop_pause(run, executor)
    elif not stateful:
        return
    elif not hasattr(executor, "session"):
        raise UsageError(NEEDS_SESSIONS)
    elif asked.conversation is not None:
        await _join(run, hold(run), first)
        # The next turn would not find out again what the model was just told.
        await run.store()
    else:
        # Only opening one tells whether an executor that does not say so has sessions.
        if info.sessions == "none" and not await _open_own(run, first):
            raise UsageError(NEEDS_SESSIONS)
        return
    if asked.conversation is not None and (asked.files or asked.inputs):
        await _give(run)
    await list_files(run)


def borrow(run: Progress, language: str, session: Any) -> None:
    run.sessions[language] = session
    run.borrowed.add(language)


def hold(run: Progress) -> Conversation:
    executor, asked, conversations = run.context.executor, run.context.request, run.conversations
    assert asked.conversation is not None
    if conversations is None or conversations.executor is not executor:
        # A custom runtime has made its own context. What the agent has in memory is of another executor.
        conversations = Conversations(executor, prefix=conversations.prefix if conversations else "agent", max_idle=0)
    run.conversation = conversations.hold(asked.user, asked.conversation, describe(executor))
    return run.conversation


async def _join(run: Progress, conversation: Conversation, first: str) -> None:
    # Memory is asked again, since a first turn that overlaps this one may have ended meanwhile.
    if not run.stored and conversation.opened() and not conversation.has_other_holders and not await run.recall():
        conversation.forget_in_memory()
    past = await off_loop(notes.read_past, run.messages, first)
    info, had_sessions = describe(run.context.executor), bool(conversation.opened())
    for language in info.languages:
        if language == first or language in past.languages or language in conversation.opened():
            try:
                session, is_new = await off_loop(conversation.open, language)
            except UsageError as error:
                if info.sessions == "none":
                    raise UsageError(NEEDS_SESSIONS) from error
                raise
            borrow(run, language, session)
            if is_new and language in past.languages:
                run.messages.append(notes.lost(language))
            await _drop_pause(run, session)
    if conversation.catch_up(past.steps) and had_sessions:
        run.messages.append(notes.behind())


async def _give(run: Progress) -> None:
    """Later turns need the files and inputs even if this one runs no code. If that fails, its code is told why."""
    asked = run.context.request
    for language in run.sessions:
        request = CodeExecutionRequest("", language=language, user=asked.user, inputs=asked.inputs, files=asked.files)
        if (await execute_in(run, language, request)).status == "ok":
            run.supplied.add(language)
    if run.supplied:
        run.messages.append(notes.given(asked))


async def list_files(run: Progress) -> None:
    """For the prompt. A third party's sessions need not have `files`."""
    session = run.sessions.get(describe(run.context.executor).languages[0])
    if isinstance(session, Session):
        run.context = replace(run.context, session_files=tuple(await off_loop(session.files.list)))


async def open_for(run: Progress, language: str, *, stateful: bool) -> dict[str, bytes]:
    """Opens that language's session, if the code needs one. Gives the conversation's files, if it is new."""
    context = run.context
    info = describe(context.executor)
    if language not in info.languages or not hasattr(context.executor, "session"):
        return {}
    if run.conversation is not None:
        run.conversation.count_run()
        if language not in run.sessions:
            session, is_new = await off_loop(run.conversation.open, language)
            borrow(run, language, session)
            return await off_loop(_files_of, run.sessions.get(info.languages[0])) if is_new else {}
    elif stateful:
        if language not in run.sessions and not await _open_own(run, language):
            raise UsageError(NEEDS_SESSIONS)
    elif context.toolbox.may_pause:
        await off_loop(run.close_sessions)
        run.sessions, run.primed = {}, set()
        await _open_own(run, language)
    return {}


def _files_of(session: Any) -> dict[str, bytes]:
    return {name: session.files.read(name) for name in session.files.list()} if isinstance(session, Session) else {}


async def _open_own(run: Progress, language: str) -> bool:
    """False if the executor has the method but no sessions, as with a server that has no store."""
    executor: Any = run.context.executor
    try:
        run.sessions[language] = await off_loop(executor.session, user=run.context.request.user, language=language)
    except UsageError:
        if describe(executor).sessions != "none":
            raise
        return False
    return True


async def execute_in(run: Progress, language: str, request: CodeExecutionRequest) -> CodeExecutionResult:
    """A turn that overlaps this one may have left a shared session paused. The later code wins."""
    for _ in range(_MAX_DROPS if language in run.borrowed else 0):
        try:
            return await aexecute(run.sessions[language], request)
        except SessionPaused:
            await _drop_pause(run, run.sessions[language])
    return await aexecute(run.sessions.get(language, run.context.executor), request)


async def _drop_pause(run: Progress, session: Any) -> bool:
    if not hasattr(session, "drop") or not (pending := await off_loop(getattr, session, "pending")):
        return False
    # It may have been resumed or dropped just now.
    with suppress(UsageError):
        await off_loop(session.drop)
        run.messages.append(notes.dropped(pending))
    return True
