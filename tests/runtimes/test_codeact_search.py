import pytest
from agent_scripts import code, told
from toolsets import many, named

from runtimes import Agent, CodeActRuntime, ScriptedModel
from wasm_sandbox import UsageError

TOOLS = many(200)
SEARCH = "print(search_tools('create jira issue'))"


def run(replies, tools=TOOLS, *, max_steps=5, files=None, **options):
    model = ScriptedModel(replies)
    agent = Agent(model, tools=tools, runtime=CodeActRuntime(**options), max_steps=max_steps)
    return agent.run("q", files=files), model


def system(tools, **options):
    return run(["hello"], tools, **options)[1].prompts[0].system


def test_past_the_budget_the_tools_take_under_2000_characters():
    files = {f"{'long_name_' * 5}{n}.csv": "" for n in range(40)}
    text, without = system(TOOLS, files=files), system([], files=files)
    assert text.startswith(without) and 1000 < len(text) - len(without) < 2000
    assert "search_tools(" in text and "jira (20)" in text


def test_within_the_budget_all_stubs_are_shown():
    assert system(TOOLS[:30]).count("\ndef ") == 30
    assert system(TOOLS[:30], max_stub_characters=3000).count("\ndef ") == 0
    assert system(TOOLS, max_stub_characters=None).count("\ndef ") == 200
    with pytest.raises(UsageError, match="max_stub_characters"):
        CodeActRuntime(max_stub_characters=-1)


@pytest.mark.parametrize("stateful", [False, True])
@pytest.mark.parametrize(
    "search",
    [
        code(SEARCH),
        code("return search_tools('create jira issue')"),
        code(f"jira_get_user(1)\n{SEARCH}"),
        code("console.log(search_tools('create jira issue'))", "js"),
    ],
)
def test_a_search_goes_back_to_the_model(search, stateful):
    result, model = run([search, code("# Found with search_tools.\nprint(jira_create_issue(1)[0])")], stateful=stateful)
    assert "def jira_create_issue(" in told(model)
    assert (result.status, result.output, result.steps) == ("ok", "jira_create_issue", 2)


def test_code_that_searches_and_does_the_task_gives_the_answer():
    assert run([code(f"{SEARCH}\nreturn jira_create_issue(1)[0]")])[0].output == "jira_create_issue"


def test_stubs_are_never_the_answer():
    for react in (False, True):
        result, _ = run([code(SEARCH)], max_steps=1, react=react)
        assert result.status == "max_steps" and "def " not in result.output


def test_a_tool_of_that_name_is_like_any_other():
    for tools in ([], TOOLS):
        assert run([code("print(search_tools()[0])")], [*tools, named("search_tools")])[0].output == "search_tools"
