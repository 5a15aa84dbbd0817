/* libbzip2's streams, one step at a time. _bz2.py makes the standard library's classes of them. */

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "bzlib.h"

static const char COMPRESSING[] = "bz2 compressor", DECOMPRESSING[] = "bz2 decompressor";

/* libbzip2 calls this if one of its assertions fails. */
void bz_internal_error(int code) { Py_FatalError("libbzip2 failed"); }

static void close_stream(PyObject *capsule) {
    const char *kind = PyCapsule_GetName(capsule);
    bz_stream *stream = PyCapsule_GetPointer(capsule, kind);
    (kind == COMPRESSING ? BZ2_bzCompressEnd : BZ2_bzDecompressEnd)(stream);
    PyMem_Free(stream);
}

/* open(level) gives a stream that compresses, or with level 0 one that decompresses. */
static PyObject *open_stream(PyObject *module, PyObject *arguments) {
    int level;
    if (!PyArg_ParseTuple(arguments, "i", &level)) return NULL;
    bz_stream *stream = PyMem_Calloc(1, sizeof *stream);
    if (!stream || (level ? BZ2_bzCompressInit(stream, level, 0, 0) : BZ2_bzDecompressInit(stream, 0, 0)) != BZ_OK) {
        PyMem_Free(stream);
        return PyErr_NoMemory();
    }
    return PyCapsule_New(stream, level ? COMPRESSING : DECOMPRESSING, close_stream);
}

/* step(stream, data, room, action) gives libbzip2's status, how much of the data it took, and up to `room` bytes. */
static PyObject *step(PyObject *module, PyObject *arguments) {
    PyObject *capsule, *output = NULL;
    Py_buffer data;
    Py_ssize_t room, taken = 0;
    int action, status = BZ_OK;
    if (!PyArg_ParseTuple(arguments, "Oy*ni", &capsule, &data, &room, &action)) return NULL;
    const char *kind = PyCapsule_IsValid(capsule, COMPRESSING) ? COMPRESSING : DECOMPRESSING;
    bz_stream *stream = PyCapsule_GetPointer(capsule, kind);
    if (stream && (output = PyBytes_FromStringAndSize(NULL, room))) {
        stream->next_in = data.buf;
        stream->avail_in = data.len;
        stream->next_out = PyBytes_AS_STRING(output);
        stream->avail_out = room;
        status = kind == COMPRESSING ? BZ2_bzCompress(stream, action) : BZ2_bzDecompress(stream);
        taken = data.len - stream->avail_in;
        _PyBytes_Resize(&output, room - stream->avail_out);
    }
    PyBuffer_Release(&data);
    return output ? Py_BuildValue("inN", status, taken, output) : NULL;
}

static PyMethodDef functions[] = {{"open", open_stream, METH_VARARGS}, {"step", step, METH_VARARGS}, {NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_bzlib", .m_methods = functions};

PyMODINIT_FUNC PyInit__bzlib(void) { return PyModuleDef_Init(&definition); }
