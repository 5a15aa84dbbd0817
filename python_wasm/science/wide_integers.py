"""The changes to numpy's C code that make its default integer 64 bits wide. `runner/integers` has the other half.

Every change does nothing until the runner fills in a few words of memory. So a session that was saved without them
goes on as it began, and one compiled module serves both kinds.
"""

from __future__ import annotations

from ..build.wasm import assemble
from ..build.wasm.module import I32, Signature
from ..runner.integers import switches
from ..runner.integers.switches import INDEX_TYPE
from .functions import Functions

# What is added to the number of C's `long` to give the default integer's: 0, or 2 for `long long`.
_STEP = f"0 load:{switches.STEP}"
_DEFAULT = f"{INDEX_TYPE} {_STEP} add"
_UNSIGNED_INT, _UNSIGNED_LONG, _LONG_LONG, _UNSIGNED_LONG_LONG = 6, 8, 9, 10
_WIDE_DTYPE = f"0 load:{switches.WIDE_DTYPE}"
_FORCE_CAST, _ARRAY_INDEX, _IMMORTAL = 0x10, 0x10, 1 << 30
_LOAD_32_AS_64 = "raw:340000"
# Offsets in PyObject, PyArrayObject and PyArray_Descr.
_TYPE, _DTYPE, _TYPE_NUMBER = "load:4", "load:28", "load:16"
# Where numpy keeps the class of `intp`'s dtype.
_INDEX_DTYPE_CLASS = 27642972

# Each function, and how often it names `intp` where it means the default integer.
_DEFAULT_CHOSEN_IN = {
    "discover_descriptor_from_pylong": 2,
    "int_default_descriptor": 1,
    "_convert_from_any": 1,
    "PyArray_ArangeObj": 1,
    "convert_ufunc_arguments": 1,
    "can_cast_pyscalar_scalar_to": 1,
    "py_resolve_dtypes_generic": 2,
}


def patch(functions: Functions) -> None:
    _widen_the_default(functions)
    _accept_wide_indexes(functions)
    _refuse_casts_that_wrap(functions)
    _narrow_before_indexing(functions)
    _widen_scalars_and_products(functions)
    # "i4" becomes C's `int`. Then `long` is only ever an integer that would have 64 bits on a 64-bit machine.
    functions.wrap("PyArray_TypestrConvert", 0, f"native tee:0 {_STEP} 0 get:0 {INDEX_TYPE} eq select sub")
    _report_arithmetic_on_indexes(functions)
    _report_buffers_of_the_wrong_width(functions)


def _widen_the_default(functions: Functions) -> None:
    dtype_of = functions.call("PyArray_DescrFromType")
    for name, count in _DEFAULT_CHOSEN_IN.items():
        functions.replace(name, str(INDEX_TYPE), _DEFAULT, expected=count)
    # `True + 1`. The second use is for dtypes that are not numpy's own.
    functions.replace("int_common_dtype", f"0 load:{_INDEX_DTYPE_CLASS}", f"{_DEFAULT} {dtype_of} {_TYPE}", expected=2)
    # Sums and products. Local 9 is the type that numpy chose, and the signed types have odd numbers.
    widest = f"{_UNSIGNED_LONG_LONG} get:9 1 and sub"
    functions.replace(
        "reducelike_promote_and_resolve", f"get:9 {dtype_of}", f"{widest} get:9 {_STEP} select {dtype_of}"
    )
    # `np.square(100_000)` has a short way for what fits a `long`. Here nothing fits.
    converting = functions.call("PyLong_AsLongAndOverflow")
    until_the_overflow_flag = f"{converting} {{0}} {{1}} {{2}} {{3}} {{4}}"
    functions.replace("ufunc_generic_fastcall", f"{converting} ? ? ? ? ?", f"{until_the_overflow_flag} {_STEP} add")


def _accept_wide_indexes(functions: Functions) -> None:
    """C code asks for its indexes with `PyArray_FromArray(array, dtype, flags)`, which refuses to narrow them."""
    source = f"get:0 {_DTYPE} {_TYPE_NUMBER}"
    fits_natively = f"{source} {_LONG_LONG} eq {source} {_UNSIGNED_LONG} eq add {source} {_UNSIGNED_INT} eq add"
    functions.prepend(
        "PyArray_FromArray",
        f"""
        get:1 0 {_STEP} select if
            get:1 {_TYPE_NUMBER} {INDEX_TYPE} eq {fits_natively} and get:2 {_FORCE_CAST} and eqz and if
                get:2 {_FORCE_CAST} add set:2
            end
        end
        """,
    )


def _refuse_casts_that_wrap(functions: Functions) -> None:
    """Each loop can check its values, for `casting="same_value"`. A cast to `intp` now always does."""
    failing = functions.call("npy_gil_error")
    error, message = f"0 load:{switches.OVERFLOW_ERROR}", f"0 load:{switches.OVERFLOW_MESSAGE}"
    for source in ("longlong", "ulonglong", "ulong", "uint"):
        for layout in ("_aligned_contig", "_aligned", "_contig", ""):
            name = f"{layout}_cast_{source}_to_long"
            functions.replace(name, "get:0 load8:16 1 and", f"get:0 load8:16 1 and {_STEP} add")
            chosen = f"{error} {{0}} {{1}} {_STEP} select {message} {{2}} {_STEP} select"
            functions.replace(name, f"? ? ? 0 {failing}", f"{chosen} 0 {failing}")


def _narrow_before_indexing(functions: Functions) -> None:
    """Indexing casts as it goes, and does not notice when a cast fails. So the casts that can fail are made first."""
    is_fortran = "get:0 load:32 3 and 2 eq"
    casting = (
        f"{INDEX_TYPE} {functions.call('PyArray_DescrFromType')} {is_fortran} {functions.call('PyArray_CastToType')}"
    )
    functions.add("as_index", Signature(bytes([I32]), bytes([I32])), assemble.body(0, f"get:0 {casting}"))
    as_index = functions.call("as_index")

    # The function fills a list of entries of 12 bytes, each of which starts with its object and ends with its kind.
    entries, count, result, position, entry, array, narrow = 3, 4, *range(9, 14)

    def for_each_entry(text: str) -> str:
        return f"""
            0 set:{position} get:{entries} set:{entry}
            loop get:{position} get:{count} load:0 lt_u if
                get:{entry} load:0 tee:{array} if {text} end
                get:{position} 1 add set:{position} get:{entry} 12 add set:{entry} br:1
            end end
        """

    narrowing = f"""
        get:{entry} load:8 {_ARRAY_INDEX} eq if {_can_overflow(array)} if
            get:{array} {as_index} tee:{narrow} eqz if {for_each_entry(_release(functions, array))} -1 return end
            get:{entry} get:{narrow} store:0 {_release(functions, array)}
        end end
    """
    text = f"native tee:{result} -1 eq eqz 0 {_STEP} select if {for_each_entry(narrowing)} end get:{result}"
    functions.wrap("prepare_index_noarray", 5, text)

    target, value, result = 0, 2, 3
    text = f"""
        get:{target} {_DTYPE} {_TYPE_NUMBER} {INDEX_TYPE} eq 0 get:{value} select 0 {_STEP} select if
            {_is_an_array(functions, value)} if {_can_overflow(value)} if
                get:{value} {as_index} tee:{value} eqz if -1 return end
                native set:{result} {_release(functions, value)} get:{result} return
            end end
        end
        native
    """
    functions.wrap("array_assign_subscript", 1, text)


def _widen_scalars_and_products(functions: Functions) -> None:
    # An item of an `intp` array becomes an int64. The function's arguments are the item's address and its dtype.
    is_native_index = f"get:1 {_TYPE_NUMBER} {INDEX_TYPE} eq get:1 load8:14 {ord('>')} eq eqz and"
    widening = f"0 get:0 {_LOAD_32_AS_64} store64:{switches.WIDE_ITEM} {switches.WIDE_ITEM} set:0 {_WIDE_DTYPE} set:1"
    functions.prepend("PyArray_Scalar", f"{_STEP} if {is_native_index} if {widening} end end")
    # `dot`, `inner` and `convolve` compute in the dtype that this leaves at its third argument.
    dtype_of = functions.call("PyArray_DescrFromType")
    text = f"""
        native tee:3 eqz 0 {_STEP} select if get:2 load:0 tee:4 if get:4 {_TYPE_NUMBER} {INDEX_TYPE} eq if
            get:2 {_LONG_LONG} {dtype_of} store:0 {_release(functions, 4)}
        end end end
        get:3
    """
    functions.wrap("PyArray_DTypeFromObject", 2, text)


def _report_arithmetic_on_indexes(functions: Functions) -> None:
    """A ufunc that gets an `intp`, or that is marked, goes to the runner. Its None leaves the call to numpy."""
    ufunc, arguments, count, keywords, index, item, answer = range(7)
    hook = f"0 load:{switches.UFUNC_HOOK}"
    is_index = f"""
        {_is_an_array(functions, item)} if
            get:{item} {_DTYPE} {_TYPE_NUMBER} {INDEX_TYPE} eq set:{answer}
        else
            get:{item} {_TYPE} 0 load:{switches.INDEX_CLASS} eq set:{answer}
        end
        get:{answer} get:{ufunc} load:{switches.UFUNC_MARK} {hook} eq add
    """
    ask_the_runner = f"""
        {hook} get:{ufunc} {functions.call("PyMethod_New")} tee:{item} eqz if 0 return end
        get:{item} get:{arguments} get:{count} get:{keywords} {functions.call("PyObject_Vectorcall")} set:{answer}
        {_release(functions, item)}
        get:{answer} 0 load:{switches.NONE} eq eqz if get:{answer} return end
    """
    text = f"""
        get:{count} 2147483647 and set:{count}
        {hook} if
            loop
                get:{index} get:{count} lt_u if
                    get:{arguments} get:{index} 2 shl add load:0 set:{item}
                    get:{index} 1 add set:{index}
                    {is_index} eqz br_if:1
                    {ask_the_runner}
                end
            end
        end
        get:{ufunc} get:{arguments} get:{count} get:{keywords} 0 {functions.call("ufunc_generic_fastcall")}
    """
    functions.set_body("ufunc_generic_vectorcall", assemble.body(3, text))


def _report_buffers_of_the_wrong_width(functions: Functions) -> None:
    """Cython refuses int64 where it wants `intp`, and the other way round. The runner may give it a copy that fits."""
    hook = f"0 load:{switches.BUFFER_HOOK}"
    noting = f"0 get:1 store:{switches.LAST_BUFFER} 0 get:2 store:{switches.LAST_BUFFER_FLAGS}"
    functions.prepend("PyObject_GetBuffer", f"{hook} if {noting} end")

    context, format_text, buffer, copy, flags = range(5)
    # Offsets in Py_buffer, and in Cython's description of the type that it wants.
    owner, item_size, format_of = f"get:{buffer} load:4", f"get:{buffer} load:12", f"get:{buffer} load:24"
    wanted_size, wanted_kind = f"get:{context} load:0 load:8", f"get:{context} load:0 load8:48"
    text = f"""
        0 load:{switches.LAST_BUFFER_FLAGS} set:{flags}
        0 load:{switches.LAST_BUFFER} tee:{buffer} if
            {format_of} get:{format_text} eq {wanted_kind} {ord("I")} eq and {wanted_size} {item_size} add 12 eq and if
                {hook} {owner} {functions.call("PyObject_CallOneArg")} tee:{copy} eqz if
                    {functions.call("PyErr_Clear")}
                else
                    get:{copy} 0 load:{switches.NONE} eq eqz if
                        get:{buffer} {functions.call("PyBuffer_Release")}
                        get:{copy} get:{buffer} get:{flags} {functions.call("PyObject_GetBuffer")} if unreachable end
                        {format_of} set:{format_text}
                        {_release(functions, copy)}
                    end
                end
            end
            0 0 store:{switches.LAST_BUFFER}
        end
        get:{format_text}
    """
    functions.add("fit_buffer", Signature(bytes([I32, I32]), bytes([I32])), assemble.body(3, text))
    # Every module has its own copy of this, which it calls as soon as it has the buffer.
    functions.prepend("__Pyx_BufFmt_CheckString", f"get:0 get:1 {functions.call('fit_buffer')} set:1")


def _is_an_array(functions: Functions, local: int) -> str:
    return f"get:{local} {_TYPE} 0 load:{switches.ARRAY_CLASS} {functions.call('PyType_IsSubtype')}"


def _can_overflow(array: int) -> str:
    """Whether its type has values that `intp` lacks."""
    kind = f"get:{array} {_DTYPE} {_TYPE_NUMBER}"
    return f"{kind} {_UNSIGNED_INT} eq {kind} {_UNSIGNED_LONG} sub 3 lt_u add"


def _release(functions: Functions, local: int) -> str:
    """Py_DECREF."""
    return f"""
        get:{local} load:0 {_IMMORTAL} lt_u if
            get:{local} get:{local} load:0 1 sub store:0
            get:{local} load:0 eqz if get:{local} {functions.call("_Py_Dealloc")} end
        end
    """
