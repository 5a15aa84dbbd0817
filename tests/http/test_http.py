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
    tool = http_tool([server.host, other.host], methods=["GET", "POST"], secret_headers={server.host: SECRET})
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
        ("/", {"body": "", "json": {}}, {}, "not both"),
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
        {"secret_headers": {"b.test": SECRET}},
        {"secret_headers": {"a.test:8000": SECRET}},
        {"secret_headers": {"*.a.test": SECRET}},
        {"timeout": None},
    ],
)
def test_bad_options_raise(options):
    with pytest.raises(UsageError):
        http_tool(**{"hosts": ["a.test"]} | options)


@pytest.mark.parametrize(
    ("host", "secret_host"),
    [
        ("*", "a.test"),
        ("*.a.test", "x.a.test"),
        ("x.a.test", "*.a.test"),
        ("*.a.test", "*.a.test"),
        ("a.test", "A.test:443"),
    ],
)
def test_a_secrets_host_need_only_overlap_an_allowed_one(host, secret_host):
    http_tool([host], secret_headers={secret_host: SECRET})


def text_of(body, content_type, secret=SECRET):
    with serving(lambda request: request.reply(body=body, content_type=content_type)) as server:
        return get(http_tool([server.host], secret_headers={server.host: secret}), server.url)["text"]


@pytest.mark.parametrize("charset", ["punycode", "hex", "utf-16", "utf-7", "cp037", "unicode_escape", "nonsense"])
def test_an_odd_charset_is_read_as_utf_8(charset):
    assert text_of("é open-sesame", f"text/plain; charset={charset}") == "é [secret]"


@pytest.mark.parametrize(
    ("charset", "text"),
    [("UTF-8", "北京"), ("GBK", "北京"), ("Shift_JIS", "東京"), ("windows-1251", "да"), ("ISO-8859-15", "€")],
)
def test_ordinary_charsets(charset, text):
    assert text_of(text.encode(charset), f'text/plain; charset="{charset}"') == text


@pytest.mark.parametrize(
    ("page", "codec", "kind"),
    [
        ('<meta charset="windows-1251">да', "cp1251", "text/html"),
        ("<!DOCTYPE html>\r\n<HEAD><META CHARSET=Shift_JIS />東京①", "cp932", "TEXT/HTML"),
        ("<meta content='text/html; charset=gb2312' http-equiv=Content-Type>北京喆", "gbk", "text/html"),
        ("<meta charset=x-gbk>北京", "gbk", "text/html"),
        ("<meta charset=ISO-8859-8-I>שלום", "iso8859_8", "text/html"),
        ("<meta charset=iso-8859-1>“5 €”", "cp1252", "text/html"),
        ("<!-- <meta charset=gbk> --><script>'<meta charset=gbk>'</script><meta charset=koi8-r>да", "koi8_r", "text/html"),
        (" " * 3000 + "<meta charset=nonsense><meta charset=koi8-r>да<![broken]>", "koi8_r", "text/html"),
        ('<?xml version="1.0" encoding="ISO-8859-15"?><a>€</a>', "iso8859_15", "application/rss+xml"),
        ("<meta charset=gbk>да", "utf_8", "text/html; charset=utf-8"),
        ("<meta charset=gbk>да", "utf_8_sig", "text/html; charset=koi8-r"),
        ("<meta charset=gbk>да", "utf_8", "text/plain"),
        ("<meta charset=utf-16><meta name=a content='charset=gbk'>да", "utf_8", "text/html"),
    ],
    ids=lambda value: value[-25:],
)  # fmt: skip
def test_a_pages_own_charset_counts_as_in_a_browser(page, codec, kind):
    assert text_of(page.encode(codec), kind) == page


@pytest.mark.parametrize(("method", "status"), [("HEAD", 200), ("GET", 204), ("GET", 304), ("GET", 200)])
def test_an_answer_without_a_body_may_name_a_compression(method, status):
    with serving(lambda request: request.reply(status, content_encoding="gzip")) as server:
        answer = get(http_tool([server.host]), server.url, method=method)
    assert (answer["status"], answer["headers"]["content-encoding"], answer["text"]) == (status, "gzip", "")


def test_a_secret_is_redacted_in_the_bytes_and_in_the_text():
    assert "sesame" not in text_of(b"\x81open-sesame", "text/plain; charset=gbk")
    assert text_of(b"open-\x1b(Bsesame", "text/plain; charset=iso-2022-jp") == "[secret]"


def test_short_secrets_are_redacted():
    secret = {"a": "Key sec", "b": "second", "c": ""}
    assert text_of("Key sec, sec, second", "text/plain", secret) == "[secret], [secret], [secret]"


def test_a_message_is_redacted_before_it_is_cut(server, other):
    target = f"{other.url}/".ljust(292, "x") + "open-sesame"
    with pytest.raises(ToolError, match=r"x\[secret\] is not on the list"):
        get(
            http_tool([server.host], secret_headers={server.host: SECRET}),
            f"{server.url}/redirect",
            params={"to": target},
        )


@pytest.mark.parametrize(
    ("body", "kind"), [(b"\x89PNG", "image/png"), ("hi".encode("utf-16"), "text/plain; charset=utf-16")]
)
def test_a_binary_answer_is_refused(body, kind):
    with pytest.raises(ToolError, match=r"status 200.* not text"):
        text_of(body, kind)


def test_text_is_known_by_its_type_or_its_content():
    assert (text_of(b"a\xff", "text/html"), text_of("é", "application/octet-stream")) == ("a\ufffd", "é")


def test_a_redirect_is_not_followed_with_a_method_that_is_not_allowed(server):
    answer = get(http_tool([server.host], methods=["POST"]), f"{server.url}/redirect?to=/next", method="POST")
    assert (answer["status"], answer["headers"]["location"], len(server.requests)) == (302, "/next", 1)


def test_params_take_lists_and_skip_none(server):
    get(http_tool([server.host]), f"{server.url}/?b=kept", params={"a": [1, None, "x"], "b": None, "c": False})
    assert server.requests[0].path == "/?b=kept&a=1&a=x&c=false"


def test_a_url_needs_a_scheme(server):
    for url in (server.host, f"localhost:{server.server_port}/x", f"//{server.host}"):
        with pytest.raises(ToolError, match="must start with http"):
            get(http_tool([server.host]), url)
