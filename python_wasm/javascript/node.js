// The parts of Node that short scripts use.
class Exit {
  constructor(code) {
    this.code = code;
  }
}

// The code can catch an exit. It then has no more effect on the outside.
function stopIfExited() {
  if (run.exit) throw run.exit;
}

function checked(result, path) {
  if (result >= 0) return result;
  const code = Object.getOwnPropertyNames(std.Error).find((name) => std.Error[name] === -result);
  throw Object.assign(new Error(`${code ? code + ": " : ""}${std.strerror(-result)}, '${path}'`), { code });
}

// QuickJS gives a value and an error number.
const valueOf = ([value, error], path) => (checked(-error, path), value);

function withFile(path, flags, use) {
  stopIfExited();
  if (path === 0 || path === "/dev/stdin") return use(0);
  const descriptor = checked(os.open(path, flags), path);
  try {
    return use(descriptor);
  } finally {
    os.close(descriptor);
  }
}

const optionsOf = (given) => (typeof given === "string" ? { encoding: given } : (given ?? {}));

function readFileSync(path, options) {
  let bytes = new Buffer(1 << 12);
  let size = 0;
  withFile(path, os.O_RDONLY, (descriptor) => {
    for (let count; (count = checked(os.read(descriptor, bytes.buffer, size, bytes.length - size), path)); ) {
      size += count;
      if (size === bytes.length) bytes = new Buffer(bytes.buffer.transfer(2 * size));
    }
  });
  bytes = new Buffer(bytes.buffer.transfer(size));
  const { encoding } = optionsOf(options);
  return encoding ? bytes.toString(encoding).replace(/^\ufeff/, "") : bytes;
}

const FLAGS = { w: os.O_TRUNC, a: os.O_APPEND, wx: os.O_EXCL, ax: os.O_EXCL };

const writer = (usualFlag) => (path, data, options) => {
  const { encoding, flag = usualFlag } = optionsOf(options);
  const mode = FLAGS[flag.replace("+", "")];
  if (typeof mode !== "number") throw new TypeError(`The flag is one of ${Object.keys(FLAGS).join(", ")}`);
  if (typeof data !== "string" && !ArrayBuffer.isView(data)) throw new TypeError("A file takes text or a Uint8Array");
  const { buffer, byteOffset, byteLength } = typeof data === "string" ? codec(encoding).encode(data) : data;
  withFile(path, os.O_WRONLY | os.O_CREAT | mode, (to) => {
    for (let done = 0; done < byteLength; ) done += checked(os.write(to, buffer, byteOffset + done, byteLength - done), path);
  });
};

function readdirSync(path, { withFileTypes, recursive } = {}) {
  if (recursive) throw new TypeError("readdirSync lists one folder at a time");
  const names = valueOf(os.readdir(path), path).filter((name) => name !== "." && name !== "..");
  return withFileTypes ? names.map((name) => ({ name, ...fs.statSync(`${path}/${name}`) })) : names;
}

const fs = {
  readFileSync,
  readdirSync,
  writeFileSync: writer("w"),
  appendFileSync: writer("a"),
  existsSync: (path) => !os.stat(path)[1],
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

const MODULES = new Map(Object.entries({ fs, buffer: { Buffer, atob, btoa }, url: { URL, URLSearchParams } }));

function require(name) {
  const module = MODULES.get(String(name).replace(/^node:/, ""));
  if (module) return module;
  throw new Error(`Cannot find module '${name}'. The sandbox has only the language itself, 'buffer', 'url', and 'fs' with its Sync functions`);
}

const show = (stream, text) => void (stopIfExited(), write(stream, text));
const printer = (stream) => (...values) => show(stream, format(...values) + "\n");
const [out, err] = [printer(1), printer(2)];

const process = {
  argv: [],
  env: {},
  stdout: { write: (text) => show(1, String(text)) },
  stderr: { write: (text) => show(2, String(text)) },
  exit(code = process.exitCode ?? 0) {
    throw (run.exit ??= new Exit(code));
  },
};

Object.assign(globalThis, {
  require,
  Buffer,
  URL,
  URLSearchParams,
  structuredClone,
  print: out,
  console: {
    ...{ log: out, info: out, debug: out, dir: out, table: out, group: out, groupEnd() {}, time() {}, timeEnd() {} },
    ...{ error: err, warn: err, trace: err, assert: (holds, ...values) => void (holds || err("Assertion failed", ...values)) },
  },
  process,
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
