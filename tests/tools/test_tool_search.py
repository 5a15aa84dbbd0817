import random
import re

import pytest
from toolsets import SERVICES, many, named

from wasm_sandbox import ExecutorInfo, Toolbox, UsageError
from wasm_sandbox.prompt import environment_text
from wasm_sandbox.tools import stubs

THOUSAND = many(1000)
ODD = [
    named("getWeatherForecast", "Tells what the sky will do."),
    named("web-search", "Finds pages on the Internet."),
    named("parseURLs", "Splits addresses."),
    named("list_repositories", "Those on GitLab."),
    named("convert", "Changes units.", {"currency": {"enum": ["EUR", "NOK"]}}),
    named("tianqi", "查询城市的天气预报"),
    named("yoyaku", "レストランを予約します"),
    named("menu", "La carte du café."),
    named("search", "Looks through the notes."),
]
TOOLBOX = Toolbox(THOUSAND + ODD)


def shown(text):
    return re.findall(r"^def (\w+)", text, re.MULTILINE)


@pytest.mark.parametrize(
    ("query", "best"),
    [
        ("create an issue in GitHub", "github_create_issue"),
        ("STRIPE INVOICES LIST", "stripe_list_invoice"),
        ("remove slack channels", "slack_delete_channel"),
        ("updating jira queries", "jira_update_query"),
        ("weather", "getWeatherForecast"),
        ("get_weather_forecast", "getWeatherForecast"),
        ("\ufeffweb-search\r\n", "web_search"),
        ("tools.web_search()", "web_search"),
        ("search the internet for pages", "web_search"),
        ("url", "parseURLs"),
        ("address", "parseURLs"),
        ("repo", "list_repositories"),
        ("gitlab", "list_repositories"),
        ("currencies", "convert"),
        ("nok", "convert"),
        ("明天的天气", "tianqi"),
        ("予約", "yoyaku"),
        ("CAFE", "menu"),
        ("\uff57eather", "getWeatherForecast"),
    ],
)
def test_the_best_match_comes_first(query, best):
    assert shown(TOOLBOX.search(query))[0] == best


def test_exact_names_give_just_their_stubs_in_that_order():
    wanted = THOUSAND[900:100:-100]
    assert TOOLBOX.search(", ".join(item.name for item in wanted)).split("\n\n# ")[0] == Toolbox(wanted).stubs()
    assert shown(TOOLBOX.search("how do I use jira_get_team to create a report"))[0] == "jira_get_team"


def test_it_says_how_many_more_match():
    text = TOOLBOX.search("webhook")
    assert len(shown(text)) == 5 and "# 45 more match: " in text


def test_a_groups_name_lists_the_group():
    text = TOOLBOX.search("Slack")
    assert set(re.findall(r"\b[a-z]+_[a-z]+_[a-z]+", text)) == {t.name for t in THOUSAND if "slack" in t.name}
    given = Toolbox([named(name, group="Home Office") for name in "abcdefg"] + ODD)
    assert shown(given.search("home-office")) == list("abcdefg")


def test_no_match_names_the_nearest_and_the_groups():
    text = TOOLBOX.search("convrt")
    assert text.startswith("# No tool matches. The nearest names: convert.") and "github (100)" in text
    assert "github (100)" in TOOLBOX.search(" ")
    assert Toolbox().search("x") == "# There are no tools to search."
    with pytest.raises(UsageError, match="text"):
        TOOLBOX.search(None)


def test_a_huge_stub_is_cut_and_keeps_its_signature():
    fields = {f"field_{n}": {"type": "string"} for n in range(2000)}
    huge = named("huge", "Words. " * 5000, {"form": {"type": "object", "properties": fields}})
    text = Toolbox([huge]).search("huge")
    assert len(text) <= 6000
    assert "so it is cut" in text and "def huge(form: Form = ...)" in text and "field_0: NotRequired[str]" in text


def test_only_this_users_whitelisted_tools_are_seen():
    tools = [named("pay_bob", user="bob", group="bobs"), named("pay_hidden"), named("pay_ann", user="ann")]
    toolbox = Toolbox(tools, user="ann", tool_names=["pay_bob", "pay_ann"])
    for query in ("pay", "pay_bob", "pay_hiden", "bobs", "", "zzz"):
        assert not re.search("bob|hidden", toolbox.search(query))
    assert shown(toolbox.search("pay")) == ["pay_ann"]


def test_any_query_gets_a_bounded_answer():
    chance = random.Random(1)
    pieces = [*SERVICES, "get", " ", " ", ",", "\0", "\ud800", "天", "(", "_", "ﷺ", "A" * 300, THOUSAND[3].name]
    for query in ["x " * 10**6, " ".join(t.name for t in THOUSAND)] + [
        "".join(chance.choices(pieces, k=chance.randrange(30))) for _ in range(100)
    ]:
        assert 0 < len(TOOLBOX.search(query)) <= 6000


def described(tools, most=2000, **keywords):
    return environment_text(ExecutorInfo(), Toolbox(tools), max_characters=most, **keywords)


def test_a_text_that_fits_is_unchanged():
    for tools in ([], ODD):
        whole = described(tools, None)
        assert described(tools, len(whole)) == whole != described(tools, len(whole) - 1)


def test_the_overview_shows_as_much_as_fits():
    assert "\ngithub_get_issue(id: int = ..., note: str = ...) -> Any\n" in described(THOUSAND[:20])
    assert all(item.name in described(THOUSAND[:50]) for item in THOUSAND[:50])
    assert "\nslack (100): slack_get_issue, " in described(THOUSAND)
    assert "Groups: github (100), slack (100), " in described(THOUSAND, 800)
    assert all('search_tools("...")' in described(THOUSAND[:count]) for count in (20, 50, 1000))


def test_groups_come_from_what_names_are_about():
    names = ["get_order", "listOrders", "cancel-order", "get_user", "list_users", "ping"]
    for prefix, rest in (("", "other"), ("mcp__shop__", "mcp_shop")):
        text = Toolbox([named(prefix + name) for name in names]).search("")
        assert text.endswith(f"Groups: order (3), user (2), {rest} (1)")


def test_the_text_is_never_longer_than_asked():
    info = ExecutorInfo(packages=tuple(f"package{n}" for n in range(500)), mounts={"/m" * 900: "ro"})
    own_groups = [named(f"{'t' * 120}{n}", group=f"{'g' * 120}{n}") for n in range(60)]
    for tools in ([], ODD, THOUSAND, own_groups):
        toolbox = Toolbox(tools)
        for most in (*range(0, 700, 23), 2000, 9000):
            for given in (info, ExecutorInfo()):
                text = environment_text(given, toolbox, files=["f" * 5000], max_characters=most)
                assert len(text) <= most
                assert most < 2000 or ("Limits for each run" in text and (not tools or "ToolError" in text))
    with pytest.raises(UsageError, match="max_characters"):
        described([], -1)


def test_an_overview_does_not_render_every_stub(monkeypatch):
    rendered, describe = [], stubs._describe
    monkeypatch.setattr(stubs, "_describe", lambda *given: rendered.append(1) or describe(*given))
    described(many(1000))
    assert 0 < len(rendered) < 50
