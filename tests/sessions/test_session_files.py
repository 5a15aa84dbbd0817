"""What callers hand to `session.files`."""

import asyncio
import io
from collections import UserDict

import pytest
from starlette.datastructures import UploadFile

from wasm_sandbox import Sandbox, UsageError

ONE_LONG_LINE = b"ab" * 1_500_000


@pytest.fixture
def files():
    with Sandbox() as sandbox, sandbox.session() as session:
        yield session.files


def test_a_file_that_is_read_with_await(files):
    async def upload():
        stream = asyncio.StreamReader()
        stream.feed_data(ONE_LONG_LINE)
        stream.feed_eof()
        await files.awrite("stream", stream)
        await files.awrite("upload", UploadFile(io.BytesIO(ONE_LONG_LINE)))
        await files.awrite("empty", UploadFile(io.BytesIO()))

    asyncio.run(upload())
    assert [files.read(name) for name in ("stream", "upload", "empty")] == [ONE_LONG_LINE, ONE_LONG_LINE, b""]
    with pytest.raises(UsageError, match="awrite"):
        files.write("upload", UploadFile(io.BytesIO(b"x")))


def test_a_table_is_not_written_as_the_names_of_its_columns(files):
    with pytest.raises(UsageError, match="text or bytes, not UserDict"):
        files.write("sales.csv", UserDict(city=["Oslo"], amount=[4]))
    assert files.list() == []


def test_an_archives_entry_for_a_folder_does_not_take_its_place(files):
    with pytest.raises(UsageError, match="names a folder"):
        files.write("data/", b"")
    files.write("data/a.csv", "1")
    assert files.sizes() == {"data/a.csv": 1}


def test_a_long_name_does_not_bury_the_cause(files):
    with pytest.raises(UsageError, match=r"^.{,300}too long$"):
        files.write("a" * 100_000, b"")
