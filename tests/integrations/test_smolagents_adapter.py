"""What is particular to smolagents."""

import base64
import io

import PIL.Image
import pytest
import smolagents
from adapter_drivers import PICTURE, SmolModel, as_png

from wasm_sandbox import Sandbox, SessionStore, UsageError
from wasm_sandbox.integrations.smolagents import SandboxPythonExecutor

IS_KEPT = "final_answer('n' in globals())"


def agent_with(codes, tools=(), executor=None, **options):
    executor = executor or SandboxPythonExecutor()
    return smolagents.CodeAgent(list(tools), SmolModel(codes), executor=executor, verbosity_level=-1, **options)


@pytest.mark.parametrize(("most", "expected"), [(100, 100), (None, 50_000)])
@pytest.mark.parametrize("ending", ["", "; 1 / 0"])
def test_max_print_outputs_length_holds(most, expected, ending):
    agent = agent_with([f"print('#' * 60_000, end=''){ending}", "final_answer(1)"], max_print_outputs_length=most)
    agent.run("Go")
    assert agent.memory.steps[1].observations.count("#") == expected


def test_a_tools_error_text_and_its_images_reach_the_code():
    def draw(kind: str) -> object:
        """Draws.

        Args:
            kind: What to give.
        """
        if kind == "nothing":
            raise ValueError("Name a kind that exists")
        return smolagents.AgentImage(PICTURE) if kind == "agent" else PICTURE.convert("CMYK")

    agent = agent_with(["draw('nothing')", "final_answer([draw('agent'), draw('print')])"], [smolagents.tool(draw)])
    for file in agent.run("Go"):
        image = PIL.Image.open(io.BytesIO(base64.b64decode(file["base64"])))
        assert (file["media_type"], image.tobytes()) == ("image/png", PICTURE.tobytes())
    assert "ValueError: Name a kind that exists" in str(agent.memory.steps[1].error)


def test_a_damaged_or_huge_image_is_not_shown():
    damaged, huge = as_png(PICTURE)[:45], as_png(PIL.Image.new("1", (5000, 5000)))
    agent = agent_with([f"open('a.png', 'wb').write({damaged}); open('b.png', 'wb').write({huge})", IS_KEPT])
    agent.run("Go")
    assert agent.memory.steps[1].observations_images is None and sorted(agent.python_executor.files) == [
        "a.png",
        "b.png",
    ]


@pytest.mark.parametrize(
    ("options", "outlasts_reset"),
    [({}, True), ({"stateful": True}, False), ({"stateful": True, "conversation": "chat"}, True)],
)
def test_only_a_conversation_without_a_name_ends_with_the_agents_memory(tmp_path, options, outlasts_reset):
    store = SessionStore(tmp_path / "chats.db")
    executor = SandboxPythonExecutor(Sandbox(store=store), **options)
    with agent_with(["n = 1; final_answer(n)", IS_KEPT, IS_KEPT], executor=executor) as agent:
        agent.run("Go")
        assert (agent.run("Go on", reset=False), agent.run("Start anew")) == (True, outlasts_reset)
    assert bool(store.list()) == ("conversation" in options)


def test_the_agents_variables_outlast_the_models_reset():
    executor = SandboxPythonExecutor(stateful=True)
    agent = agent_with(["n = 1; reset_session()", "final_answer([given, 'n' in globals()])"], executor=executor)
    assert agent.run("Go", additional_args={"given": 5}) == [5, False]


def test_an_executor_without_sessions_is_refused():
    with pytest.raises(UsageError, match="needs sessions"):
        SandboxPythonExecutor(Sandbox().session())
