"""The buffer through which a small run gets its job and gives its result, with no call to the host."""

import pytest

from python_wasm.runner.protocol import TRAY_BYTES
from wasm_sandbox import Tool
from wasm_sandbox.guests.channel import Channel


@pytest.fixture
def messages(sandbox, monkeypatch):
    sandbox.run("1")
    seen, exchange = [], Channel.exchange
    monkeypatch.setattr(Channel, "exchange", lambda *arguments: seen.append(1) or exchange(*arguments))
    return seen


def test_a_small_run_sends_no_message(sandbox, messages):
    result = sandbox.run("print(n)\n{'twice': n * 2}", inputs={"n": 2})
    assert (result.stdout, result.value, messages) == ("2\n", {"twice": 4}, [])


def test_a_tool_call_is_one_message(sandbox, messages):
    assert sandbox.run("f() + f()", tools=[Tool(lambda: 1, name="f")]).value == 2
    assert len(messages) == 2


@pytest.mark.parametrize("in_session", [False, True])
def test_messages_of_about_the_trays_size_arrive_whole(sandbox, in_session):
    executor = sandbox.session() if in_session else sandbox
    make = Tool(lambda size: "a" * size, name="make")
    for size in range(TRAY_BYTES - 30, TRAY_BYTES + 2):
        assert executor.run("#" * (size - 2) + "\n7").value == 7
        assert executor.run(f"return make({size})", tools=[make]).value == "a" * size


@pytest.mark.parametrize("left", ["b'\\1\\1text', b''", "b'\\5', b''"])
def test_only_a_result_may_be_left_in_it(sandbox, left):
    result = sandbox.run(
        f"from _sandbox import channel\nleave = channel.leave\nchannel.leave = lambda *_: leave({left})"
    )
    assert (result.status, "tray" in result.error) == ("crashed", True)


@pytest.mark.parametrize(
    "code",
    [
        "import random; random.random()",
        "from random import getrandbits; getrandbits(64)",
        "from random import *\nrandom()",
        "import statistics; statistics.NormalDist().samples(1)",
        "import random; eval('random()', vars(random))",
        "import random; random._inst.random()",
        "import random, inspect; dict(inspect.getmembers(random))['random']()",
    ],
)
def test_random_is_seeded_however_it_is_first_reached(sandbox, value, code):
    assert value(code) != value(code)
    assert value(code, seed=1) == value(code, seed=1)
    session = sandbox.session()
    session.run(code)
    assert session.fork().run(code).value != session.fork().run(code).value


def test_random_can_be_patched_before_its_first_use(value):
    code = """
import random
from unittest import mock
random.randint = lambda a, b: 4
with mock.patch("random.random", lambda: 0.5): patched = random.random()
[random.randint(1, 2), patched, random.random() != 0.5, hasattr(random, "nothing")]"""
    assert value(code) == [4, 0.5, True, False]


def test_a_call_made_while_an_answer_lies_in_it_takes_nothing(value):
    code = """
import sys
def profile(frame, event, _):
    if event == "call" and frame.f_code.co_name == "take": inner.append(echo(n=1))
inner = []
sys.setprofile(profile); outer = echo(n=7); sys.setprofile(None)
[outer, inner]"""
    assert value(code, tools=[Tool(lambda n: n, name="echo")]) == [7, [1]]
