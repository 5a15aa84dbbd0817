import asyncio
import base64
import json
from functools import partial

import pytest
from mcp import Client, MCPError, types

from wasm_sandbox import Sandbox, Tool
from wasm_sandbox.integrations.code import Answer, File
from wasm_sandbox.integrations.mcp import mcp_server
from wasm_sandbox.integrations.mcp.serving.resources import Resources

ERAS = pytest.mark.parametrize("mode", ["legacy", "auto"])
YES = types.ElicitResult(action="accept", content={"approve": True})


async def run(client, code, meta=None, **arguments):
    result = await client.call_tool("run_code", {"code": code, **arguments}, meta=meta)
    return json.loads(result.content[0].text)


@pytest.fixture
def made():
    return []


@pytest.fixture
def tools(made):
    return [
        Tool(lambda: made.append("look"), name="look"),
        Tool(lambda to: made.append(to), name="pay", needs_approval=True),
    ]


@ERAS
def test_state_is_opted_into_and_belongs_to_one_connection(sandbox, mode):
    async def main():
        async with Client(mcp_server(sandbox), mode=mode) as fresh:
            await run(fresh, "x = 1")
            assert "NameError" in (await run(fresh, "x"))["error"]
        server = mcp_server(sandbox, stateful=True, files={"a.csv": "1,2"})
        async with Client(server, mode=mode) as first, Client(server, mode=mode) as second:
            (offered,) = (await first.list_tools()).tools
            assert "last from one run" in offered.description and "a.csv" in offered.description
            await run(first, "x = open('a.csv').read()")
            assert await run(first, "x") == {"result": "1,2"}
            assert "NameError" in (await run(second, "x"))["error"]
            named = {"wasm-sandbox/conversation": "chat 1"}
            assert "NameError" in (await run(first, "y = 2; x", named))["error"]
            await run(first, "y = 2", named)
            assert await run(second, "y", named) == {"result": "2"}
            assert "NameError" in (await run(first, "x", reset=True))["error"]

    asyncio.run(main())


@ERAS
def test_files_are_resources_of_their_own_conversation(sandbox, mode):
    async def main():
        server = mcp_server(sandbox)
        async with Client(server, mode=mode) as client, Client(server, mode=mode) as other:
            code = "open('é #1.csv', 'w').write('é\\r\\n'); open('b.xlsx', 'wb').write(bytes([255]))"
            text, *links = (await client.call_tool("run_code", {"code": code})).content
            assert sorted(json.loads(text.text)["files"]) == ["b.xlsx (1 bytes)", "é #1.csv (4 bytes)"]
            read = {link.name: (await client.read_resource(link.uri)).contents[0] for link in links}
            assert (read["é #1.csv"].text, base64.b64decode(read["b.xlsx"].blob)) == ("é\r\n", b"\xff")
            with pytest.raises(MCPError, match="no such file"):
                await other.read_resource(links[0].uri)
            with pytest.raises(MCPError, match="no such file"):
                await client.read_resource(links[0].uri, meta={"wasm-sandbox/conversation": "another"})

    asyncio.run(main())


def test_resources_are_bounded():
    resources, file = Resources(max_bytes=1 << 20), File("a", bytes(400_000), "application/octet-stream")
    first, second, note = resources.blocks(Answer("", False, (file,) * 3), None, "chat", "2025-11-25")
    assert "1 of the files cannot reach the user" in note.text
    (third,) = resources.blocks(Answer("", False, (file,)), None, "chat", "2025-03-26")
    assert resources.read(second.uri, None) and resources.read(third.text.split()[-1], None)
    with pytest.raises(MCPError, match="no longer kept"):
        resources.read(first.uri, None)


def test_many_tools_are_searched(sandbox):
    tools = [
        Tool(lambda text: text, name=f"tool_{n}", description=f"Does job{n}.", group=f"g{n % 40}") for n in range(200)
    ]

    async def main():
        async with Client(mcp_server(sandbox, tools=tools, stateful=True)) as client:
            code, search = (await client.list_tools()).tools
            assert len(code.description) < 2000
            assert "def tool_150(" in (await client.call_tool(search.name, {"query": "job150"})).content[0].text
            assert (await client.call_tool(search.name, {})).is_error
        async with Client(mcp_server(sandbox, tools=tools, description_budget=None)) as client:
            (code,) = (await client.list_tools()).tools
            assert "def tool_150(" in code.description

    asyncio.run(main())


@ERAS
@pytest.mark.parametrize("stateful", [False, True])
def test_the_person_is_asked_and_no_call_is_repeated(sandbox, tools, made, mode, stateful):
    asked = []
    refusals = [
        types.ElicitResult(action="decline"),
        types.ElicitResult(action="cancel"),
        types.ElicitResult(action="accept", content={"approve": False}),
        types.ElicitResult(action="accept"),
    ]
    replies = [YES, YES, *refusals]

    async def ask(context, params):
        asked.append(params.message)
        return replies.pop(0)

    async def main():
        server = mcp_server(sandbox, tools=tools, stateful=stateful)
        async with Client(server, mode=mode, elicitation_callback=ask) as client:
            report = await run(client, "print(1); look(); pay('é\\u202e\\n'); look(); pay('b'); print(2)")
            assert report == {"stdout": "1\n2\n"}
            assert asked[0] == 'The code wants to call pay with these arguments:\n{\n  "to": "é\\u202e\\n"\n}'
            for words in ("declined", "without an answer", "declined", "declined"):
                assert words in (await run(client, "pay('c')"))["error"]
            assert "too long to show" in (await run(client, "pay('c' * 100_000)"))["error"]
        async with Client(server, mode=mode) as unable:
            assert "lacks elicitation" in (await run(unable, "pay('d')"))["error"]

    asyncio.run(main())
    assert made == ["look", "é\u202e\n", "look", "b"] and len(asked) == 6


@ERAS
def test_a_call_beside_one_that_waits_does_not_give_it_up(sandbox, tools, made, mode):
    async def ask(context, params):
        return YES

    async def main():
        async with Client(
            mcp_server(sandbox, tools=tools, stateful=True), mode=mode, elicitation_callback=ask
        ) as client:
            first, _ = await asyncio.gather(run(client, "pay('a'); 'paid'"), run(client, "1"))
            assert first == {"result": "paid"}

    asyncio.run(main())
    assert made == ["a"]


@pytest.mark.parametrize("stateful", [False, True])
def test_an_answer_counts_once_and_outlasts_the_server(tmp_path, tools, made, stateful):
    async def ask(context, params):
        raise AssertionError("the test answers by hand")

    async def call(**options):
        with Sandbox(store=tmp_path / "chats.db") as sandbox:
            async with Client(mcp_server(sandbox, tools=tools, stateful=stateful), elicitation_callback=ask) as client:
                arguments = {"code": "look(); pay('a'); 'paid'"}
                return await client.session.call_tool("run_code", arguments, allow_input_required=True, **options)

    async def main():
        waiting = await call()
        state, responses = waiting.request_state, dict.fromkeys(waiting.input_requests, YES)
        assert (await call(request_state=state)).input_requests == waiting.input_requests
        assert (await call(request_state="0" + state, input_responses=responses)).is_error
        assert "paid" in (await call(request_state=state, input_responses=responses)).content[0].text
        assert "is gone" in (await call(request_state=state, input_responses=responses)).content[0].text

    asyncio.run(main())
    assert made == ["look", "a"]


def test_an_approver_decides_in_place_of_the_person(tools, made):
    async def main(server):
        async with Client(server) as client:
            assert await run(client, "pay('a'); 1") == {"result": "1"}

    asyncio.run(main(mcp_server(tools=tools, approve=lambda call: True)))
    asyncio.run(main(mcp_server(Sandbox(tools=tools, approve=lambda call: True))))
    assert made == ["a", "a"]


def user_in(context):
    return (context.meta or {}).get("user")


@ERAS
def test_files_are_chosen_for_a_conversation_and_go_when_it_is_deleted(sandbox, mode):
    def files(context):
        return {"mine": f"{user_in(context)} {context.meta['wasm-sandbox/conversation']}"}

    async def main():
        server = mcp_server(sandbox, stateful=True, user=user_in, files=files)
        ann, bob = ({"wasm-sandbox/conversation": 7, "user": user} for user in ("ann", "bob"))
        copy = {"code": "open('copy.txt', 'w').write(open('mine').read())"}
        async with Client(server, mode=mode) as client:
            anns, bobs = [(await client.call_tool("run_code", copy, meta=meta)).content[1].uri for meta in (ann, bob)]
            assert (await client.read_resource(anns, meta=ann)).contents[0].text == "ann 7"
            with pytest.raises(MCPError, match="no such file"):
                await client.read_resource(anns, meta=bob)
            server.delete_conversation("7", user="ann")
            with pytest.raises(MCPError, match="no such file"):
                await client.read_resource(anns, meta=ann)
            assert (await client.read_resource(bobs, meta=bob)).contents[0].text == "bob 7"

    asyncio.run(main())


def test_a_handle_serves_one_user_and_can_be_deleted(tmp_path):
    async def main(server):
        # An application with no id for this chat sends null.
        ann, bob = ({"wasm-sandbox/conversation": None, "user": user} for user in ("ann", "bob"))
        async with Client(server) as client:
            handle = (await run(client, "x = 1", ann))["conversation"]
        async with Client(server) as client:
            assert "NameError" in (await run(client, "x", bob, conversation=handle))["error"]
            assert (await run(client, "x", ann, conversation=handle))["result"] == "1"
            server.delete_conversation(handle, user="ann")
            assert "NameError" in (await run(client, "x", ann, conversation=handle))["error"]

    with Sandbox(store=tmp_path / "chats.db") as sandbox:
        asyncio.run(main(mcp_server(sandbox, stateful=True, user=user_in)))


@pytest.mark.parametrize("stateful", [False, True])
def test_one_user_cannot_answer_anothers_question(sandbox, tools, made, stateful):
    async def ask(context, params):
        raise AssertionError("the test answers by hand")

    async def main():
        server = mcp_server(sandbox, tools=tools, stateful=stateful, user=user_in)
        async with Client(server, elicitation_callback=ask) as client:
            call = partial(client.session.call_tool, "run_code", {"code": "pay('a')"}, allow_input_required=True)
            asked = await call(meta={"user": "ann"})
            answer = {"request_state": asked.request_state, "input_responses": dict.fromkeys(asked.input_requests, YES)}
            assert (await call(meta={"user": "bob"}, **answer)).is_error and made == []
            assert not (await call(meta={"user": "ann"}, **answer)).is_error and made == ["a"]

    asyncio.run(main())
