"""What a name that Emscripten's code imports means in the guest, whose C library is wasi-libc.

Both libraries come from musl, and agree on errno, `time_t`, `off_t`, `timespec`, `iovec`, `wchar_t`, the format of
`long double`, and the sizes of locks. A `FILE` is only ever a pointer. They differ in `stat`, `dirent`, `tm`,
`clockid_t`, the flags of `open`, signals, sockets, and how a `long double` is aligned. So a name is linked as it is
only if it is listed here. `bridge.wat` translates some others, and a call to any of the rest ends the run with a
message.
"""

from __future__ import annotations

from ..build.wasm.binary import Unsupported

_MEMORY = "malloc calloc realloc reallocarray free posix_memalign aligned_alloc malloc_usable_size"
_STRINGS = """
    memchr memcmp memcpy memmove memset memmem mempcpy memrchr memccpy bcmp bzero explicit_bzero stpcpy stpncpy
    strcasecmp strcasestr strcat strchr strchrnul strcmp strcoll strcpy strcspn strdup strerror strerror_r strlcat
    strlcpy strlen strncasecmp strncat strncmp strncpy strndup strnlen strpbrk strrchr strsep strspn strstr strtok
    strtok_r strxfrm wcschr wcscmp wcscpy wcslen wcsncmp wcsncpy wmemchr wmemcmp wmemcpy wmemmove wmemset mbrtowc
    mbstowcs mbtowc wcrtomb wcstombs wctomb __ctype_get_mb_cur_max isalnum isalpha isascii isblank iscntrl isdigit
    isgraph islower isprint ispunct isspace isupper isxdigit tolower toupper iswalnum iswalpha iswdigit iswlower
    iswprint iswpunct iswspace iswupper towlower towupper setlocale localeconv newlocale freelocale uselocale
"""
_NUMBERS = """
    abs labs llabs div ldiv lldiv atof atoi atol atoll strtod strtof strtold strtol strtoll strtoul strtoull strtoimax
    strtoumax strtod_l strtof_l strtold_l qsort qsort_r bsearch rand rand_r srand random srandom getentropy htonl
    htons ntohl ntohs lgamma_r lgammaf_r j0 j1 jn y0 y1 yn
"""
# Each of these also has a form for `float` and one for `long double`.
_MATH = """
    acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh erf erfc exp exp10 exp2 expm1 fabs fdim floor
    fma fmax fmin fmod frexp hypot ilogb ldexp lgamma llrint llround log log10 log1p log2 logb lrint lround modf nan
    nearbyint nextafter pow remainder remquo rint round scalbn sin sincos sinh sqrt tan tanh tgamma trunc cabs cacos
    cacosh carg casin casinh catan catanh ccos ccosh cexp clog conj cpow csin csinh csqrt ctan ctanh
"""
_FILES = """
    clearerr fclose fdopen feof ferror fflush fgetc fgets fileno fopen fputc fputs fread fseek fseeko ftell ftello
    fwrite getc getline perror putc putchar puts rewind ungetc fscanf sscanf vfscanf vsscanf read readv write writev
    close lseek isatty getcwd remove rename unlink
"""
_TIME = "time difftime gettimeofday gmtime localtime strftime nanosleep sleep usleep"
_LOCKS = """
    pthread_mutex_init pthread_mutex_destroy pthread_mutex_trylock pthread_mutex_unlock pthread_mutexattr_init
    pthread_mutexattr_settype pthread_mutexattr_destroy pthread_cond_init pthread_cond_destroy pthread_cond_signal
    pthread_cond_broadcast pthread_condattr_init pthread_condattr_destroy pthread_rwlock_init pthread_rwlock_destroy
    pthread_rwlock_rdlock pthread_rwlock_wrlock pthread_rwlock_tryrdlock pthread_rwlock_trywrlock
    pthread_rwlock_unlock pthread_key_create pthread_key_delete pthread_getspecific pthread_setspecific pthread_once
    pthread_self pthread_equal sched_yield
"""
_PROCESS = "__errno_location __assert_fail __cxa_atexit atexit getenv getpid getpagesize"
SAME_IN_LIBC = frozenset(
    [
        *" ".join((_MEMORY, _STRINGS, _NUMBERS, _FILES, _TIME, _LOCKS, _PROCESS)).split(),
        *(function + precision for function in _MATH.split() for precision in ("", "f", "l")),
    ]
)
SAME_DATA = frozenset(("stdin", "stdout", "stderr", "environ"))

# The guest's function for each of the printf family, and how many arguments come before its format.
PRINTF = {
    **dict.fromkeys(("printf", "iprintf", "__small_printf"), ("printf", 0)),
    **dict.fromkeys(("fprintf", "fiprintf", "__small_fprintf"), ("fprintf", 1)),
    **dict.fromkeys(("sprintf", "siprintf", "__small_sprintf"), ("sprintf", 1)),
    "vprintf": ("vprintf", 0),
    **{name: (name, 1) for name in ("vfprintf", "vsprintf", "asprintf", "vasprintf")},
    **{name: (name, 2) for name in ("snprintf", "vsnprintf", "PyOS_snprintf", "PyOS_vsnprintf")},
}

# The part of CPython's interface that holds the C library's own types, or that only Pyodide has.
_DIFFERENT_IN_PYTHON = frozenset(
    """
    _PyRuntime _PyTime_gmtime _PyTime_localtime _Py_fstat _Py_fstat_noraise _Py_stat _Py_open _Py_open_noraise
    PyOS_getsig PyOS_setsig PyOS_snprintf PyOS_vsnprintf
    """.split()  # noqa: SIM905
)

# Why a call ends the run, where there is more to say than that the function is missing.
_THROWS = "panicked or threw an exception, which cannot be caught in the sandbox"
_STOPS = {
    **dict.fromkeys(("_Unwind_RaiseException", "__cxa_allocate_exception", "__cxa_throw", "__cxa_rethrow"), _THROWS),
    **dict.fromkeys(("__wasm_longjmp", "emscripten_longjmp"), "met an error, and longjmp cannot work in the sandbox"),
    **dict.fromkeys(("abort", "exit", "_exit", "_Exit", "_ZSt9terminatev", "__stack_chk_fail"), "ended the process"),
    **dict.fromkeys(
        ("pthread_create", "pthread_join", "pthread_cond_wait", "pthread_cond_timedwait"),
        "needs another thread, and the sandbox has only one",
    ),
}


def is_same_in_python(symbol: str) -> bool:
    is_of_python = symbol.startswith(("Py", "_Py", "PY_")) and not symbol.startswith(("_PyEM_", "_Py_emscripten"))
    return is_of_python and symbol.isidentifier() and symbol not in _DIFFERENT_IN_PYTHON


def why_it_stops(symbol: str) -> str:
    """Goes on from "A package's compiled code"."""
    if symbol in _STOPS:
        return _STOPS[symbol]
    refuse_cpp(symbol)
    return f"called {symbol}, which the sandbox does not have"


def refuse_cpp(symbol: str) -> None:
    """Such code reports even everyday errors by throwing, and the guest's own C++ library is another build."""
    if symbol.startswith("_Z"):
        raise Unsupported(f"it needs the C++ standard library (for {symbol[:80]!r}), which the guest does not have")
