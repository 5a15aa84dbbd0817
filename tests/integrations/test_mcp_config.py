import json
import sys

import pytest

from wasm_sandbox import UsageError
from wasm_sandbox.integrations.mcp.upstream.config import read_config
from wasm_sandbox.integrations.mcp.upstream.endpoints import Remote
from wasm_sandbox.integrations.mcp.upstream.rules import Names, Rules

VS_CODE = """{
  // a comment, with "quotes"
  "inputs": [{"id": "key"},],
  "servers": {
    /* another,
       longer one */
    "a": {"type": "stdio", "command": "run", "args": ["http://x/*y*/", ",]", "\\"//", "${workspaceFolder}", 80,],},
  },
}"""


@pytest.fixture
def read(tmp_path):
    def read(servers, **options):
        (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
        return read_config(tmp_path / "mcp.json", **options)

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_vs_codes_file_as_it_is_saved(tmp_path, encoding):
    (tmp_path / ".vscode").mkdir()
    (file := tmp_path / ".vscode" / "mcp.json").write_bytes(VS_CODE.replace("\n", "\r\n").encode(encoding))
    assert read_config(file).servers["a"].target.args == ["http://x/*y*/", ",]", '"//', str(tmp_path), "80"]


def test_each_kind_of_server_and_variable(read, monkeypatch, tmp_path):
    monkeypatch.setenv("KEY", "k${EMPTY}\r\n")
    monkeypatch.setenv("EMPTY", "")
    variables = {"A": "${EMPTY}", "B": "${EMPTY:-b}", "C": "${NOT_SET_ANYWHERE:-http://c}", "D": "$KEY", "E": True}
    config = read(
        {
            "local": {"command": "run", "env": variables, "cwd": ".", "autoApprove": [], "disabledTools": ["x"]},
            "http": {"type": "Streamable-HTTP", "url": "http://localhost/sse", "headers": {"X": "${env:KEY}"}},
            "sse": {"type": "sse", "serverUrl": "http://localhost/a"},
            "guessed": {"url": "http://localhost/sse"},
            "off": {"command": "${input:x}", "disabled": True},
        }
    )
    local, *remote = (entry.target for entry in config.servers.values())
    assert [local.env[name] for name in "ABCDE"] == ["", "b", "http://c", "$KEY", "true"] and local.cwd == tmp_path
    assert config.servers["local"].rules == Rules(deny=["x"])
    assert remote == [
        Remote("http://localhost/sse", {"X": "k${EMPTY}"}),
        Remote("http://localhost/a", is_sse=True),
        Remote("http://localhost/sse", is_sse=True),
    ]
    assert config.unusable == {}


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ({"command": "run", "env": {"A": "${input:key}"}}, "${input:key} is a prompt of VS Code's"),
        ({"command": "run", "args": ["${NOT_SET_ANYWHERE}"]}, "NOT_SET_ANYWHERE is not set"),
        ({"command": "run", "aproval": ["pay"]}, "Did you mean 'approval'?"),
        ({"command": "run", "Deny": ["pay"]}, "Did you mean 'deny'?"),
        ({"command": "run", "forbid": ["pay"]}, "'forbid' is not known"),
        ({"command": "run", "deny": "pay"}, "deny must be a list"),
        ({"command": "run", "allow": [], "includeTools": ["a"]}, "Keep one"),
        ({"command": "run", "disabled": "true"}, "true or false"),
        ({"command": "run", "cwd": "missing"}, "not a folder"),
        ({"command": "run", "envFile": "missing"}, "envFile cannot be read: No such file"),
        ({"command": "run", "envFile": "mcp.json", "comment": "hunter2"}, "line 1 of its envFile"),
        ({"command": "run", "sandboxEnabled": True}, "all of your rights"),
        ({"url": "http://localhost", "auth": {"CLIENT_SECRET": "hunter2"}}, "Give a token in headers"),
        ({"url": "hunter2"}, "http:// or https://"),
        ({"url": "http://localhost:hunter2"}, "http:// or https://"),
        ({"url": "http://localhost", "headers": {"A": "hunter2\nB: c"}}, "printable ASCII"),
        ({"type": "ws", "url": "ws://localhost"}, "stdio, http or sse"),
        ({}, "needs a command"),
        ("hunter2", "must be an object"),
    ],
)
def test_a_bad_entry_costs_only_its_server(read, entry, words):
    config = read({"bad": entry, "good": {"command": "run"}})
    assert list(config.servers) == ["good"]
    assert words in config.unusable["bad"] and "hunter2" not in config.unusable["bad"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('/* a\n */ {"mcpServers": {"a": hunter2}}', "line 2 column 26"),
        ('{"mcpServers": {"a": {"deny": ["x"], "deny": []}}}', "'deny' is given twice"),
        ('{"mcpServers": {"a": {}}, "servers": {"a": {}}}', "'a' is given twice"),
        ('{"mcpServers": {}, "deny": ["x"]}', "belongs inside"),
        ('{"mcpServers": {"approval": ["x"]}}', "belongs inside"),
        ("[]", "mcpServers"),
        (None, "No such file"),
    ],
)
def test_a_bad_file(tmp_path, text, words):
    if text:
        (tmp_path / "mcp.json").write_text(text)
    with pytest.raises(UsageError, match=words) as caught:
        read_config(tmp_path / "mcp.json")
    assert "hunter2" not in str(caught.value)


def test_this_command_is_not_started_again(read, monkeypatch):
    servers = {
        "plain": {"command": "/bin/wasm-sandbox", "args": ["mcp", "--config", "~/mcp.json"]},
        "module": {"command": "python", "args": ["-m", "wasm_sandbox", "mcp", "--stateful", "--config=mcp.json"]},
        "own": {"url": "http://localhost:8123/mcp"},
        "another": {"command": "wasm-sandbox", "args": ["mcp", "--config", "other-mcp.json"]},
        "wrapper": {"command": "start.sh"},
    }
    config = read(servers, own_port=8123)
    assert list(config.servers) == ["another", "wrapper"] and not config.unusable
    for name, value in config.servers["wrapper"].target.env.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(UsageError, match="starts this command"):
        read(servers)


def test_secrets_are_hidden_wherever_the_file_has_them(read, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "one/1")
    arguments = ["${MY_TOKEN}", "--api-key", "two22", "--password=three", "postgres://u:four4@h/d", "X-Key: five5"]
    remote = {
        "url": "http://u:six66@localhost/sevensevensevenseven?key=eight",
        "headers": {"Authorization": "Bearer nine9"},
    }
    secrets = read({"a": {"command": "run", "args": arguments, "env": {"USE_AUTH": "true"}}, "b": remote}).secrets
    text = "one/1 one%2F1 two22 three four4 five5 six66 sevensevensevenseven eight nine9 true"
    assert secrets.hide(text) == "*** " * 10 + "true"


def test_deny_wins_and_an_empty_allow_list_allows_nothing():
    rules = Rules(allow=["get_*", "Pay"], deny=["*_secret"], approval=["PAY", "typo"])
    assert [name for name in ("get_a", "get_secret", "pay", "put") if rules.offers(Names([name]))] == ["get_a", "pay"]
    assert rules.needs_approval(Names(["pay"])) and not rules.needs_approval(Names(["get_a"]))
    assert rules.unmatched(Names(["get_secret", "pay"])) == [("approval", "typo")]
    assert not Rules(allow=[]).offers(Names(["pay"]))


@pytest.mark.parametrize("glob", ["read*", "*read*", "readwise_*"])
def test_the_servers_name_does_not_widen_what_is_allowed(glob):
    delete = Names(["delete"], ["readwise_delete"])
    assert not Rules(allow=[glob]).offers(delete) and Rules(allow=[glob]).unmatched(delete) == [("allow", glob)]
    assert Rules(allow=["Readwise_delete"]).offers(delete) and not Rules(deny=[glob]).offers(delete)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_env_file_as_it_is_saved(read, tmp_path, encoding):
    text = 'export API_KEY="hunter 2"\r\n\r\nA=é${B} # why\r\nB=lost\r\n'
    (tmp_path / ".env").write_bytes(text.encode(encoding))
    config = read({"a": {"command": "run", "envFile": "${workspaceFolder}${/}.env", "env": {"B": "wins"}}})
    assert [config.servers["a"].target.env[name] for name in ("API_KEY", "A", "B")] == ["hunter 2", "é${B}", "wins"]
    assert config.secrets.hide("hunter 2") == "***"


def test_a_command_may_hold_its_arguments_or_be_a_path_with_spaces(read, tmp_path, monkeypatch):
    monkeypatch.setenv("FOLDER", "my notes")
    (program := tmp_path / "my server").symlink_to(sys.executable)
    config = read(
        {
            "line": {"command": f"'{program}' -y ${{FOLDER}} --token hunter2", "args": ["last"]},
            "path": {"command": str(program)},
            "missing": {"command": f"{program} isn't here"},
        }
    )
    assert [[entry.target.command, *entry.target.args] for entry in config.servers.values()] == [
        [str(program), "-y", "my notes", "--token", "hunter2", "last"],
        [str(program)],
        [f"{program} isn't here"],
    ]
    assert config.secrets.hide("hunter2") == "***"


def test_the_workspace_is_the_project_and_never_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    entry = {"command": "run", "args": ["${workspaceFolder}", "${workspaceFolderBasename}"]}
    (tmp_path / "dotfile").write_text(json.dumps({"servers": {"a": entry}}))

    def read_in(folder):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "mcp.json").symlink_to(tmp_path / "dotfile")
        return read_config(tmp_path / folder / "mcp.json")

    target = read_in("shop/.vscode").servers["a"].target
    assert (target.args, target.cwd) == ([str(tmp_path / "shop"), "shop"], tmp_path / "shop")
    for folder in (".cursor", "Code/User", "Code/User/profiles/1"):
        assert "the editor's open project" in read_in(folder).unusable["a"]


def test_a_remark_is_no_server_and_a_server_may_be_named_as_a_list(read):
    config = read({"//": "ours", "approval": {"command": "run", "sandboxEnabled": False}})
    assert (list(config.servers), config.unusable) == (["approval"], {})
