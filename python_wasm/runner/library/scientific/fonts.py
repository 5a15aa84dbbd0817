"""Draws Chinese, Japanese and Korean in matplotlib, whose own fonts have none of it.

The font stands behind whichever fonts a text asks for. So no style can turn it off, and other text is as before.
"""

from __future__ import annotations

import functools
import os
import re
import sys
from typing import Any

from ...protocol import NOTICE

_FONT = "/packages/noto_cjk_sans_jp_regular/NotoSansCJKjp-Regular.otf"
# Code that was written for another machine asks for these. The first is the font's own name.
_NAMES = """Noto Sans CJK JP, Noto Sans CJK SC, Noto Sans CJK TC, Noto Sans CJK KR, Noto Sans SC, Noto Sans TC,
Noto Sans JP, Noto Sans KR, Source Han Sans SC, Source Han Sans CN, SimHei, SimSun, KaiTi, FangSong, Microsoft YaHei,
Microsoft JhengHei, PingFang SC, PingFang TC, Heiti SC, Heiti TC, STHeiti, Songti SC, WenQuanYi Micro Hei,
WenQuanYi Zen Hei, Arial Unicode MS, MS Gothic, Meiryo, Yu Gothic, Hiragino Sans, IPAGothic, IPAexGothic, TakaoGothic,
Malgun Gothic, AppleGothic, Apple SD Gothic Neo, NanumGothic, NanumBarunGothic"""
_CJK = "[\u1100-\u11ff\u2e80-\u9fff\uac00-\ud7ff\uf900-\ufaff\ufe30-\ufe4f\uff00-\uffef\U00020000-\U0003ffff]"
_NO_FONT = (
    "Chinese, Japanese and Korean text in the chart is drawn as boxes, since there is no font for it. "
    "Use Latin labels, or have the host add the font: pip install 'wasm-sandbox[cjk]'"
)
_has_explained = False


def forget() -> None:
    global _has_explained
    _has_explained = False


def add_fallback(module: Any) -> None:
    if not os.path.exists(_FONT):
        return
    # It has one weight. Listing it as bold too spares a warning for each bold title.
    module.fontManager.ttflist += [
        module.FontEntry(fname=_FONT, name=name, weight=weight, size="scalable")
        for name in re.split(r",\s", _NAMES)
        for weight in (400, 700)
    ]
    native = module.FontManager._find_fonts_by_props
    fallback = module.FontPath(_FONT, 0)

    @functools.wraps(native)
    def find_fonts(manager: Any, prop: Any, fontext: str = "ttf", *args: Any, **kwargs: Any) -> list[Any]:
        found: list[Any] = native(manager, prop, fontext, *args, **kwargs)
        if fontext != "ttf":
            return found
        # It comes last even where it is asked for, since it has no bold, and lacks letters such as ź.
        if not (others := [path for path in found if path != fallback]):
            usual = module.FontProperties._from_any(prop).copy()
            usual.set_family(manager.defaultFamily["ttf"])
            others = [manager.findfont(usual)]
        return [*others, fallback]

    module.FontManager._find_fonts_by_props = find_fonts


def add_fallback_to_formulas(module: Any) -> None:
    """A label with a `$formula$` anywhere in it is laid out by other code, which has its own fonts."""
    native = module.UnicodeFonts._get_glyph

    def get_glyph(fonts: Any, name: str, kind: str, symbol: str) -> Any:
        if re.fullmatch(_CJK, symbol) and not fonts._get_font("default").get_char_index(ord(symbol)):
            if os.path.exists(_FONT):
                return fonts._get_font(_FONT), ord(symbol), False
            _explain()
        return native(fonts, name, kind, symbol)

    module.UnicodeFonts._get_glyph = get_glyph


def explain_boxes(module: Any) -> None:
    native = module.warn_on_missing_glyph

    def warn(codepoint: int, font_names: str) -> None:
        if re.match(_CJK, chr(codepoint)) and not os.path.exists(_FONT):
            _explain()
        else:
            native(codepoint, font_names)

    module.warn_on_missing_glyph = warn


def _explain() -> None:
    """Not as a warning, since code so often turns those off."""
    global _has_explained
    if not _has_explained:
        _has_explained = True
        print(NOTICE + _NO_FONT, file=sys.stderr)
