import os
import traceback
from datetime import timedelta
from pathlib import Path

import pytest

from wasm_sandbox import Sandbox, SessionStore, StoreError, UsageError


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "options",
    [
        *({"key": key} for key in ("", 5)),
        *({"history": turns} for turns in (0, 1001, 1.5, True, None)),
        *({"quota_bytes": size} for size in (0, -1, "1GB")),
        *({"expire_after": time} for time in (0, timedelta(-1), "30d", float("nan"))),
        *({name: time} for name in ("wait", "lease") for time in (None, -1)),
        {"trusted": "false"},
        {"create": "no"},
    ],
    ids=str,
)
def test_a_bad_option_makes_no_file(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        SessionStore("chats.db", **options)
    assert not os.listdir()


@pytest.mark.parametrize(
    "url", [None, 5, "", " ", ":memory:", "sqlite://", "sqlite:///:memory:", "a\0b", "mysql://h/d"]
)
def test_what_names_no_store(url):
    with pytest.raises(UsageError, match="A store"):
        SessionStore(url)
    assert not os.listdir()


@pytest.mark.parametrize(
    "form",
    [
        "postgresql://u:hunter2/hunter2@{}/d",
        "postgresql://127.0.0.1:{port}/hunter2@{}/d",
        "postgresql://u:x@hunter2@{}/d",
        "postgresql://u:hunter2%zz@{}/d",
        "postgresql://u:hunter2%ff@{}/d",
        "postgresql://u:hunter2\udc80@{}/d",
        "postgresql://127.0.0.1:hunter2",
        "postgresql://u:hunter2@{}/d?no_such_option=1",
        "postgresql:/u:hunter2@{}/d",
        "postgresql//u:hunter2@{}/d",
        "u:hunter2@postgresql://{}/d",
        "host=127.0.0.1 port={port} password=hunter2",
    ],
    ids=ascii,
)
def test_a_mistyped_url_does_not_show_its_password(postgres, form):
    url = form.format(f"127.0.0.1:{postgres.port}", port=postgres.port)
    for given in (url, os.fsencode(url.replace("postgresql", "pg")), Path(url)):
        with pytest.raises(UsageError) as raised:
            SessionStore(given)
        assert "hunter" not in "".join(traceback.format_exception(raised.value, limit=0))
    assert not os.listdir()


def test_the_forms_of_a_url(postgres, tmp_path):
    url = postgres.new_database().replace("tests@", "tests:a%40b%2Fc@")
    for form in (
        f"\ufeff{url}\r\n",
        url.replace("postgresql", "postgres"),
        url.replace("ql:", "ql+psycopg:") + "?application_name=a@b",
    ):
        with SessionStore(form) as store:
            assert "a%40b" not in repr(store)
    with pytest.raises(StoreError, match="does not exist"):
        SessionStore(url + "x")
    for form in ("a b?#%.db", "sqlite:///a b?#%.db", f"sqlite:///{tmp_path}/a b?#%.db", Path("a b?#%.db")):
        SessionStore(form, wait=1e-9, lease=10**8, expire_after=timedelta(days=3650)).close()
        assert os.listdir() == ["a b?#%.db"]


def test_bad_names(place):
    sandbox, store = place.sandbox(), place.store()
    chat = sandbox.session(id="chat")
    for name in ("", "a/b", "..", "a\0", "a\n", "\udc80", "x" * 201, 5, b"a"):
        for use in (sandbox.session, chat.fork, store.delete):
            with pytest.raises(UsageError, match="id"):
                use(id=name)
    for user in ("a\0", "\udc80", "x" * 201, 5):
        for use in (store.list, store.usage, store.prune, lambda user: sandbox.session(id="chat", user=user)):
            with pytest.raises(UsageError, match="user"):
                use(user=user)
    for options in ({"history": 0}, {"older_than": -1}, {"older_than": "1d"}):
        with pytest.raises(UsageError):
            store.prune(**options)
    with pytest.raises(UsageError, match="already"):
        chat.fork(id="chat")
    with Sandbox() as storeless, pytest.raises(UsageError, match="store="):
        storeless.session(id="chat")
    assert [each.id for each in store.list()] == ["chat"]
