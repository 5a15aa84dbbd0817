// structuredClone. As in Node, a copy keeps cycles and shared parts, and loses its class, getters and symbols.
const ERROR_KINDS = new Map([EvalError, RangeError, ReferenceError, SyntaxError, TypeError, URIError].map((Kind) => [Kind.name, Kind]));
const VIEW_KINDS = new Map(Object.getOwnPropertyNames(globalThis).filter((name) => /.Array$|^DataView$/.test(name)).map((name) => [name, globalThis[name]]));
const UNCLONEABLE = [Promise, WeakMap, WeakSet, WeakRef, FinalizationRegistry, Iterator, Symbol];
const cannotClone = (text) => new DOMException(`${text} could not be cloned.`, "DataCloneError");

function structuredClone(value, options) {
  if (!arguments.length) throw coded(TypeError, "ERR_MISSING_ARGS", 'The "value" argument must be specified');
  const transferred = [...(options?.transfer ?? [])];
  if (!transferred.every((item) => item instanceof ArrayBuffer)) throw new TypeError("Only an ArrayBuffer can be transferred");
  const copy = clone(value, new Map());
  for (const buffer of transferred) buffer.transfer(0);
  return copy;
}

function clone(value, copies) {
  if (typeof value === "function" || typeof value === "symbol") throw cannotClone(String(value));
  if (typeof value !== "object" || value === null) return value;
  if (copies.has(value)) return copies.get(value);
  const copy = emptyCopy(value, copies);
  copies.set(value, copy);
  if (copy instanceof Map) for (const [key, item] of [...value]) copy.set(clone(key, copies), clone(item, copies));
  else if (copy instanceof Set) for (const item of [...value]) copy.add(clone(item, copies));
  else if (copy instanceof Error) {
    for (const key of ["stack", "cause"]) {
      if (key in value) Object.defineProperty(copy, key, { value: clone(value[key], copies), writable: true, configurable: true });
    }
  } else if (Array.isArray(copy) || Object.getPrototypeOf(copy) === Object.prototype) {
    for (const key of Object.keys(value)) {
      const item = clone(value[key], copies);
      // Assigning to this one name would change the copy's prototype.
      if (key === "__proto__") Object.defineProperty(copy, key, { value: item, writable: true, enumerable: true, configurable: true });
      else copy[key] = item;
    }
  }
  return copy;
}

// Of the same kind, and without the other values that it holds.
function emptyCopy(value, copies) {
  if (Array.isArray(value)) return new Array(value.length);
  if (Object.getPrototypeOf(value) === Object.prototype) return {};
  if (value instanceof Map) return new Map();
  if (value instanceof Set) return new Set();
  if (value instanceof Date) return new Date(value.getTime());
  if (value instanceof RegExp) return new RegExp(value.source, value.flags);
  if (value instanceof Error) return new (ERROR_KINDS.get(value.name) ?? Error)(Object.hasOwn(value, "message") ? value.message : undefined);
  if (value instanceof SharedArrayBuffer) return value;
  if (value instanceof ArrayBuffer) {
    if (value.detached) throw cannotClone("A detached ArrayBuffer");
    return value.slice(0);
  }
  if (ArrayBuffer.isView(value)) {
    return new (VIEW_KINDS.get(value[Symbol.toStringTag]))(clone(value.buffer, copies), value.byteOffset, value.length ?? value.byteLength);
  }
  if ([Number, String, Boolean, BigInt].some((Kind) => value instanceof Kind)) return Object(value.valueOf());
  if ([...UNCLONEABLE, URL, URLSearchParams].some((Kind) => value instanceof Kind)) throw cannotClone(Object.prototype.toString.call(value));
  return {};
}
