"""What every adapter does alike, on its framework's own agent loop."""

import io

import PIL.Image
import pytest
from adapter_drivers import DRIVERS, PICTURE, as_png

from wasm_sandbox import ProcessExecutor, Sandbox, SessionStore, Tool, UsageError

TWO_PAYMENTS = "print(look('a')); first = pay(1); look('b'); print('paid', first + pay(20))"


@pytest.fixture(params=DRIVERS)
def driver(request):
    return request.param


@pytest.fixture(params=[driver for driver in DRIVERS if driver.interrupts])
def interrupting(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["fresh", "stateful"])
def stateful(request):
    return request.param


@pytest.fixture
def store(tmp_path):
    return SessionStore(tmp_path / "chats.db")


def test_state_lasts_only_where_it_is_asked_for(driver):
    agent = driver([], Sandbox(), stateful=True)
    agent.say("n = 6000; open('kept', 'w').write('7')")
    assert "42000" in agent.say("n * int(open('kept').read())").text
    assert "reset" in agent.described and "files last" in agent.described
    agent = driver([], Sandbox())
    agent.say("n = 1")
    assert ("NameError" in agent.say("n").text) == driver.fresh_by_default


@pytest.mark.parametrize("is_stored", [False, True])
def test_conversations_and_users_share_nothing(driver, store, is_stored):
    agent = driver([], Sandbox(store=store if is_stored else None), stateful=True)
    agent.say("secret = 'hush' * 2", "one", "ann")
    for conversation, user in [("two", "ann"), ("One", "ann"), ("one", "bob"), ("one", None)]:
        assert "NameError" in agent.say("secret", conversation, user).text
    assert "hushhush" in agent.say("secret", "one", "ann").text


def test_the_application_can_name_the_conversation(driver):
    agent = driver([], Sandbox(), stateful=True, conversation="everyone")
    agent.say("n = 6000", "one")
    assert "42000" in agent.say("n * 7", "two").text
    with pytest.raises(UsageError, match="needs stateful=True"):
        driver([], Sandbox(), conversation="everyone")


def test_the_model_can_reset_and_gets_the_given_files_again(driver):
    agent = driver([], Sandbox(), stateful=True, files={"in.txt": "given"})
    agent.say("n = 1; open('in.txt', 'w').write('changed')")
    reply = agent.say("print('n' in globals(), open('in.txt').read())", reset=True)
    assert "False given" in reply.text


def test_a_store_keeps_a_conversation_over_a_restart_until_it_is_deleted(driver, store):
    driver([], Sandbox(store=store), stateful=True, files={"in": "x"}).say("n = 6000", user="ann")
    assert "NameError" in driver([], Sandbox(store=store), stateful=True, session_prefix="b").say("n", user="bob").text
    agent = driver([], Sandbox(store=store), stateful=True)
    assert "42000" in agent.say("n * 7", user="ann").text and store.list(user="ann")
    agent.delete("chat", "ann")
    assert store.list(user="ann") == [] and "NameError" in agent.say("n", user="ann").text


def test_idle_conversations_are_bounded(driver):
    agent = driver([], Sandbox(), stateful=True, max_idle_conversations=1)
    agent.say("n = 1", "one")
    agent.say("n = 2", "two")
    assert "NameError" in agent.say("n", "one").text


def test_workers_keep_state_too(driver, tools):
    with ProcessExecutor() as executor:
        agent = driver(tools, executor, stateful=True)
        agent.say("seen = look('a')")
        assert "SAW A" in agent.say("seen.upper()").text


@pytest.mark.parametrize("is_function", [False, True])
@pytest.mark.parametrize("ending", ["", "1 / 0"])
def test_files_go_in_and_come_out(driver, stateful, is_function, ending):
    files = {"sales.csv": "é,1\r\n", "raw": b"\xff"}
    agent = driver([], Sandbox(), stateful=stateful, files=(lambda context: files) if is_function else files)
    reply = agent.say(
        f"open('out.xlsx', 'wb').write(open('sales.csv', 'rb').read() + open('raw', 'rb').read())\n{ending}"
    )
    assert (reply.files, reply.images) == ({"out.xlsx": "é,1\r\n".encode() + b"\xff"}, [])
    assert "out.xlsx (7 bytes)" in reply.text and ("ZeroDivisionError" in reply.text) == bool(ending)
    assert is_function or "sales.csv" in agent.described
    assert agent.say("1").files == {}


def test_images_reach_the_model_unless_that_is_turned_off(driver):
    code = f"open('plot.png', 'wb').write({as_png(PICTURE)}); open('fake.png', 'w').write('text')"
    reply = driver([], Sandbox()).say(code)
    assert [PIL.Image.open(io.BytesIO(image)).tobytes() for image in reply.images] == [PICTURE.tobytes()]
    assert sorted(reply.files) == ["fake.png", "plot.png"]
    unseen = driver([], Sandbox(), show_images=False).say(code)
    assert (unseen.images, unseen.files) == ([], reply.files)


@pytest.mark.parametrize("code", ["```python\n6000 * 7\n```", "result = 6000 * 7"])
def test_what_models_often_send_works(driver, code):
    assert "42000" in driver([], Sandbox()).say(code).text


def test_the_executors_approve_decides_without_a_pause(driver, tools, made):
    agent = driver([], Sandbox(tools=tools, approve=lambda call: call.arguments["amount"] < 10 or "too much"))
    assert "not approved: too much" in agent.say(TWO_PAYMENTS).text
    assert made == ["look a", "pay 1", "look b"]


@pytest.mark.parametrize("are_the_executors", [False, True])
def test_a_run_waits_twice_and_repeats_nothing(interrupting, stateful, tools, made, are_the_executors):
    given, executor = ([], Sandbox(tools=tools)) if are_the_executors else (tools, Sandbox())
    agent = interrupting(given, executor, stateful=stateful)
    first = agent.say(TWO_PAYMENTS)
    assert (first.asks, made) == ([("pay", {"amount": 1})], ["look a"])
    second = agent.decide(first, True)
    assert (second.asks, made) == ([("pay", {"amount": 20})], ["look a", "pay 1", "look b"])
    last = agent.decide(second, True)
    assert "saw a" in last.text and "paid 21" in last.text and made == ["look a", "pay 1", "look b", "pay 20"]


def test_a_waiting_run_outlasts_a_restart_with_a_store(interrupting, stateful, tools, made, store):
    def restarted():
        return interrupting(tools, Sandbox(store=store), stateful=stateful)

    reply = restarted().say(TWO_PAYMENTS + "; open('receipt', 'w').write('21')", user="ann")
    reply = restarted().decide(restarted().decide(reply, True), True)
    assert (reply.files, made) == ({"receipt": b"21"}, ["look a", "pay 1", "look b", "pay 20"])
    assert bool(store.list(user="ann")) == stateful


def test_a_run_that_is_gone_is_not_run_again(interrupting, stateful, tools, made):
    reply = interrupting(tools, Sandbox(), stateful=stateful).say(TWO_PAYMENTS)
    reply = interrupting(tools, Sandbox(), stateful=stateful).decide(reply, True)
    assert "was not run again" in reply.text and made == ["look a"]


def test_a_refusal_makes_no_call_and_tells_what_did_happen(interrupting, stateful, tools, made, store):
    agent = interrupting(tools, Sandbox(store=store), stateful=stateful)
    reply = agent.decide(agent.say(TWO_PAYMENTS), False)
    assert "not approved" in reply.text and "saw a" in reply.text and made == ["look a"]
    assert bool(store.list()) == stateful and "42000" in agent.say("6000 * 7").text


def test_a_decision_that_comes_twice_approves_nothing_else(interrupting, stateful, tools, made):
    agent = interrupting(tools, Sandbox(), stateful=stateful)
    first = agent.say(TWO_PAYMENTS)
    second = agent.decide(first, True)
    agent.decide(first, True)
    assert made == ["look a", "pay 1", "look b"]
    assert "paid 21" in agent.decide(second, True).text
    agent.decide(second, True)
    assert made == ["look a", "pay 1", "look b", "pay 20"]


def test_calls_that_wait_together_are_shown_together(interrupting, tools, made):
    agent = interrupting(tools, Sandbox())
    reply = agent.say("import asyncio\nsum(await asyncio.gather(pay(40000), pay(2000)))")
    assert reply.asks == [("pay", {"amount": 40000}), ("pay", {"amount": 2000})]
    assert "42000" in agent.decide(reply, True).text and sorted(made) == ["pay 2000", "pay 40000"]


def test_two_conversations_wait_apart(interrupting, stateful, tools, made):
    agent = interrupting(tools, Sandbox(), stateful=stateful)
    one, two = (agent.say("pay(1)", conversation) for conversation in ("one", "two"))
    assert "not approved" in agent.decide(one, False).text
    assert (agent.decide(two, True).text, made) == ('{"result":"1"}', ["pay 1"])


def test_a_later_message_gives_the_waiting_run_up(interrupting, tools, made):
    agent = interrupting(tools, Sandbox(), stateful=True)
    agent.say(TWO_PAYMENTS)
    assert "was given up" in agent.say("1").text and made == ["look a"]


def test_many_tools_are_searched_for_among_the_users_own(driver):
    def answer(number: int) -> int:
        return number * 7

    tools = [
        Tool(answer, name=f"report_{n}", description=f"Gives report {n} of the yearly figures.") for n in range(150)
    ]
    tools += [
        Tool(answer, name="forecast", description="Tomorrow's weather."),
        Tool(answer, name="storm_warning", description="Severe weather.", user="ann"),
    ]
    agent = driver(tools, Sandbox())
    assert "42000" in agent.say("forecast(6000)", user="bob").text
    # smolagents writes its own prompt, with every tool in it.
    assert len(agent.described) < 2200 or not driver.fresh_by_default
    found = agent.search("weather", "bob")
    assert "def forecast(number" in found and "storm_warning" not in found
    assert "def storm_warning(number" in agent.search("weather", "ann")


def test_an_executor_without_sessions_refuses_instead_of_waiting(interrupting, tools, made):
    class OneOff:
        execute = staticmethod(Sandbox().execute)

    reply = interrupting(tools, OneOff()).say(TWO_PAYMENTS)
    assert (reply.asks, made) == ([], ["look a"]) and "needs approval" in reply.text
