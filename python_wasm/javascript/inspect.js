// Shows values much as Node does, on one line.
const SHOWN_AS = Symbol("the method with which a class of the runner shows itself");

function inspect(value, parents = []) {
  if (typeof value === "string") return `'${stringify(value).slice(1, -1).replaceAll('\\"', '"')}'`;
  if (typeof value === "bigint") return `${value}n`;
  if (typeof value === "function") return `[Function: ${value.name || "(anonymous)"}]`;
  if (typeof value !== "object" || value === null) return Object.is(value, -0) ? "-0" : String(value);
  if (parents.includes(value)) return "[Circular]";
  if (parents.length > 20) return "[Object]";
  if (value[SHOWN_AS]) return value[SHOWN_AS]();
  if (value instanceof Date) return value.toJSON() ?? "Invalid Date";
  if (value instanceof Error || value instanceof RegExp) return String(value);
  const path = [...parents, value];
  const inner = (item) => inspect(item, path);
  const listed = (items, open, close) => (items.length ? `${open} ${items.join(", ")} ${close}` : open + close);
  const name = value.constructor?.name ?? "Object";
  if (Array.isArray(value)) return listed(Array.from(value, inner), "[", "]");
  if (ArrayBuffer.isView(value)) return listed(Array.from(value, inner), `${name}(${value.length}) [`, "]");
  if (value instanceof Set) return listed(Array.from(value, inner), `Set(${value.size}) {`, "}");
  if (value instanceof Map) {
    const pairs = Array.from(value, ([key, item]) => `${inner(key)} => ${inner(item)}`);
    return listed(pairs, `Map(${value.size}) {`, "}");
  }
  const label = (key) => (/^[a-z_$][\w$]*$/i.test(key) ? key : inspect(key));
  const fields = Object.entries(value).map(([key, item]) => `${label(key)}: ${inner(item)}`);
  return listed(fields, name === "Object" ? "{" : `${name} {`, "}");
}

const DIRECTIVES = { s: format, d: Number, i: parseInt, f: parseFloat, j: stringify, o: inspect, O: inspect, c: () => "" };

function format(...values) {
  if (typeof values[0] === "string" && values.length > 1) {
    const fill = (whole, letter) => (letter === "%" ? "%" : values.length ? DIRECTIVES[letter](values.shift()) : whole);
    values.unshift(values.shift().replace(/%([sdifjoOc%])/g, fill));
  }
  return values.map((value) => (typeof value === "string" ? value : inspect(value))).join(" ");
}
