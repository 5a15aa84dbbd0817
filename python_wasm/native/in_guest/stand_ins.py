"""Stand-ins for setuptools, distutils and Cython, under which a setup.py only tells what it would have compiled."""

from __future__ import annotations

import glob
import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class _AnyClass(type):
    def __getattr__(cls, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return Anything()


class Anything(metaclass=_AnyClass):
    """For all that has no bearing on the extensions. It can be called, subclassed, added to or searched."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return Anything()

    def __call__(self, *args: object, **kwargs: object) -> Anything:
        return Anything()

    def __iter__(self) -> Iterator[object]:
        return iter(())

    def __add__(self, other: object) -> object:
        return other

    __radd__ = __add__

    def __getitem__(self, key: object) -> Anything:
        return Anything()

    def __setitem__(self, key: object, value: object) -> None:
        pass


class Extension:
    _LISTS = "include_dirs define_macros undef_macros library_dirs libraries runtime_library_dirs extra_objects"
    _LISTS += " extra_compile_args extra_link_args export_symbols swig_opts depends"

    def __init__(self, name: str, sources: Iterable[str], *lists: list[Any], **options: Any) -> None:
        self.name, self.sources = name, list(map(os.fspath, sources))
        self.language, self.optional, self.py_limited_api = None, False, False
        options |= zip(self._LISTS.split(), lists, strict=False)
        vars(self).update(options, **{key: list(options.get(key) or ()) for key in self._LISTS.split()})


class Compiler(Anything):
    """It compiles nothing, so a script's trial compilations all fail, and it picks its plainest options."""

    compiler_type = "unix"

    def __init__(self, *args: object, **kwargs: object) -> None:
        self.compiler, self.compiler_so, self.linker_so = ["cc"], ["cc"], ["cc"]
        self.macros: list[tuple[str, str | None]] = []
        self.include_dirs: list[str] = []

    def define_macro(self, name: str, value: str | None = None) -> None:
        self.macros.append((name, value))

    def add_include_dir(self, folder: str) -> None:
        self.include_dirs.append(folder)

    def has_function(self, *args: object, **kwargs: object) -> bool:
        return False

    def compile(self, *args: object, **kwargs: object) -> None:
        raise BuildFailure("there is no compiler here")


class BuildFailure(Exception):
    """Stands for each of distutils' exceptions."""


class BuildExt(Anything):
    """A package's subclass of it may add flags or write sources before it builds."""

    build_temp = build_lib = "/tmp"
    debug = inplace = force = parallel = dry_run = False
    plat_name = sysconfig.get_platform()

    def __init__(self, extensions: list[Extension]) -> None:
        self.extensions = self.ext_modules = extensions
        self.distribution = self
        self.compiler = Compiler()
        self.include_dirs: list[str] = []

    def run(self) -> None:
        self.build_extensions()

    def build_extensions(self) -> None:
        for extension in self.extensions:
            self.build_extension(extension)

    def build_extension(self, extension: Extension) -> None:
        """The host does that."""

    def initialize_options(self) -> None:
        """There are none."""

    finalize_options = initialize_options


class SetUp(BaseException):
    """Ends the script at its call of `setup`. It is no Exception, so that no retry without extensions follows."""

    def __init__(self, options: dict[str, Any]) -> None:
        self.options = options


def _setup(**options: Any) -> None:
    raise SetUp(options)


def _cythonize(modules: Any, *args: object, **options: object) -> list[Extension]:
    """The host looks for the C file that the package ships beside each of these sources."""
    extensions = []
    for item in [modules] if isinstance(modules, str | Extension) else modules:
        if isinstance(item, Extension):
            extensions.append(item)
        else:
            paths = sorted(glob.glob(os.fspath(item), recursive=True))
            extensions += [Extension(os.path.splitext(path)[0].replace("/", "."), [path]) for path in paths]
    return extensions


def _no_packages(*args: object, **options: object) -> list[str]:
    return []


_MEMBERS: dict[str, object] = {
    "setup": _setup,
    "Extension": Extension,
    "cythonize": _cythonize,
    "new_compiler": Compiler,
    "find_packages": _no_packages,
    "find_namespace_packages": _no_packages,
    "__version__": "99.0",
    **dict.fromkeys(("build_ext", "new_build_ext"), BuildExt),
    **{name: getattr(sysconfig, name) for name in ("get_config_var", "get_config_vars", "get_platform")},
}
_MODULES = {"command", "core", "errors", "extension", "sysconfig", "util", "ccompiler", "dist", "Build", "Distutils"}


class _Module(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name in _MODULES or (self.__name__.endswith(".command") and not name.startswith("__")):
            __import__(inner := f"{self.__name__}.{name}")
            return sys.modules[inner]
        if name in _MEMBERS:
            return _MEMBERS[name]
        if name.startswith("__"):
            raise AttributeError(name)
        return BuildFailure if name.endswith("Error") else type(name, (Anything,), {})


class Finder:
    """Makes up every module of these packages."""

    def __init__(self) -> None:
        self.packages = {"setuptools", "distutils", "Cython", "wheel", "pkg_resources"}

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        loader: Any = self
        return ModuleSpec(name, loader, is_package=True) if name.partition(".")[0] in self.packages else None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _Module(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        """Its members are made when they are asked for."""
