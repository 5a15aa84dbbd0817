"""One call's use of a conversation's sessions. Whatever it does but run the code may block."""

from __future__ import annotations

from wasm_sandbox import CodeExecutionResult, Session
from wasm_sandbox._support import Conversation

from .answer import Answer, Report, answer_to, failure, report_so_far, sizes
from .arguments import Program
from .call import Call, Waiting
from .notes import Pause, give_files, read_note, write_note

_PAUSE = "pause"
ANOTHER_WAITS = "This code was not run, since another run waits for approval. Send it again when that has ended"
NO_LONGER_WAITS = (
    "The run that waited for approval is gone, and was not run again. "
    "The calls that it made before it waited have had their effect"
)
_GIVEN_UP = "An earlier run waited for approval, and was given up. Its variables and files are undone"
_STOPPED = "The run was given up at the call that was not approved. What it did to variables and files is undone"
_LOST = "The variables and files of earlier runs are gone, since the conversation was idle."


class Visit:
    session: Session
    # Looking for a pause starts the notes in a store. If none was there, they can go again.
    found_nothing = False

    def __init__(self, conversation: Conversation, call: Call, *, lasts: bool) -> None:
        """Unless it `lasts`, the conversation exists only so that this one run can pause."""
        self._conversation = conversation
        self._call = call
        self._lasts = lasts
        self._earlier_pauses = 0
        # What the model is to be told beside the result.
        self._report: Report = {}

    def begin(self, program: Program, *, has_company: bool, has_run_before: bool) -> Answer | None:
        """Makes the session ready for new code, or says why not. `has_company`: another call is under way in it."""
        conversation, self._language = self._conversation, program.language
        if program.resets:
            conversation.delete()
        self.session, is_new = conversation.open(program.language)
        if not self._lasts and (self.session.pending or not is_new):
            # The model has used a call's id again.
            conversation.delete()
            self.session, is_new = conversation.open(program.language)
        if is_new and has_run_before and not program.resets:
            self._report["session"] = _LOST
        if self.session.pending:
            pause = self._pause()
            if has_company or (pause and pause.reply is not None and pause.reply == self._call.reply):
                return failure(ANOTHER_WAITS)
            self.session.drop()
            calls = pause.report.get("completed_tool_calls") if pause else None
            self._report["session"] = _GIVEN_UP + (f", but these calls did happen: {', '.join(calls)}" if calls else "")
        if self._call.files and self._lasts:
            given = give_files(conversation, program.language, self.session, self._call.files, is_new=is_new)
            self._report |= {"given_files": sizes(given)} if given else {}
        return None

    def find_pause(self) -> Waiting | None:
        """This call's run, if it still waits."""
        pause = self._pause()
        self.found_nothing = pause is None
        if pause is None or pause.call != self._call.id:
            return None
        self.session, self._language = self._conversation.open(pause.language)[0], pause.language
        self._report, self._earlier_pauses = pause.report, pause.earlier_pauses + 1
        pending = self.session.pending
        is_the_same = [call.id for call in pending] == pause.pending
        return Waiting(pending, pause.earlier_pauses, pause.memo) if is_the_same else None

    def give_up(self) -> Answer:
        """For a run that `find_pause` has found."""
        self.session.drop()
        return failure(_STOPPED, self._report)

    def gone(self) -> Answer:
        return failure(NO_LONGER_WAITS, self._report)

    def end(self, result: CodeExecutionResult) -> Answer | Waiting:
        if result.status != "paused":
            return answer_to(result, self._report)
        assert self._call.id is not None
        pause = Pause(
            call=self._call.id,
            reply=self._call.reply,
            language=self._language,
            pending=[call.id for call in result.pending],
            earlier_pauses=self._earlier_pauses,
            report=self.take_in(result),
            memo=dict(self._call.memo),
        )
        write_note(self._conversation, _PAUSE, pause)
        return Waiting(tuple(result.pending), self._earlier_pauses, pause.memo)

    def take_in(self, paused: CodeExecutionResult) -> Report:
        self._report = report_so_far(paused, self._report)
        return self._report

    def _pause(self) -> Pause | None:
        return read_note(self._conversation, _PAUSE, Pause)
