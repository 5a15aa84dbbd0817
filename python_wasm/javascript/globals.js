// The runner's own hold on each global that it uses. An input, a tool or a variable may take any of these names.
const globalThis = this;
const { std, os, performance, DOMException, atob, btoa } = globalThis;
const { Array, BigInt, Boolean, Date, JSON, Map, Math, Number, Object, Promise, Proxy, Reflect, RegExp, Set, String, Symbol } = globalThis;
const { Error, EvalError, InternalError, RangeError, ReferenceError, SyntaxError, TypeError, URIError } = globalThis;
const { ArrayBuffer, SharedArrayBuffer, DataView, Uint8Array, Uint16Array, Uint32Array } = globalThis;
const { FinalizationRegistry, Iterator, WeakMap, WeakRef, WeakSet } = globalThis;
const { decodeURIComponent, encodeURIComponent, escape, unescape, parseFloat, parseInt } = globalThis;
const { stringify, parse } = JSON;

// False for `undefined`, `NaN` and `Infinity`, which cannot change.
function defineGlobal(name, value) {
  if (Object.hasOwn(globalThis, name)) return Reflect.set(globalThis, name, value);
  return Reflect.defineProperty(globalThis, name, { value, writable: true, enumerable: true, configurable: true });
}

// Node tells its errors apart by their `code`.
const coded = (Kind, code, message) => Object.assign(new Kind(message), { code });
