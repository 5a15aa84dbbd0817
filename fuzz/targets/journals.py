"""A run's steps are recorded, and then played again: as they were, with one step changed, or from a damaged journal.

Oracle: the same steps get the same answers and use the journal up; another call, sleep or read raises Diverged; and a
damaged journal raises Diverged, or gives times within bounds and answers only to calls that wait for one.
"""

from contextlib import suppress

from choices import Choices, NoCase, random_inputs

from targets._documents import damaged
from wasm_sandbox.guests.tool_calls import Answer
from wasm_sandbox.run.journal import Player, Recorder
from wasm_sandbox.sessions.loose_player import LoosePlayer
from wasm_sandbox.system.host_io import Diverged, Origin
from wasm_sandbox.system.layers import host_info

JOURNAL, _ = COVERS = ["wasm_sandbox/run/journal.py", "wasm_sandbox/sessions/loose_player.py"]
FAULTS = [
    (JOURNAL, "return _digest(name) + _digest(arguments)", "return _digest(name)"),
    (JOURNAL, " or number > (2**63 if kind == SLEEP else _LATEST_NS)", ""),
    (JOURNAL, "Answer(number, kind == ANSWER, body)", "Answer(number, kind != FAILURE, body)"),
]
LONGEST = 32
# Each is a method and its arguments. Those of one method differ in what a replay must notice.
STEPS = [
    ("elapsed_ns",),
    ("next_answer", None),
    *(("sleep", duration) for duration in (1, 2**63)),
    *(("record_read", seen) for seen in (b"a", ("a",), None)),
    *(("record_info", info) for info in (host_info(5), host_info(6, (1, 2, 6, 7)), host_info(6, (1, 3, 6, 7)))),
    ("record_place", "place"),
    ("note_wait", 1),
    *((how, 1, name, arguments) for how in ("submit", "call") for name in "fg" for arguments in (b"{}", 99)),
    ("submit", 2, "f", b"[]"),
    *(("abandon", number) for number in (1, 2)),
]


class Outside:
    """The clock and the tools of the run that is recorded."""

    def __init__(self):
        self._readings, self._waiting = 0, {}

    def origin(self):
        return Origin(bytes(32), 5)

    def elapsed_ns(self):
        self._readings += 1
        return self._readings

    def sleep(self, duration_ns):
        pass

    def note_wait(self, duration_ns):
        pass

    def submit(self, number, name, arguments):
        self._waiting[number] = Answer(number, name == "f", name.encode(), was_refused=(name, arguments) == ("g", 99))

    def abandon(self, number):
        self._waiting.pop(number, None)

    def call(self, number, name, arguments):
        self.submit(number, name, arguments)
        return self.next_answer(None)

    def next_answer(self, timeout_ns):
        return self._waiting.popitem()[1] if self._waiting else None


def seeds():
    return random_inputs(60, LONGEST)


def at_the_end(player, is_waiting):
    raise Diverged("it goes on past its journal's end")


def take(step, through):
    got = getattr(through, step[0])(*step[1:])
    # Only the gate's records tell a refusal from a failure.
    return got[:3] if type(got) is Answer else got


def check(data):
    choices, outside = Choices(data), Outside()
    steps = [("origin",), *(choices.pick(STEPS) for _ in range(1 + choices.below(6)))]
    recorder = Recorder(outside, outside, choices.pick([1000] * 15 + [100]))
    answers = [take(step, recorder) for step in steps]
    if recorder.journal is None:
        raise NoCase
    journal = bytes(recorder.journal)
    match choices.below(4):
        case 0:
            # Where a run goes on past its journal, the recorder takes over.
            cut = 1 + choices.below(len(steps))
            outside = Outside()
            earlier = Recorder(outside, outside, 1000)
            for step in steps[:cut]:
                take(step, earlier)
            player = Player(bytes(earlier.journal), lambda *_: earlier)
            assert [take(step, player) for step in steps] == answers
            assert player.is_finished
        case 1:
            require_noticed(Player(journal, at_the_end), steps, 1 + choices.below(len(steps) - 1), choices)
        case how:
            recorder = Recorder(outside, outside, 1000, journal)
            recorder.record_contents(choices.chunk(2))
            player = (Player if how == 2 else LoosePlayer)(damaged(choices, bytes(recorder.journal)), at_the_end)
            player.check_contents = len
            require_bounded(player, [*steps, choices.pick(STEPS)])


def require_noticed(player, steps, index, choices):
    for step in steps[:index]:
        take(step, player)
    other = choices.pick([step for step in STEPS if step[0] == steps[index][0]])
    try:
        take(other, player)
    except Diverged:
        assert other != steps[index]
    else:
        assert other == steps[index]


def require_bounded(player, steps):
    waiting = set()
    with suppress(Diverged):
        for step in steps:
            got = take(step, player)
            if step[0] in ("submit", "call"):
                waiting.add(step[1])
            if step[0] in ("call", "next_answer") and got:
                waiting.remove(got[0])
            elif step[0] == "origin":
                assert 0 <= got.wall_ns <= 2**62
            elif step[0] == "record_info":
                assert got[:2] == step[1][:2]
