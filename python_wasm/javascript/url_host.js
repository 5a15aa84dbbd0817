// Percent-encoding, and a URL's host. The parsers return null for text that is not valid.
const percentEncoded = (text, unsafe) => text.replace(unsafe, (found) => toBytes(found).toHex().toUpperCase().replace(/../g, "%$&"));

function percentDecoded(text) {
  const bytesOf = (escapes) => Uint8Array.fromHex(escapes.replaceAll("%", ""));
  return text.replace(/(?:%[\da-f]{2})+/gi, (escapes) => fromBytes(bytesOf(escapes)));
}

function parseHost(text, isSpecial) {
  if (text.startsWith("[")) return text.endsWith("]") ? parseIPv6(text.slice(1, -1)) : null;
  if (!isSpecial) return /[\0\t\n\r #/:<>?@[\\\]^|]/.test(text) ? null : percentEncoded(text, /[^ -~]+/g);
  const domain = percentDecoded(text);
  if (!domain || /[\0- #%/:<>?@[\\\]^|\x7f\ufffd]/.test(domain)) return null;
  if (NOT_ASCII.test(domain)) throw new Error(`The sandbox cannot convert the host name '${domain}' to ASCII. Write it in its xn-- form`);
  const labels = domain.toLowerCase().replace(/\.$/, "").split(".");
  return /^(\d+|0x[\da-f]*)$/.test(labels.at(-1)) ? parseIPv4(labels) : domain.toLowerCase();
}

function addressNumber(label) {
  if (/^0x[\da-f]*$/.test(label)) return parseInt(`0${label.slice(2)}`, 16);
  if (/^0[0-7]*$/.test(label)) return parseInt(label, 8);
  return /^[1-9]\d*$/.test(label) ? Number(label) : NaN;
}

// The last number fills all the bytes that are left, so 127.1 is 127.0.0.1.
function parseIPv4(labels) {
  const numbers = labels.map(addressNumber);
  const last = numbers.pop();
  if (numbers.length > 3 || !numbers.every((number) => number < 256) || !(last < 256 ** (4 - numbers.length))) return null;
  const address = numbers.reduce((sum, number, at) => sum + number * 256 ** (3 - at), last);
  return [24, 16, 8, 0].map((shift) => (address >>> shift) & 255).join(".");
}

function parseIPv6(text) {
  const dotted = text.match(/(?<=:)(?:(?:0|[1-9]\d*)\.){3}(?:0|[1-9]\d*)$/);
  if (dotted) {
    const bytes = dotted[0].split(".").map(Number);
    if (bytes.some((byte) => byte > 255)) return null;
    text = text.slice(0, dotted.index) + Uint8Array.from(bytes).toHex().replace(/..../, "$&:");
  }
  const halves = text.split("::").map((half) => (half ? half.split(":") : []));
  const missing = 8 - halves.flat().length;
  const hasRightCount = halves.length === 1 ? missing === 0 : halves.length === 2 && missing > 0;
  if (!hasRightCount || !halves.flat().every((group) => /^[\da-f]{1,4}$/i.test(group))) return null;
  const groups = [...halves[0], ...Array(missing).fill("0"), ...(halves[1] ?? [])];
  const full = groups.map((group) => parseInt(group, 16).toString(16)).join(":");
  const [longestZeros] = [...full.matchAll(/\b0(?::0)+\b/g)].sort((a, b) => b[0].length - a[0].length);
  if (!longestZeros) return `[${full}]`;
  const [before, after] = [full.slice(0, longestZeros.index), full.slice(longestZeros.index + longestZeros[0].length)];
  return `[${before || ":"}${after || ":"}]`;
}
