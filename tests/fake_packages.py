"""Made-up distributions with compiled code: installed in a folder, and with their sources on an index of their own."""

import hashlib
import io
import tarfile
import zlib

HOST_SUFFIX = ".cpython-311-x86_64-linux-gnu.so"
MODULE = """#include <Python.h>
%(extra)s
static PyObject *answer(PyObject *module, PyObject *unused) { return PyLong_FromLong(%(answer)s); }
static PyMethodDef functions[] = {{"answer", answer, METH_NOARGS}, {NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "core", .m_methods = functions};
PyMODINIT_FUNC PyInit_core(void) { return PyModuleDef_Init(&definition); }
"""


def c_module(extra="", answer="42"):
    return MODULE % {"extra": extra, "answer": answer}


def setup_py(name, sources=("core.c",), **options):
    return f"from setuptools import Extension, setup\nsetup(ext_modules=[Extension('{name}.core', {list(sources)}, **{options})])"


def archive(files, links=()):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name if name.startswith("/") else f"top/{name}")
            member.size = len(content := content.encode())
            tar.addfile(member, io.BytesIO(content))
        for name, target in dict(links).items():
            member = tarfile.TarInfo(f"top/{name}")
            member.type, member.linkname = tarfile.SYMTYPE, str(target)
            tar.addfile(member)
    return buffer.getvalue()


class World:
    def __init__(self, folder):
        self.site, self.index = folder / "site", folder / "index"
        self.site.mkdir()
        self.index.mkdir()

    def install(
        self,
        name,
        *,
        version="1.0",
        init="from .core import *",
        binary="PyInit_core",
        requires=(),
        more=None,
        generator="",
    ):
        lines = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {item}" for item in requires)]
        files = {f"{name}/__init__.py": init, f"{name}-{version}.dist-info/METADATA": "\n".join(lines), **(more or {})}
        files[f"{name}-{version}.dist-info/WHEEL"] = f"Generator: {generator}"
        if binary:
            files[f"{name}/core{HOST_SUFFIX}"] = binary
        files[f"{name}-{version}.dist-info/RECORD"] = "".join(f"{path},,\n" for path in files)
        for path, content in files.items():
            (self.site / path).parent.mkdir(parents=True, exist_ok=True)
            (self.site / path).write_text(content)

    def publish(self, name, files, *, digest=None, **options):
        """Installs it too. The version follows the content, since the cache goes by the version."""
        version = f"1.{zlib.crc32(repr((files, options)).encode())}"
        self.install(name, version=version, **options)
        (folder := self.index / name).mkdir()
        (folder / (file := f"{name}-{version}.tar.gz")).write_bytes(content := archive(files))
        link = f"{file}#sha256={digest or hashlib.sha256(content).hexdigest()}"
        (folder / "index.html").write_text(f'<!DOCTYPE html><a href="{link}">{file}</a>')
