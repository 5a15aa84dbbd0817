"""Tools with any names and owners, for any user and whitelist.

Oracle: a bad name or a clash is a UsageError. Otherwise the user has exactly the whitelisted tools that are theirs or shared,
their own first. Each has an identifier of its own, the stubs compile, and a search is bounded. A qualified name gives back
its user and its tool, so no two pairs share one.
"""

import logging
from urllib.parse import unquote

from choices import Choices, random_inputs

from wasm_sandbox import Tool, UsageError
from wasm_sandbox.tools.catalogue import Catalogue
from wasm_sandbox.tools.names import identifier, name_problem, qualify
from wasm_sandbox.tools.tool import index_tools

COVERS = ["wasm_sandbox/tools/catalogue.py", "wasm_sandbox/tools/names.py"]
FAULTS = [
    ("wasm_sandbox/tools/catalogue.py", "if owner in (None, self.user) and", "if"),
    ("wasm_sandbox/tools/names.py", ".replace('_tool', '%5Ftool')", ""),
    ("wasm_sandbox/tools/names.py", 'unicodedata.normalize("NFKC", name)', "name"),
]
LONGEST, QUICK_CASES = 32, 1000

_PIECES = [
    "a",
    "b",
    "a",
    "b",
    "user_",
    "_",
    "_tool",
    "_tool_",
    "%",
    "%5F",
    "25",
    "A",
    " ",
    "1",
    "é",
    "ª",
    "\u0301",
    "ﬁ",
    ".",
]
_PIECES += ["class", "__debug__", "tools", "print", "search_tools", '"""', "\\", "\n", "\ud800", "x" * 127]


def seeds():
    return random_inputs(100, LONGEST)


def _function(n: int = 0):
    """Does nothing."""


def _text(choices):
    return "".join([choices.pick(_PIECES) for _ in range(choices.pick((1, 1, 1, 2, 2, 3, 4)))])


def _check_qualified(user, name):
    owner, _, tool = qualify(user, name).removeprefix("user_").partition("_tool_")
    assert (unquote(owner), tool) == (user, name)
    assert name_problem(qualify(user, name)), "a tool could be named as another user's"


def _check_catalogue(catalogue, tools, user, whitelist):
    allowed = [tool for tool in tools if whitelist is None or tool.name in whitelist]
    expected = {tool.name: tool for owner in (None, user) for tool in allowed if tool.user == owner}
    assert catalogue.tools == expected
    served = set(whitelist or ()) if catalogue.executor else set()
    assert sorted(catalogue.helper_names.values()) == sorted({*expected, *served})


def check(data):
    choices, logger = Choices(data), logging.getLogger("wasm_sandbox")
    users, tools = (None, _text(choices), _text(choices)), []
    user, executor, is_listed, added = choices.pick(users), choices.pick((None, list)), choices.flag(), choices.flag()
    whitelist = [_text(choices)] if is_listed else None
    shows_stubs = choices.one_in(8)
    while choices:
        name, owner = _text(choices), choices.pick(users)
        if name_problem(name) is None:
            _check_qualified(owner or users[1], name)
            tools.append(Tool(_function, name=name, user=owner))
            if is_listed and choices.flag():
                whitelist.append(name)
    # A name that hides a built-in is logged.
    logger.disabled = True
    try:
        index = index_tools(tools[:-1] if added else tools)
        catalogue = Catalogue(index, user, whitelist, executor)
        if added and tools and (tools[-1].user, tools[-1].name) not in index:
            catalogue = catalogue.for_request(user, executor, index, index_tools(tools[-1:]))
        elif added:
            tools = tools[:-1]
    except UsageError:
        names = {tool.name for tool in tools} | set(whitelist or ())
        has_clash = len({(tool.user, tool.name) for tool in tools}) < len(tools)
        helpers = set(map(identifier, names)) - {"tools"}
        assert has_clash or len(helpers) < len(names) or any(map(name_problem, names)), "sound names were refused"
        return
    finally:
        logger.disabled = False
    _check_catalogue(catalogue, tools, user, whitelist)
    for name in {*catalogue.tools, users[1]}:
        assert not catalogue.served_by_executor(name) or whitelist is None or name in whitelist
    for helper in catalogue.helper_names:
        assert compile(f"{helper} = 1", "helper", "exec").co_names == (helper,)
    if shows_stubs:
        compile(catalogue.listing.stubs("json"), "stubs", "exec")
        assert len(catalogue.listing.finder.search(users[1], "json")) <= 6000
