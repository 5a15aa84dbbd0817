"""Oracle: the user and the tool can be read back from a qualified name, so no two pairs share one."""

from urllib.parse import unquote

from hypothesis import assume, given, settings
from hypothesis import strategies as st

from wasm_sandbox.tools.names import identifier, name_problem, qualify

TEXT = st.lists(st.sampled_from(["user", "_", "tool", "_tool", "_tool_", "user_", "%", "%5F", "25", "a"])).map("".join)


def read_back(qualified):
    if name_problem(qualified) is None:
        return "", qualified
    user, _, name = qualified.removeprefix("user_").partition("_tool_")
    return unquote(user), name


@settings(max_examples=1000)
@given(TEXT.filter(lambda text: len(text) < 50), TEXT)
def test_the_rewrite_is_one_to_one(user, name):
    assume(name_problem(name) is None)
    assert read_back(qualify(user, name)) == (user, name)


@given(st.text(min_size=1))
def test_every_name_gets_a_helper_that_code_can_spell(name):
    scope = {}
    exec(f"def {identifier(name)}(): pass", {}, scope)
    assert list(scope) == [identifier(name)]
