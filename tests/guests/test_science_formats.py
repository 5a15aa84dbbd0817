"""JPEG, against the host's Pillow and its libjpeg; and Parquet."""

import io

import pytest
from PIL import Image, ImageChops

from wasm_sandbox import Sandbox
from wasm_sandbox.guests.science import DRIVER

pytestmark = pytest.mark.science
OPTIONS = {"guest": "science", "preload": ["pandas", "matplotlib.pyplot"]}
SIZE = 37, 21
PICTURE = Image.merge(
    "RGB",
    [
        Image.linear_gradient("L").resize(SIZE),
        Image.radial_gradient("L").resize(SIZE),
        Image.effect_mandelbrot(SIZE, (-2, -1, 1, 1), 20),
    ],
)


def encoded(picture=PICTURE, kind="JPEG", **options):
    picture.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def run(code, content):
    return Sandbox(**OPTIONS).run(f"from PIL import Image\npicture = Image.open('in')\n{code}", files={"in": content})


def largest_difference(first, second):
    first, second = (Image.open(io.BytesIO(content)) for content in (first, second))
    assert (first.mode, first.size) == (second.mode, second.size)
    return max(ImageChops.difference(first, second).tobytes())


READABLE = {
    "4:4:4": encoded(subsampling=0),
    "4:2:2": encoded(subsampling=1),
    "4:2:0": encoded(subsampling=2),
    "progressive": encoded(progressive=True),
    "restarts": encoded(restart_marker_blocks=2, optimize=True),
    "grey": encoded(PICTURE.convert("L")),
    "two pictures": encoded(kind="MPO", progressive=True, save_all=True, append_images=[PICTURE.rotate(90)]),
}
UNREADABLE = {
    "CMYK": encoded(PICTURE.convert("CMYK")),
    "stored as RGB": encoded(keep_rgb=True),
    "subsampled grey": encoded(PICTURE.convert("L"), subsampling=2),
    "too large": encoded(Image.new("L", (2000, 1500))),
}


@pytest.mark.parametrize("kind", READABLE)
def test_a_jpeg_is_read_as_libjpeg_reads_it(kind):
    result = run("picture.save('out.png')", READABLE[kind])
    assert result.error is None
    assert largest_difference(result.files["out.png"], READABLE[kind]) <= 3


@pytest.mark.parametrize("kind", UNREADABLE)
def test_a_jpeg_that_would_be_read_wrongly_or_too_slowly_is_refused(kind):
    assert "Use PNG" in run("picture.load()", UNREADABLE[kind]).error.splitlines()[-1]


def test_a_jpeg_that_is_cut_short_is_refused():
    assert run("picture.load()", encoded()[:-40]).error.endswith("image file is truncated")


def test_a_thumbnail_is_of_the_whole_picture():
    result = run("picture.thumbnail((8, 8)); picture.save('out.png')", encoded())
    (expected := Image.open(io.BytesIO(encoded())).copy()).thumbnail((8, 8))
    assert largest_difference(result.files["out.png"], encoded(expected, "PNG")) <= 3


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_a_written_jpeg_keeps_its_pixels_and_what_describes_them(mode):
    original = encoded(PICTURE.convert(mode), "PNG")
    code = """
exif = Image.Exif()
exif[274] = 6
picture.save('out.jpg', quality=100, dpi=(300, 200), exif=exif, comment='é', icc_profile=b'profile')
"""
    content = run(code, original).files["out.jpg"]
    assert largest_difference(content, original) <= 4
    written = Image.open(io.BytesIO(content))
    described = [written.info[name] for name in ("dpi", "comment", "icc_profile")]
    assert (described, written.getexif()[274]) == ([(300, 200), "é".encode(), b"profile"], 6)


def test_matplotlib_writes_and_reads_jpeg():
    code = "import matplotlib.pyplot as plt\nplt.figure(figsize=(1, 0.5)).savefig('a.jpg')\nplt.imread('a.jpg').shape"
    assert Sandbox(**OPTIONS).run(code).value == [50, 100, 3]


@pytest.mark.parametrize("code", ["picture.load()", "Image.new('L', (8, 8)).save('a.jpg')"])
def test_without_the_codec_the_error_names_png_and_the_extra(monkeypatch, code):
    monkeypatch.setattr(DRIVER, "extras", tuple)
    error = run(code, encoded()).error.splitlines()[-1]
    assert "Use PNG" in error and "wasm-sandbox[jpeg]" in error


@pytest.mark.parametrize(
    "code",
    [
        "pd.read_parquet('a')",
        "pd.DataFrame().to_parquet('a')",
        "pd.read_feather('a')",
        "pd.read_orc('a')",
        "import pyarrow",
    ],
)
def test_parquet_is_refused_with_a_way_round(code):
    error = Sandbox(**OPTIONS).run(f"import pandas as pd\n{code}").error
    assert "to_csv" in error.splitlines()[-1] and "pip" not in error
