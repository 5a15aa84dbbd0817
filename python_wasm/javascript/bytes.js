// UTF-8, through functions that are native: a loop over characters would be ten times slower.
const { std, os } = globalThis;
const { stringify, parse } = JSON;
const NOT_ASCII = /[^\0-\x7f]/;

function toBytes(text) {
  return Uint8Array.fromBase64(btoa(NOT_ASCII.test(text) ? unescape(encodeURIComponent(text.toWellFormed())) : text));
}

const SEQUENCE = /[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}|[\xf0-\xf4][\x80-\xbf]{3}|[\x80-\xff]/g;

function fromBytes(bytes) {
  const binary = atob(bytes.toBase64());
  if (!NOT_ASCII.test(binary)) return binary;
  return decoded(binary) ?? binary.replace(SEQUENCE, (sequence) => decoded(sequence) ?? "\ufffd");
}

function decoded(binary) {
  try {
    return decodeURIComponent(escape(binary));
  } catch (error) {
    if (error instanceof URIError) return null;
    throw error;
  }
}
