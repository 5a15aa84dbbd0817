"""Random changes by two sandboxes, against a model in which each session is a list of its turns."""

import random
from dataclasses import dataclass, field, replace

from stores import numbers, ok

from wasm_sandbox import Tool

HISTORY = 4
# Two of them share pieces, and one is cut into equal pieces.
CONTENTS = [b"", b"a", b"b" * 70_000, b"b" * 70_000 + b"c", bytes(200_000)]
ACTIONS = (
    ["run"] * 4 + ["write"] * 3 + ["remove", "rewind", "rewind", "fork", "fork", "pause", "fail", "delete", "prune"]
)


@dataclass(frozen=True)
class Turn:
    number: int = 0
    seen: tuple = ()
    files: dict = field(default_factory=dict)


@dataclass
class Model:
    turns: list = field(default_factory=lambda: [Turn()])
    last_number: int = 0
    # The step that waits for approval.
    paused: int | None = None

    def add(self, **changes):
        self.last_number += 1
        self.turns = [*self.turns, replace(self.turns[-1], number=self.last_number, **changes)][-HISTORY:]

    def ran(self, step):
        last = self.turns[-1]
        self.add(seen=(*last.seen, step), files=last.files | {"log": last.files.get("log", b"") + b"x"})


def code_of(step):
    return f"""
seen = [*globals().get('seen', ()), {step}]
filler = bytes([{step % 3}]) * {step % 4 * 100_000}
with open('log', 'a') as log: log.write('x')
"""


def test_random_changes_keep_the_sessions_and_the_books_right(place):
    chooser, models, store = random.Random(1), {}, place.store()
    tools = [Tool(lambda: None, name="pay", needs_approval=True)]
    sandboxes = [place.sandbox(history=HISTORY, tools=tools) for _ in range(2)]

    def opened(user, name):
        return chooser.choice(sandboxes).session(id=name, user=user)

    def check(user, name):
        session, model = opened(user, name), models[user, name]
        assert numbers(session) == [turn.number for turn in model.turns]
        assert bool(session.pending) == (model.paused is not None)
        assert {path: session.files.read(path) for path in session.files.list()} == model.turns[-1].files

    for step in range(100):
        user, name = key = chooser.choice(["al", "al", None]), chooser.choice("ab")
        session, model, action = opened(*key), models.setdefault(key, Model()), chooser.choice(ACTIONS)
        last, earlier = model.turns[-1], chooser.choice(model.turns)
        through_earlier = model.turns[: model.turns.index(earlier) + 1]
        if action == "rewind":
            session.rewind(earlier.number)
            model.turns, model.paused = through_earlier, None
        elif action == "fork":
            other = "b" if name == "a" else "a"
            assert store.delete(other, user) == ((user, other) in models)
            session.fork(id=other, turn=earlier.number)
            models[user, other] = Model(through_earlier, model.last_number)
            check(user, other)
        elif action == "delete":
            session.delete()
            models[key] = Model()
        elif action == "prune":
            assert store.prune(history=2, user=user) == 0
            for (owner, _), each in models.items():
                each.turns = each.turns[-2:] if owner == user else each.turns
        elif model.paused is not None:
            if action == "run":
                assert session.resume(True).status == "ok"
                model.ran(model.paused)
            else:
                session.drop()
            model.paused = None
        elif action == "run":
            assert ok(session, code_of(step) + "seen") == [*last.seen, step]
            model.ran(step)
        elif action == "pause":
            assert session.run("pay()" + code_of(step)).pending
            model.paused = step
        elif action == "fail":
            assert session.run(code_of(step) + "import os; os.abort()").rolled_back
        elif action == "remove" and last.files:
            session.files.remove(path := chooser.choice(sorted(last.files)))
            model.add(files={each: content for each, content in last.files.items() if each != path})
        else:
            session.files.write(path := chooser.choice(["f", "d/g", "log"]), content := chooser.choice(CONTENTS))
            model.add(files=last.files | {path: content})
        check(*key)
        if step % 5 == 0:
            place.check_books()

    assert {(each.user, each.id) for each in store.list()} == models.keys()
    sandboxes[:] = [place.sandbox()]
    for (user, name), model in models.items():
        check(user, name)
        for turn in model.turns:
            assert ok(opened(user, name).fork(turn=turn.number), "globals().get('seen', [])") == list(turn.seen)
        place.check_books()
        assert store.delete(name, user)
    store.prune()
    tables = ("sessions", "users", "objects", "contents", "guests", "guest_parts")
    assert {table: place.count(table) for table in tables} == dict.fromkeys(tables, 0)
