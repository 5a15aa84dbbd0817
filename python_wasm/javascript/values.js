// The conversion to JSON data, for results and tool arguments. docs/values.md lists it.
const MAX_DEPTH = 100;
class NotData extends TypeError {}

function toJson(value, lenient) {
  try {
    return stringify(toData(value, lenient, MAX_DEPTH));
  } catch (error) {
    if (lenient && error instanceof NotData) return stringify(inspect(value));
    throw error;
  }
}

function toData(value, lenient, room) {
  const inner = (item) => toData(item, lenient, room - 1);
  switch (typeof value) {
    case "undefined":
      return null;
    case "string":
      return value.toWellFormed();
    case "boolean":
      return value;
    case "number":
      return Number.isFinite(value) ? value : String(value);
    case "bigint":
      return String(value).length < 4300 ? JSON.rawJSON(String(value)) : String(value);
    case "function":
    case "symbol":
      if (lenient) return inspect(value);
      throw new NotData(`a ${typeof value} has no JSON form`);
  }
  if (value === null) return null;
  if (!room) throw new NotData(`the value holds itself, or is nested more than ${MAX_DEPTH} deep`);
  if (value instanceof Promise) {
    if (lenient) return inspect(value);
    throw new NotData("a promise has no JSON form; await it");
  }
  if (typeof value.toJSON === "function") return inner(value.toJSON());
  if (value instanceof Error || value instanceof RegExp) return String(value);
  if (Array.isArray(value) || value instanceof Set || ArrayBuffer.isView(value)) return Array.from(value, inner);
  const entries = value instanceof Map ? [...value] : Object.entries(value).filter(([, item]) => item !== undefined);
  return Object.fromEntries(entries.map(([key, item]) => [format(key).toWellFormed(), inner(item)]));
}
