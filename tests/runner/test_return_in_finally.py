import textwrap

import pytest

PROGRAMS = [
    "for n in range(2):\n try: return 1\n finally: continue\nreturn 2",
    "for n in range(2):\n try: return 1\n finally: break\nreturn 2",
    "try: return 1\nfinally:\n try:\n  if False: return 2\n except OSError: pass",
    "seen = []\ntry: return seen\nfinally:\n for n in range(2):\n  if n > 5: return 2\n seen.append(3)",
    "try: return 1\nfinally:\n for n in range(2):\n  try: return 2\n  finally: continue",
    "try: return 1\nfinally: return 2",
    "class Failing:\n def __enter__(self): pass\n def __exit__(self, *_): 1 / 0\n"
    "for n in range(2):\n try:\n  with Failing(): return 1\n except* ZeroDivisionError: pass\nreturn 2",
]


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
@pytest.mark.parametrize("code", PROGRAMS)
def test_finally_treats_a_return_as_a_function_does(value, code):
    scope = {}
    exec("def function():\n" + textwrap.indent(code, " "), scope)
    assert value(code) == scope["function"]()
