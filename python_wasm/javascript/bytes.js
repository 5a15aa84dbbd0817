// UTF-8, through functions that are native: a loop over characters would be ten times slower.
const NOT_ASCII = /[^\0-\x7f]/;

function toBytes(text) {
  return Uint8Array.fromBase64(btoa(NOT_ASCII.test(text) ? unescape(encodeURIComponent(text.toWellFormed())) : text));
}

// A character, or as much of the start of one as is there. Each such broken piece becomes one U+FFFD.
const SEQUENCE =
  /(?:\xf0[\x90-\xbf]|[\xf1-\xf3][\x80-\xbf]|\xf4[\x80-\x8f])[\x80-\xbf]{0,2}|(?:\xe0[\xa0-\xbf]|\xed[\x80-\x9f]|[\xe1-\xec\xee\xef][\x80-\xbf]|[\xc2-\xdf])[\x80-\xbf]?|[\x80-\xff]/g;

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
