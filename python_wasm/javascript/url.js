// The classes URL and URLSearchParams.
const wellFormed = (value) => `${value}`.toWellFormed();
const formEncoded = (text) => percentEncoded(text, /[^\w*. -]+/g).replaceAll(" ", "+");
const formDecoded = (text) => percentDecoded(text.replaceAll("+", " "));

function parseQuery(text) {
  const fields = text.split("&").filter(Boolean);
  return fields.map((field) => field.match(/^([^=]*)=?(.*)$/s).slice(1).map(formDecoded));
}

// How a URL reaches the inside of its `searchParams`.
let linkParameters;

class URLSearchParams {
  #pairs;
  #onChange;

  static {
    linkParameters = (parameters, query, onChange) => {
      parameters.#pairs = parseQuery(query ?? "");
      parameters.#onChange = onChange;
    };
  }

  constructor(given = "") {
    if (typeof given !== "object" || given === null) this.#pairs = parseQuery(wellFormed(given ?? "").replace(/^\?/, ""));
    else this.#pairs = Array.from(given[Symbol.iterator] ? given : Object.entries(given), URLSearchParams.#pairOf);
  }

  static #pairOf(item) {
    const pair = typeof item === "object" && item?.[Symbol.iterator] ? [...item] : [];
    if (pair.length !== 2) throw coded(TypeError, "ERR_INVALID_TUPLE", "Each query pair must be an iterable [name, value] tuple");
    return pair.map(wellFormed);
  }

  #replace(pairs) {
    this.#pairs = pairs;
    this.#onChange?.();
  }

  static #matching(name, value) {
    return (pair) => pair[0] === wellFormed(name) && (value === undefined || pair[1] === wellFormed(value));
  }

  get size() {
    return this.#pairs.length;
  }

  get(name) {
    return this.getAll(name)[0] ?? null;
  }

  getAll(name) {
    return this.#pairs.filter(URLSearchParams.#matching(name)).map((pair) => pair[1]);
  }

  has(name, value) {
    return this.#pairs.some(URLSearchParams.#matching(name, value));
  }

  append(name, value) {
    this.#pairs.push([wellFormed(name), wellFormed(value)]);
    this.#onChange?.();
  }

  set(name, value) {
    const matches = URLSearchParams.#matching(name);
    const first = this.#pairs.find(matches);
    if (!first) return this.append(name, value);
    first[1] = wellFormed(value);
    this.#replace(this.#pairs.filter((pair) => pair === first || !matches(pair)));
  }

  delete(name, value) {
    const matches = URLSearchParams.#matching(name, value);
    this.#replace(this.#pairs.filter((pair) => !matches(pair)));
  }

  sort() {
    this.#replace(this.#pairs.toSorted(([a], [b]) => (a < b ? -1 : +(a > b))));
  }

  *entries() {
    // By index, so that it sees the changes that are made on the way.
    for (let at = 0; at < this.#pairs.length; at++) yield [...this.#pairs[at]];
  }

  *keys() {
    for (const [name] of this) yield name;
  }

  *values() {
    for (const [, value] of this) yield value;
  }

  [Symbol.iterator]() {
    return this.entries();
  }

  forEach(callback, self) {
    for (const [name, value] of this) callback.call(self, value, name, this);
  }

  toString() {
    return this.#pairs.map((pair) => pair.map(formEncoded).join("=")).join("&");
  }

  get [Symbol.toStringTag]() {
    return "URLSearchParams";
  }

  [SHOWN_AS]() {
    const pairs = this.#pairs.map(([name, value]) => `${inspect(name)} => ${inspect(value)}`).join(", ");
    return `URLSearchParams {${pairs && ` ${pairs} `}}`;
  }
}

function parseAgainst(text, base) {
  if (base === undefined) return parseUrl(wellFormed(text), null);
  const baseUrl = parseUrl(wellFormed(base), null);
  return baseUrl && parseUrl(wellFormed(text), baseUrl);
}

const URL_FIELDS = ["href", "origin", "protocol", "username", "password", "host", "hostname", "port", "pathname", "search", "searchParams", "hash"];

// A setter ignores a value that is not valid, but for that of `href`.
class URL {
  #url;
  #parameters = new URLSearchParams();

  constructor(text, base) {
    this.#load(text, base);
  }

  static canParse = (text, base) => parseAgainst(text, base) !== null;
  static parse = (text, base) => (URL.canParse(text, base) ? new URL(text, base) : null);

  #load(text, base) {
    const url = parseAgainst(text, base);
    if (!url) throw Object.assign(coded(TypeError, "ERR_INVALID_URL", "Invalid URL"), { input: `${text}` });
    this.#url = url;
    this.#readQuery();
  }

  #readQuery() {
    linkParameters(this.#parameters, this.#url.query, () => (this.#url.query = this.#parameters.toString() || null));
  }

  get #takesUserAndPort() {
    return Boolean(this.#url.host) && this.#url.scheme !== "file";
  }

  // Returns the text of the port, if the host is set.
  #setHost(value, mayHavePort) {
    const url = this.#url;
    const [, host, port] = withSlashes(url, withoutBreaks(wellFormed(value))).match(/^((?:\[[^\]/?#]*)?[^:/?#]*)(?::(\d*))?/);
    if (hasOpaquePath(url) || (port !== undefined && (!mayHavePort || !host || url.scheme === "file"))) return;
    if (!host && (url.username || url.password || url.port !== null)) return;
    return setHost(url, host) && port;
  }

  get href() {
    return urlText(this.#url);
  }

  set href(value) {
    this.#load(value);
  }

  get origin() {
    const url = this.#url.scheme === "blob" ? parseUrl(this.pathname.match(/^https?:.*/is)?.[0] ?? "", null) : this.#url;
    return url && isSpecial(url) && url.scheme !== "file" ? `${url.scheme}://${hostAndPort(url)}` : "null";
  }

  get protocol() {
    return `${this.#url.scheme}:`;
  }

  set protocol(value) {
    const url = this.#url;
    const scheme = withoutBreaks(wellFormed(value)).match(/^[a-z][a-z\d+.-]*(?=:|$)/i)?.[0].toLowerCase();
    if (!scheme || isSpecial({ scheme }) !== isSpecial(url) || (url.scheme === "file" && !url.host)) return;
    if (scheme === "file" && (url.username || url.password || url.port !== null)) return;
    url.scheme = scheme;
    setPort(url, this.port);
  }

  get username() {
    return this.#url.username;
  }

  set username(value) {
    if (this.#takesUserAndPort) this.#url.username = percentEncoded(wellFormed(value), UNSAFE.user);
  }

  get password() {
    return this.#url.password;
  }

  set password(value) {
    if (this.#takesUserAndPort) this.#url.password = percentEncoded(wellFormed(value), UNSAFE.user);
  }

  get host() {
    return hostAndPort(this.#url);
  }

  set host(value) {
    const port = this.#setHost(value, true);
    if (port) this.port = port;
  }

  get hostname() {
    return this.#url.host ?? "";
  }

  set hostname(value) {
    this.#setHost(value, false);
  }

  get port() {
    return String(this.#url.port ?? "");
  }

  set port(value) {
    const digits = withoutBreaks(wellFormed(value)).match(/^\d+|^$/);
    if (digits && this.#takesUserAndPort) setPort(this.#url, digits[0]);
  }

  get pathname() {
    return pathText(this.#url);
  }

  set pathname(value) {
    const url = this.#url;
    const text = withSlashes(url, withoutBreaks(wellFormed(value)));
    if (!hasOpaquePath(url)) url.path = parsePath(url, text || (url.host === null ? "/" : ""));
  }

  get search() {
    return this.#url.query ? `?${this.#url.query}` : "";
  }

  set search(value) {
    const text = wellFormed(value);
    this.#url.query = text ? encodedQuery(this.#url, withoutBreaks(text.replace(/^\?/, ""))) : null;
    this.#readQuery();
  }

  get searchParams() {
    return this.#parameters;
  }

  get hash() {
    return this.#url.fragment ? `#${this.#url.fragment}` : "";
  }

  set hash(value) {
    const text = wellFormed(value);
    this.#url.fragment = text ? percentEncoded(withoutBreaks(text.replace(/^#/, "")), UNSAFE.fragment) : null;
  }

  toString() {
    return this.href;
  }

  toJSON() {
    return this.href;
  }

  get [Symbol.toStringTag]() {
    return "URL";
  }

  [SHOWN_AS]() {
    return `URL ${inspect(Object.fromEntries(URL_FIELDS.map((name) => [name, this[name]])))}`;
  }
}
