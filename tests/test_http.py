import gzip
import ipaddress
import socket
import ssl
import time
from urllib.parse import parse_qsl, urlsplit

import httpx
import pytest
import trustme
from servers import serving

from wasm_sandbox import Toolbox, ToolError, UsageError, http_tool
from wasm_sandbox.http import client
from wasm_sandbox.http.policy import Policy, is_public

SECRET = {"Authorization": "Bearer open-sesame"}


def respond(request):
    url = urlsplit(request.path)
    query = dict(parse_qsl(url.query))
    if url.path == "/redirect":
        request.reply(int(query.get("status", 302)), location=query.get("to", request.path))
    elif url.path == "/gzip":
        request.reply(body=gzip.compress(bytes(10**6)), content_encoding="gzip")
    elif url.path == "/endless":
        request.reply()
        for _ in range(1000):
            request.wfile.write(b"x" * 100)
            time.sleep(0.01)
    else:
        echo = f"é {request.command} {query} {request.body.decode()} {request.headers.get('authorization')}"
        request.reply(body=echo.encode("latin-1"), content_type="text/plain; charset=latin-1", set_cookie="a=b")


@pytest.fixture
def server():
    with serving(respond) as server:
        yield server


@pytest.fixture
def other():
    with serving(respond) as server:
        yield server


def get(tool, url, **arguments):
    return Toolbox([tool]).call("http", {"url": url, **arguments})


def test_code_can_make_requests_and_never_sees_the_secret(sandbox, server):
    tool = http_tool([server.host], methods=["get", "post"], secret_headers={server.host: SECRET})
    code = "http(url + '?a=1', 'post', params={'q': 'x&y'}, json=[1], headers={'authorization': 'mine'})"
    result = sandbox.run(code, tools=[tool], inputs={"url": server.url})
    assert (result.value["status"], result.value["text"]) == (200, "é POST {'a': '1', 'q': 'x&y'} [1] [secret]")
    assert server.requests[0].headers.get_all("authorization") == [SECRET["Authorization"]]
    assert "sesame" not in f"{result}{Toolbox([tool]).stubs()}"
    assert "set-cookie" not in result.value["headers"]


def test_each_redirect_is_checked(server, other):
    with pytest.raises(ToolError, match="not on the list"):
        get(http_tool([server.host]), f"{server.url}/redirect", params={"to": other.url})
    assert other.requests == []


@pytest.mark.parametrize(("status", "text"), [(302, "é GET {}  None"), (307, "é POST {} hi None")])
def test_a_secret_does_not_follow_a_redirect(server, other, status, text):
    tool = http_tool([server.host, other.host], methods=["POST"], secret_headers={server.host: SECRET})
    answer = get(tool, f"{server.url}/redirect", method="POST", body="hi", params={"to": other.url, "status": status})
    assert (answer["text"], answer["url"]) == (text, other.url)


def test_a_name_that_leads_to_a_private_address_is_refused_unless_that_is_listed(server, monkeypatch):
    native, lookups = socket.getaddrinfo, []
    monkeypatch.setattr(
        socket, "getaddrinfo", lambda host, *a, **k: lookups.append(host) or native("127.0.0.1", *a, **k)
    )
    host = f"inside.test:{server.server_port}"
    with pytest.raises(ToolError, match="private address"):
        get(http_tool([host]), f"http://{host}")
    assert server.requests == []
    lookups.clear()
    assert get(http_tool([host], private_networks=["127.0.0.0/8"]), f"http://{host}")["status"] == 200
    assert (server.requests[0].headers["host"], lookups) == (host, ["inside.test"])


def test_https_checks_the_certificate_against_the_name(monkeypatch):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("localhost").configure_cert(tls)
    monkeypatch.setattr(client, "_tls", lambda: ssl.create_default_context(cadata=authority.cert_pem.bytes().decode()))
    with serving(respond, tls) as server:
        named = f"localhost:{server.server_port}"
        assert get(http_tool([named]), f"https://{named}")["status"] == 200
        with pytest.raises(ToolError, match="certificate"):
            get(http_tool([server.host]), f"https://{server.host}")


@pytest.mark.parametrize(
    ("path", "arguments", "options", "reason"),
    [
        ("/redirect", {}, {}, "more than 5 times"),
        ("/redirect?to=file:///nothing", {}, {}, "not on the list"),
        ("/endless", {}, {"max_bytes": 250}, "over the limit"),
        ("/endless", {}, {"timeout": 0.1}, "did not finish"),
        ("/gzip", {}, {}, "compressed"),
        ("/", {"body": "xx"}, {"max_bytes": 1}, "body is over"),
        ("/", {"method": "POST"}, {}, "GET, HEAD"),
        ("/", {"headers": {"Host": "elsewhere"}}, {}, "cannot be set"),
        ("/", {"headers": {"a": "b\r\nc: d"}}, {}, "cannot be set"),
        ("/\n/", {}, {}, "not valid"),
    ],
)
def test_refusals(server, path, arguments, options, reason):
    with pytest.raises(ToolError, match=reason):
        get(http_tool([server.host], **options), server.url + path, **arguments)


def test_which_urls_a_list_allows():
    policy = Policy(["API.example.com", "*.wiki.test", "bücher.test:8080", "plain.test:80"], [])
    allowed = [
        "https://api.example.com./x",
        "http://api.example.com:80",
        "https://a.b.wiki.test",
        "http://bücher.test:8080",
        "http://plain.test",
    ]
    refused = [
        "https://api.example.com:81",
        "https://xapi.example.com",
        "https://wiki.test",
        "https://xwiki.test",
        "ftp://api.example.com",
        "https://u@api.example.com",
        "https://api.example.com.x.test",
        "https://plain.test",
    ]
    assert [url for url in allowed + refused if policy.allows_url(httpx.URL(url))] == allowed
    assert not Policy(["*"], []).allows_address(httpx.URL("http://127.0.0.1"), ipaddress.ip_address("127.0.0.1"))


def test_which_addresses_are_public():
    """Only classifies: nothing is contacted."""
    private = "127.0.0.1 10.0.0.1 169.254.0.1 100.64.0.1 0.0.0.0 224.0.0.1 ::1 fe80::1 fd00::1 ::ffff:10.0.0.1 64:ff9b::a00:1 2002:a00:1:: ::a00:1"
    public = ["93.184.216.34", "2606:2800::1"]
    assert [text for text in private.split() + public if is_public(ipaddress.ip_address(text))] == public


@pytest.mark.parametrize(
    "options",
    [
        {"hosts": "a.test"},
        {"hosts": ["https://a.test/"]},
        {"secret_headers": SECRET},
        {"secret_headers": {"*": SECRET}},
        {"timeout": None},
    ],
)
def test_bad_options_raise(options):
    with pytest.raises(UsageError):
        http_tool(**{"hosts": ["a.test"]} | options)
