// A glance at a value that is too large to be a result. It reads only the start of the value.
const MAX_PREVIEW_CHARACTERS = 4000;
const PREVIEW_ITEMS = 20;
const PREVIEW_DEPTH = 4;

function preview(value) {
  let room = MAX_PREVIEW_CHARACTERS / 2;
  const spent = (text) => ((room -= text.length + 2), text);

  function glance(item, depth) {
    if (typeof item === "string") {
      const most = depth ? 100 : 1000;
      return spent(item.length > most ? `String(${item.length}) ${inspect(item.slice(0, most))}...` : inspect(item));
    }
    if (typeof item !== "object" || item === null || isShownAsText(item)) return spent(inspect(item).slice(0, 200));
    const { size, items, isList } = contentsOf(item);
    const shown = [];
    for (const entry of items) {
      if (shown.length === PREVIEW_ITEMS || depth === PREVIEW_DEPTH || room < 0) break;
      shown.push(isList ? glance(entry, depth + 1) : `${glance(entry[0], depth + 1)}: ${glance(entry[1], depth + 1)}`);
    }
    const isCut = shown.length < size;
    if (isCut) shown.push(spent(`... ${size - shown.length} more`));
    const name = spent(isCut || !depth ? `${item.constructor?.name ?? "Object"}(${size}) ` : "  ").trimStart();
    return `${name}${isList ? "[" : "{"} ${shown.join(", ")} ${isList ? "]" : "}"}`;
  }

  return glance(value, 0).slice(0, MAX_PREVIEW_CHARACTERS);
}

const isShownAsText = (value) => [Date, Error, RegExp, Promise, URL, URLSearchParams].some((Kind) => value instanceof Kind);

function contentsOf(value) {
  if (value instanceof Map || value instanceof Set) return { size: value.size, items: value, isList: value instanceof Set };
  if (Array.isArray(value) || (ArrayBuffer.isView(value) && value.length)) return { size: value.length, items: value, isList: true };
  const keys = Object.keys(value);
  return { size: keys.length, items: keys.values().map((key) => [key, value[key]]), isList: false };
}
