// The parts of Node that short scripts use.
class Exit {
  constructor(code) {
    this.code = code;
  }
}

function checked(result, path) {
  if (result >= 0) return result;
  const code = Object.keys(std.Error).find((name) => std.Error[name] === -result);
  throw Object.assign(new Error(`${code ? code + ": " : ""}${std.strerror(-result)}, '${path}'`), { code });
}

// QuickJS gives a value and an error number.
const valueOf = ([value, error], path) => (checked(-error, path), value);

function withFile(path, flags, use) {
  if (path === 0 || path === "/dev/stdin") return use(0);
  const descriptor = checked(os.open(path, flags), path);
  try {
    return use(descriptor);
  } finally {
    os.close(descriptor);
  }
}

class Bytes extends Uint8Array {
  toString(encoding = "utf8") {
    const plain = new Uint8Array(this.buffer, this.byteOffset, this.length);
    return encoding === "base64" ? plain.toBase64() : encoding === "hex" ? plain.toHex() : fromBytes(plain);
  }
}

function readFileSync(path, options) {
  let bytes = new Bytes(1 << 12);
  let size = 0;
  withFile(path, os.O_RDONLY, (descriptor) => {
    for (let count; (count = checked(os.read(descriptor, bytes.buffer, size, bytes.length - size), path)); ) {
      size += count;
      if (size === bytes.length) bytes = new Bytes(bytes.buffer.transfer(2 * size));
    }
  });
  bytes = new Bytes(bytes.buffer.transfer(size));
  const encoding = typeof options === "string" ? options : options?.encoding;
  return encoding ? bytes.toString(encoding).replace(/^\ufeff/, "") : bytes;
}

const writer = (flag) => (path, data) => {
  if (typeof data !== "string" && !ArrayBuffer.isView(data)) throw new TypeError("A file takes text or a Uint8Array");
  const { buffer, byteOffset, byteLength } = typeof data === "string" ? toBytes(data) : data;
  withFile(path, os.O_WRONLY | os.O_CREAT | flag, (to) => checked(os.write(to, buffer, byteOffset, byteLength), path));
};

const fs = {
  readFileSync,
  writeFileSync: writer(os.O_TRUNC),
  appendFileSync: writer(os.O_APPEND),
  existsSync: (path) => !os.stat(path)[1],
  readdirSync: (path) => valueOf(os.readdir(path), path).filter((name) => name !== "." && name !== ".."),
  unlinkSync: (path) => void checked(os.remove(path), path),
  renameSync: (from, to) => void checked(os.rename(from, to), from),
  statSync(path) {
    const { size, mode, mtime } = valueOf(os.stat(path), path);
    const isFolder = (mode & os.S_IFMT) === os.S_IFDIR;
    return { size, mtimeMs: mtime, isDirectory: () => isFolder, isFile: () => !isFolder };
  },
  mkdirSync(path, { recursive } = {}) {
    if (recursive && fs.existsSync(path)) return;
    const parent = path.replace(/\/*[^/]*\/*$/, "");
    if (recursive && parent) fs.mkdirSync(parent, { recursive });
    checked(os.mkdir(path), path);
  },
};

function require(name) {
  if (name === "fs" || name === "node:fs") return fs;
  throw new Error(`Cannot find module '${name}'. The sandbox has only the language itself, and 'fs' with its Sync functions`);
}

const printer = (stream) => (...values) => write(stream, format(...values) + "\n");
const [out, err] = [printer(1), printer(2)];

Object.assign(globalThis, {
  require,
  print: out,
  console: {
    ...{ log: out, info: out, debug: out, dir: out, table: out, group: out, groupEnd() {}, time() {}, timeEnd() {} },
    ...{ error: err, warn: err, trace: err, assert: (holds, ...values) => void (holds || err("Assertion failed", ...values)) },
  },
  process: {
    argv: [],
    env: {},
    stdout: { write: (text) => void write(1, String(text)) },
    stderr: { write: (text) => void write(2, String(text)) },
    exit(code = 0) {
      throw new Exit(code);
    },
  },
  fetch() {
    throw new Error("The sandbox has no network. Use a tool to reach the outside, if you were given one");
  },
  TextEncoder: class TextEncoder {
    encode(text = "") {
      return toBytes(String(text));
    }
  },
  TextDecoder: class TextDecoder {
    decode(bytes = EMPTY) {
      return fromBytes(new Uint8Array(bytes));
    }
  },
});
