// Node's encodings, each as a function to bytes and one from bytes. They are as forgiving as Node's.
const CHARACTERS_AT_ONCE = 1 << 13;

function codeUnits(text, Units) {
  const units = new Units(text.length);
  for (let at = 0; at < text.length; at++) units[at] = text.charCodeAt(at);
  return new Uint8Array(units.buffer);
}

function fromUtf16(bytes) {
  const units = new Uint16Array(new Uint8Array(bytes).buffer, 0, bytes.length >> 1);
  let text = "";
  for (let at = 0; at < units.length; at += CHARACTERS_AT_ONCE) text += String.fromCharCode(...units.subarray(at, at + CHARACTERS_AT_ONCE));
  return text;
}

function parseBase64(text) {
  const digits = text.split("=", 1)[0].replaceAll("-", "+").replaceAll("_", "/").replace(/[^A-Za-z\d+/]/g, "");
  return Uint8Array.fromBase64(digits.length % 4 === 1 ? digits.slice(0, -1) : digits);
}

function parseHex(text) {
  const wrongAt = text.search(/[^\da-f]/i);
  return Uint8Array.fromHex(text.slice(0, (wrongAt < 0 ? text.length : wrongAt) & ~1));
}

const toLatin1 = (text) => (/[^\0-\xff]/.test(text) ? codeUnits(text, Uint8Array) : Uint8Array.fromBase64(btoa(text)));
const fromLatin1 = (bytes) => atob(bytes.toBase64());

const ENCODINGS = {
  utf8: [toBytes, fromBytes],
  utf16le: [(text) => codeUnits(text, Uint16Array), fromUtf16],
  latin1: [toLatin1, fromLatin1],
  ascii: [toLatin1, (bytes) => fromLatin1(bytes.map((byte) => byte & 0x7f))],
  base64: [parseBase64, (bytes) => bytes.toBase64()],
  base64url: [parseBase64, (bytes) => bytes.toBase64({ alphabet: "base64url", omitPadding: true })],
  hex: [parseHex, (bytes) => bytes.toHex()],
};
const ENCODING_ALIASES = new Map(Object.entries({ "utf-8": "utf8", "utf-16le": "utf16le", ucs2: "utf16le", "ucs-2": "utf16le", binary: "latin1" }));

function encodingNamed(given) {
  const name = String(given).toLowerCase();
  return Object.hasOwn(ENCODINGS, name) ? name : ENCODING_ALIASES.get(name);
}

function codec(encoding) {
  const name = encodingNamed(encoding || "utf8");
  if (!name) throw coded(TypeError, "ERR_UNKNOWN_ENCODING", `Unknown encoding: ${encoding}`);
  const [encode, decode] = ENCODINGS[name];
  return { name, encode, decode };
}
