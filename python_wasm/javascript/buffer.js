// Node's Buffer.
const isAnyArrayBuffer = (value) => value instanceof ArrayBuffer || value instanceof SharedArrayBuffer;
const plainView = (view) => new Uint8Array(view.buffer, view.byteOffset, view.byteLength);
const wrongType = (name, wanted) => coded(TypeError, "ERR_INVALID_ARG_TYPE", `The "${name}" argument must be ${wanted}`);
const asBuffer = (bytes) => new Buffer(bytes.buffer, bytes.byteOffset, bytes.length);

function inRange(name, value, least, most) {
  if (typeof value !== "number") throw wrongType(name, "of type number");
  if (Number.isInteger(value) && value >= least && value <= most) return value;
  throw outOfRange(name, value, least, most);
}

function outOfRange(name, value, least, most) {
  return coded(RangeError, "ERR_OUT_OF_RANGE", `The value of "${name}" is out of range. It must be >= ${least} and <= ${most}. Received ${value}`);
}

function onlyBytes(name, value) {
  if (value instanceof Uint8Array) return plainView(value);
  throw wrongType(name, "an instance of Buffer or Uint8Array");
}

// What `fill` and `indexOf` take: text, one byte or bytes.
function patternOf(value, encoding) {
  if (typeof value === "string") return codec(encoding).encode(value);
  return typeof value === "number" ? Uint8Array.of(value) : onlyBytes("value", value);
}

function search(buffer, method, value, start, encoding) {
  if (typeof start === "string") [start, encoding] = [undefined, start];
  const pattern = patternOf(value, encoding);
  start = Number.isNaN(+start) ? (method === "indexOf" ? 0 : buffer.length) : Math.trunc(start);
  if (start < 0) start += buffer.length;
  if (start < 0 && method === "lastIndexOf" && pattern.length) return -1;
  if (!pattern.length) return Math.min(Math.max(start, 0), buffer.length);
  const bytes = plainView(buffer);
  const forwards = method === "indexOf";
  for (let at = Math.max(start, 0); at >= 0 && (at = bytes[method](pattern[0], at)) >= 0; at += forwards ? 1 : -1) {
    if (pattern.every((byte, index) => bytes[at + index] === byte)) return at;
  }
  return -1;
}

// How much of the encoded text fits, without a part of a character at its end.
function wholeCharacters(bytes, room, encodingName) {
  if (bytes.length <= room) return bytes.length;
  if (encodingName === "utf16le") return room & ~1;
  while (encodingName === "utf8" && (bytes[room] & 0xc0) === 0x80) room--;
  return room;
}

function swapped(buffer, size) {
  if (buffer.length % size) throw coded(RangeError, "ERR_INVALID_BUFFER_SIZE", `Buffer size must be a multiple of ${8 * size}-bits`);
  for (let at = 0; at < buffer.length; at += size) buffer.subarray(at, at + size).reverse();
  return buffer;
}

class Buffer extends Uint8Array {
  constructor(value, ...rest) {
    super(...(typeof value === "string" ? [codec(rest[0]).encode(value).buffer] : [value, ...rest]));
  }

  static from(value, encodingOrOffset, length) {
    if (typeof value === "string") return new Buffer(value, typeof encodingOrOffset === "string" ? encodingOrOffset : "utf8");
    if (isAnyArrayBuffer(value)) return new Buffer(value, encodingOrOffset, length);
    if (typeof value === "object" && value !== null) {
      const primitive = value.valueOf?.();
      if (typeof primitive === "string") return Buffer.from(primitive, encodingOrOffset);
      if (ArrayBuffer.isView(value) || Array.isArray(value)) return new Buffer(value);
      if (value.length !== undefined) return new Buffer(Array.prototype.slice.call(value));
      if (value.type === "Buffer" && Array.isArray(value.data)) return new Buffer(value.data);
    }
    throw wrongType("first", "of type string or an instance of Buffer, ArrayBuffer, or Array or an Array-like Object");
  }

  static alloc(size, fill, encoding) {
    const buffer = new Buffer(inRange("size", typeof size === "number" ? Math.floor(size) : size, 0, 2 ** 32));
    return fill === undefined || !size ? buffer : buffer.fill(fill, 0, buffer.length, encoding);
  }

  static allocUnsafe = (size) => Buffer.alloc(size);
  static allocUnsafeSlow = (size) => Buffer.alloc(size);
  static isBuffer = (value) => value instanceof Buffer;
  static isEncoding = (name) => typeof name === "string" && encodingNamed(name) !== undefined;

  static byteLength(value, encoding) {
    if (typeof value === "string") return codec(encodingNamed(encoding)).encode(value).length;
    if (ArrayBuffer.isView(value) || isAnyArrayBuffer(value)) return value.byteLength;
    throw wrongType("string", "of type string or an instance of Buffer or ArrayBuffer");
  }

  static compare(first, second) {
    const [a, b] = [fromLatin1(onlyBytes("buf1", first)), fromLatin1(onlyBytes("buf2", second))];
    return a < b ? -1 : +(a > b);
  }

  static concat(list, size) {
    if (!Array.isArray(list)) throw wrongType("list", "an instance of Array");
    const parts = list.map((part, index) => onlyBytes(`list[${index}]`, part));
    const whole = Buffer.alloc(parts.length ? (size ?? parts.reduce((sum, part) => sum + part.length, 0)) : 0);
    let at = 0;
    for (const part of parts) at += asBuffer(part).copy(whole, at);
    return whole;
  }

  toString(encoding, start = 0, end = this.length) {
    return codec(encoding).decode(plainView(this).subarray(Math.max(start, 0), Math.max(end, 0)));
  }

  toLocaleString(...given) {
    return this.toString(...given);
  }

  toJSON() {
    return { type: "Buffer", data: Array.from(this) };
  }

  // Unlike a Uint8Array's, it shares its bytes.
  slice(start, end) {
    return this.subarray(start, end);
  }

  equals(other) {
    return Buffer.compare(this, other) === 0;
  }

  compare(target, targetStart, targetEnd, start, end) {
    return Buffer.compare(this.subarray(start, end), onlyBytes("target", target).subarray(targetStart, targetEnd));
  }

  copy(target, targetStart = 0, start = 0, end = this.length) {
    const room = onlyBytes("target", target).subarray(inRange("targetStart", Math.floor(targetStart), 0, Infinity));
    const bytes = plainView(this).subarray(inRange("sourceStart", Math.floor(start), 0, this.length), inRange("sourceEnd", Math.floor(end), 0, Infinity));
    room.set(bytes.subarray(0, room.length));
    return Math.min(bytes.length, room.length);
  }

  write(text, ...given) {
    if (typeof text !== "string") throw wrongType("string", "of type string");
    const { name, encode } = codec(typeof given.at(-1) === "string" ? given.pop() : undefined);
    const [offset = 0, length = this.length] = given[0] === undefined ? [] : given;
    const room = Math.min(this.length - inRange("offset", offset, 0, this.length), inRange("length", length, 0, this.length));
    const bytes = encode(text);
    const count = wholeCharacters(bytes, room, name);
    this.set(bytes.subarray(0, count), offset);
    return count;
  }

  fill(value, ...given) {
    const encoding = typeof given.at(-1) === "string" ? given.pop() : undefined;
    const [start = 0, end = this.length] = given[0] === undefined ? [] : given;
    const part = plainView(this).subarray(inRange("offset", start, 0, Infinity), inRange("end", end, 0, this.length));
    const pattern = patternOf(value && (typeof value === "string" || value instanceof Uint8Array) ? value : +value, encoding);
    if (!pattern.length) throw coded(TypeError, "ERR_INVALID_ARG_VALUE", `The argument 'value' is invalid. Received ${inspect(value)}`);
    part.set(pattern.subarray(0, part.length));
    for (let done = pattern.length; done < part.length; done *= 2) part.copyWithin(done, 0, done);
    return this;
  }

  indexOf(value, start, encoding) {
    return search(this, "indexOf", value, start, encoding);
  }

  lastIndexOf(value, start, encoding) {
    return search(this, "lastIndexOf", value, start, encoding);
  }

  includes(value, start, encoding) {
    return this.indexOf(value, start, encoding) >= 0;
  }

  swap16() {
    return swapped(this, 2);
  }

  swap32() {
    return swapped(this, 4);
  }

  swap64() {
    return swapped(this, 8);
  }

  [SHOWN_AS]() {
    const more = this.length > 50 ? ` ... ${this.length - 50} more byte${this.length > 51 ? "s" : ""}` : "";
    return `<Buffer ${this.toString("hex", 0, 50).replace(/..(?!$)/g, "$& ")}${more}>`;
  }
}
