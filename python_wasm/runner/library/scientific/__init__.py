"""What the packages of data analysis need of the runner. Nothing here imports them: it acts only if the code has."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from . import figures, fonts, jpeg, parquet

AFTER_IMPORT: dict[str, Callable[[Any], object]] = {
    "matplotlib.figure": figures.note_saving,
    "matplotlib.pyplot": figures.show_as_files,
    "matplotlib.font_manager": fonts.add_fallback,
    "matplotlib._mathtext": fonts.add_fallback_to_formulas,
    "matplotlib._text_helpers": fonts.explain_boxes,
    "plotly.io._renderers": figures.show_as_pages,
    "plotly.io._kaleido": figures.refuse_pictures,
    "PIL.JpegImagePlugin": jpeg.add_codec,
    **dict.fromkeys(("pandas.io.parquet", "pandas.io.feather_format", "pandas.io.orc"), parquet.refuse),
}
# Why a module is missing.
ADVICE = {
    **dict.fromkeys(("pyarrow", "fastparquet"), parquet.ADVICE),
    "plotly": 'The host can install it and pass packages=["plotly"]. Until then, draw the chart in another way',
}


def forget_run() -> None:
    figures.forget()
    fonts.forget()
