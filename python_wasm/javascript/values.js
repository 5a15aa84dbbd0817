// The conversion to JSON data, for results and tool arguments. docs/values.md lists it.
const MAX_DEPTH = 100;
class NotData extends TypeError {}
class TooLarge extends Error {}
const FEW_VALUES = 10_000;
const NO_LIMITS = { bytes: Infinity, values: Infinity };

// It throws TooLarge as soon as the JSON is sure to pass a limit. JSON that it returns may still have too many bytes.
function toJson(value, lenient, limits = NO_LIMITS) {
  try {
    return stringify(toData(value, { lenient, ...limits }, MAX_DEPTH));
  } catch (error) {
    if (lenient && error instanceof NotData) return stringify(inspect(value));
    throw error;
  }
}

// Converting takes far longer than counting, so all but a small value is counted first.
function toJsonWithin(value, limits) {
  try {
    return toJson(value, true, { ...limits, values: Math.min(limits.values, FEW_VALUES) });
  } catch (error) {
    if (!(error instanceof TooLarge) || holdsMoreThan(value, limits.values)) throw error;
  }
  return toJson(value, true, limits);
}

// It may count too few, and never counts too many.
function holdsMoreThan(value, most) {
  let count = 0;
  // False once there is no use in going on.
  function visit(object, room) {
    if (!room) return false;
    const isList = Array.isArray(object) || object instanceof Set;
    if (object.toJSON || object instanceof Error || object instanceof RegExp || object instanceof Promise) return true;
    if (ArrayBuffer.isView(object)) return (count += object.length ?? 0) <= most;
    if (isList && (count += object.length ?? object.size) > most) return false;
    for (const item of isList ? object : object instanceof Map ? object.values() : Object.values(object)) {
      if (!isList && item !== undefined) count++;
      if (typeof item === "object" && item !== null && !visit(item, room - 1)) return false;
    }
    return count <= most;
  }
  if (typeof value === "object" && value !== null) visit(value, MAX_DEPTH);
  return count > most;
}

// Counts as the host does, to which an empty list or object holds one value.
function spend(state, values, bytes) {
  if ((state.values -= values) < 0 || (state.bytes -= bytes) < 0) throw new TooLarge();
}

// `state` says whether to be lenient, and how many bytes and values are left.
function toData(value, state, room) {
  const { lenient } = state;
  const inner = (item) => toData(item, state, room - 1);
  switch (typeof value) {
    case "undefined":
      return null;
    case "string":
      spend(state, 0, value.length);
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
  if (typeof value.toJSON === "function" && !(value instanceof Buffer)) return inner(value.toJSON());
  if (value instanceof Error || value instanceof RegExp || value instanceof URLSearchParams) return inner(String(value));
  if (Array.isArray(value) || value instanceof Set || ArrayBuffer.isView(value)) {
    spend(state, (value.length ?? value.size) || 1, 0);
    return Array.from(value, inner);
  }
  const entries = value instanceof Map ? value : Object.entries(value).filter(([, item]) => item !== undefined);
  spend(state, (entries.length ?? entries.size) || 1, 0);
  return Object.fromEntries(Array.from(entries, ([key, item]) => [format(key).toWellFormed(), inner(item)]));
}
