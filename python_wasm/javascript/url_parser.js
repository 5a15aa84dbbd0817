// Splits a URL into its parts, by the WHATWG's rules. A part that is absent is null. `path` is a list of segments, or
// text in a URL such as mailto:a@b. A parser returns null for text that is not valid.
const DEFAULT_PORTS = new Map([["http", 80], ["https", 443], ["ws", 80], ["wss", 443], ["ftp", 21], ["file", null]]);
const UNSAFE = {
  opaquePath: /[^ -~]+/g,
  fragment: /(?:[^!-~]|["<>`])+/g,
  query: /(?:[^!-~]|["#<>])+/g,
  specialQuery: /(?:[^!-~]|["#<>'])+/g,
  path: /(?:[^!-~]|["#<>?`{}])+/g,
  user: /(?:[^!-~]|["#<>?`{}/:;=@[\\\]^|])+/g,
};
const NO_AUTHORITY = { username: "", password: "", host: null, port: null };
const isSpecial = (url) => DEFAULT_PORTS.has(url.scheme);
const hasOpaquePath = (url) => typeof url.path === "string";
const withoutBreaks = (text) => text.replace(/[\t\n\r]/g, "");
const withSlashes = (url, text) => (isSpecial(url) ? text.replaceAll("\\", "/") : text);
const encodedQuery = (url, text) => percentEncoded(text, isSpecial(url) ? UNSAFE.specialQuery : UNSAFE.query);
const startsWithDrive = (text) => /^[a-z][:|](\/|$)/i.test(text);
const isOnlyADrive = (url, path) => url.scheme === "file" && path.length === 1 && startsWithDrive(path[0]);

function parseUrl(text, base) {
  const cleaned = withoutBreaks(text.replace(/^[\0- ]+|[\0- ]+$/g, ""));
  const [, scheme, rest, query, fragment] = cleaned.match(/^(?:([a-z][a-z\d+.-]*):)?([^?#]*)(?:\?([^#]*))?(?:#(.*))?$/is);
  if (!scheme && (!base || (hasOpaquePath(base) && !cleaned.startsWith("#")))) return null;
  const url = { scheme: scheme?.toLowerCase() ?? base.scheme, ...NO_AUTHORITY, path: [], query: null };
  const isRelative = !scheme || (isSpecial(url) && url.scheme === base?.scheme);
  if (!locate(url, withSlashes(url, rest), isRelative ? base : null)) return null;
  if (query !== undefined) url.query = encodedQuery(url, query);
  url.fragment = fragment === undefined ? null : percentEncoded(fragment, UNSAFE.fragment);
  return url;
}

// Fills in the authority and the path.
function locate(url, text, base) {
  const isFile = url.scheme === "file";
  const needsHost = isSpecial(url) && !isFile;
  if (isFile) url.host = "";
  if (text.startsWith("//") || (needsHost && !base)) {
    const [, authority, path] = text.match(needsHost ? /^\/*([^/]*)(.*)$/s : /^\/\/([^/]*)(.*)$/s);
    if (isFile && startsWithDrive(authority)) url.path = parsePath(url, authority + path);
    else if (setAuthority(url, authority)) url.path = parsePath(url, path);
    else return null;
  } else if (base) resolve(url, text, base);
  else url.path = isFile || text.startsWith("/") ? parsePath(url, text) : percentEncoded(text, UNSAFE.opaquePath);
  return url;
}

function resolve(url, text, base) {
  for (const part of Object.keys(NO_AUTHORITY)) url[part] = base[part];
  if (!text) return void Object.assign(url, { path: base.path, query: base.query });
  const drive = isOnlyADrive(url, base.path.slice(0, 1)) ? base.path.slice(0, 1) : [];
  const folder = text.startsWith("/") || isOnlyADrive(url, base.path) ? drive : base.path.slice(0, -1);
  url.path = parsePath(url, text, url.scheme === "file" && startsWithDrive(text.replace(/^\//, "")) ? [] : folder);
}

function parsePath(url, text, folder = []) {
  if (!text && !isSpecial(url)) return [];
  const path = [...folder];
  const segments = text.replace(/^\//, "").split("/");
  segments.forEach((segment, at) => {
    const dots = segment.replace(/%2e/gi, ".");
    if (dots === ".." && !isOnlyADrive(url, path)) path.pop();
    if (dots === "." || dots === "..") {
      if (at === segments.length - 1) path.push("");
    } else if (!path.length && isOnlyADrive(url, [segment])) path.push(`${segment[0]}:`);
    else path.push(percentEncoded(segment, UNSAFE.path));
  });
  return path;
}

function setAuthority(url, text) {
  if (url.scheme === "file") return setHost(url, text);
  const [, user, host, port] = text.match(/^(?:(.*)@)?(\[[^\]]*\]?[^:]*|[^:]*)(?::(.*))?$/s);
  if (!host && text) return null;
  const [username, ...password] = (user ?? "").split(":");
  url.username = percentEncoded(username, UNSAFE.user);
  url.password = percentEncoded(password.join(":"), UNSAFE.user);
  return setHost(url, host) && setPort(url, port ?? "");
}

function setHost(url, text) {
  const isFile = url.scheme === "file";
  const host = isFile && !text ? "" : parseHost(text, isSpecial(url));
  if (host === null) return null;
  url.host = isFile && host === "localhost" ? "" : host;
  return url;
}

function setPort(url, text) {
  if (!/^\d*$/.test(text) || Number(text) > 65535) return null;
  url.port = !text || Number(text) === DEFAULT_PORTS.get(url.scheme) ? null : Number(text);
  return url;
}

const hostAndPort = (url) => (url.host ?? "") + (url.port === null ? "" : `:${url.port}`);
const pathText = (url) => (hasOpaquePath(url) ? url.path : url.path.map((segment) => `/${segment}`).join(""));

function urlText(url) {
  const user = url.username || url.password ? `${url.username}${url.password && ":"}${url.password}@` : "";
  const path = pathText(url);
  // Without the dot, the path's start would be read as a host.
  const authority = url.host !== null ? `//${user}${hostAndPort(url)}` : path.startsWith("//") ? "/." : "";
  return `${url.scheme}:${authority}${path}${url.query === null ? "" : `?${url.query}`}${url.fragment === null ? "" : `#${url.fragment}`}`;
}
