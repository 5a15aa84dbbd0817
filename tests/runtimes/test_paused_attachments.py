import json

import pytest

from runtimes import Agent, ModelToolCall, ScriptedModel, paused
from wasm_sandbox import LoadError, Tool
from wasm_sandbox._util.envelope import seal, unseal


@pytest.mark.parametrize(("names", "sizes"), [("ab", [2, 3]), ("ab", [2, 1]), ("ab", [-2, 2]), ("aa", [2, 2])], ids=str)
def test_attachments_that_do_not_add_up_are_refused_and_not_cut(names, sizes):
    agent = Agent(ScriptedModel([ModelToolCall("pay")]), tools=[Tool(lambda: 1, name="pay", needs_approval=True)])
    header, rest = unseal(agent.run("q", files={"a": "11", "b": "22"}).state, paused.MAGIC, paused.FORMAT, None, "run")
    fields = json.loads(bytes(header))[0]

    def opened(names, sizes):
        changed = json.dumps([fields | {"attached": [["given", name] for name in names]}, sizes]).encode()
        return paused.decode(seal(paused.MAGIC, paused.FORMAT, [changed, bytes(rest)], None), None)[1]["given"]

    assert opened("ab", [2, 2]) == {"a": b"11", "b": b"22"}
    with pytest.raises(LoadError, match="damaged"):
        opened(names, sizes)
