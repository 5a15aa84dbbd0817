"""A paused run of an agent, with any field changed and the checksum made anew.

Oracle: reading gives LoadError, or a run whose attachments are all there, whose held calls are pending, and that is
the same after it is written and read again.
"""

from dataclasses import replace

from choices import Choices, random_inputs

from runtimes import Message, ModelToolCall, TokenUsage, paused
from targets._documents import Document, as_json, damaged
from targets._snapshots import PAUSED, RUN_ID
from wasm_sandbox import LoadError, ToolRecord
from wasm_sandbox._util import envelope

FILE = "runtimes/paused.py"
COVERS = [FILE]
FAULTS = [
    (FILE, "if not set(waiting.held.values()) <= made_by_toolbox & numbers.keys():", "if False:"),
    (FILE, "except (ValueError, LookupError, RecursionError):", "except (ValueError, RecursionError):"),
]
LONGEST = 32
CALL = ModelToolCall("pay", '{"n": 1}', "c")
RUN = paused.SavedRun(
    runtime="react",
    input="q",
    user=None,
    conversation="talk",
    tool_names=["pay"],
    inputs={"n": (1,)},
    step=1,
    usage=TokenUsage(1, 2),
    messages=[Message("assistant", "", tool_calls=[CALL], provider_data={"host": "h"})],
    stored=0,
    records=[ToolRecord(call=replace(PAUSED.pending[0], arguments={}), outcome="ok")],
    last_output="",
    failures=0,
    gate=(RUN_ID, 1),
    waiting=paused.Waiting(
        calls=[CALL], pending=list(PAUSED.pending), outputs={"b": ("", True)}, held={"c": f"{RUN_ID}-1"}
    ),
    attached=[("given", "a"), ("made", "b")],
    primed=[],
    session=paused.SessionMark(place="memory", language="python"),
)
_header, ATTACHED = map(bytes, envelope.unchecked_parts(paused.encode(RUN, [b"aa", b"b"], None)))
HEADER = Document(_header, ["given", "made", "session", "store", "executor", f"{RUN_ID}-2", "$py.tuple"])


def seeds():
    return [b"", *random_inputs(60, LONGEST)]


def check(data):
    choices = Choices(data)
    header = as_json(HEADER.changed(choices))
    attached = damaged(choices, ATTACHED) if choices.one_in(8) else ATTACHED
    try:
        run, attachments = paused.decode(envelope.seal(paused.MAGIC, paused.FORMAT, [header, attached], None), None)
    except LoadError:
        assert data, "a sound one did not open"
        return
    assert data or run == RUN
    contents = [attachments[kind][name] for kind, name in run.attached]
    assert b"".join(contents) == attached
    assert set(run.waiting.held.values()) <= {call.id for call in run.waiting.pending}
    if choices.one_in(8):
        # As text, since NaN differs from itself.
        assert repr(paused.decode(paused.encode(run, contents, None), None)) == repr((run, attachments))
