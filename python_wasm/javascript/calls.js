// Tool calls. A helper gives its answer at once; its `async` twin gives a promise, and those calls run concurrently.
const MAX_CALLS_IN_FLIGHT = 32;
const inFlight = new Map();
const unsent = [];
let lastNumber = 0;
let helpers = new Map();
let providedText = "";

class ToolError extends Error {}
ToolError.prototype.name = "ToolError";

function prepare(name, given) {
  stopIfExited();
  if (typeof name !== "string") throw new TypeError("callTool() takes the tool's name as text");
  let values;
  try {
    values = typeof given === "string" ? parse(given.trim() || "{}") : (given ?? {});
    if (typeof values !== "object" || Array.isArray(values)) throw new NotData("they must be an object");
    const body = toBytes(toJson(values, false));
    // Made now, so that its stack shows the line of the call.
    return { name: toBytes(name.slice(0, 129)), body, failure: new ToolError() };
  } catch (error) {
    if (!(error instanceof NotData || error instanceof SyntaxError)) throw error;
    throw new ToolError(`The arguments for ${name} cannot be sent: ${error.message}`);
  }
}

function start(call, wait) {
  inFlight.set(++lastNumber, call);
  receive(send(CALL, [[4, lastNumber], [8, wait], [2, call.name.length]], call.name, call.body));
}

function receive(reply) {
  if (!reply.length) return;
  const number = new DataView(reply.buffer).getUint32(0, true);
  const call = inFlight.get(number);
  inFlight.delete(number);
  const text = fromBytes(reply.subarray(5));
  if (reply[4]) call.resolve(parse(text));
  else call.reject(Object.assign(call.failure, { message: text }));
}

function waitForAnswer(nanoseconds) {
  receive(send(WAIT, [[8, nanoseconds]]));
}

function startUnsent() {
  while (unsent.length && inFlight.size < MAX_CALLS_IN_FLIGHT) start(unsent.shift(), 0);
}

function callTool(name, given) {
  const call = prepare(name, given);
  let outcome;
  call.resolve = (value) => (outcome = { value });
  call.reject = (error) => (outcome = { error });
  while (inFlight.size >= MAX_CALLS_IN_FLIGHT) waitForAnswer(FOREVER);
  start(call, FOREVER);
  while (!outcome) waitForAnswer(FOREVER);
  if (outcome.error) throw outcome.error;
  return outcome.value;
}

const SEARCH_TOOL = "\0search";

function search_tools(query = "") {
  query = query?.query ?? query;
  if (typeof query !== "string") throw new TypeError("search_tools() takes a few words as text");
  return callTool(SEARCH_TOOL, { query: query.slice(0, 2000).toWellFormed() });
}

function callToolAsync(name, given) {
  return new Promise((resolve, reject) => {
    unsent.push({ ...prepare(name, given), resolve, reject });
    startUnsent();
  });
}

function argumentsFor(described, values) {
  const names = described.parameters.map((parameter) => parameter.name);
  const [first, index, list] = values;
  // As `list.map(helper)` calls it.
  if (values.length === 3 && Number.isInteger(index) && Array.isArray(list) && list[index] === first && names.length < 3) values = [first];
  const last = values.at(-1);
  if (values.length > 1 && last?.constructor === Object) {
    const keys = Object.keys(last);
    const areOptions = keys.length && keys.every((key) => names.includes(key, values.length - 1));
    if (areOptions) return { ...Object.fromEntries(values.slice(0, -1).map((value, at) => [names[at], value])), ...last };
  }
  if (values.length === 1 && first?.constructor === Object) {
    // With no keywords in the language, an object that has only parameters' names is the argument set.
    const keys = Object.keys(first);
    if (described.first_takes_dict === false || (keys.length && keys.every((key) => names.includes(key)))) return first;
  }
  if (values.length > names.length) throw new TypeError(`too many arguments for ${described.helper}(${names.join(", ")})`);
  return Object.fromEntries(values.map((value, index) => [names[index], value]));
}

const tools = { call: callTool };

// The globals as they are before any code runs, by name.
const builtIns = new Map();

// A call goes to the tool, and all else to the built-in whose name it has, so `new Error` and `JSON.parse` still work.
function sharingItsName(helper, builtIn) {
  if (builtIn === undefined) return helper;
  return new Proxy(typeof builtIn === "function" ? builtIn : helper, {
    apply: (target, self, values) => helper(...values),
    get: (target, key) => (key === "async" ? helper.async : builtIn[key]),
    set: (target, key, value) => Reflect.set(builtIn, key, value),
  });
}

function provide(text) {
  lastNumber = 0;
  inFlight.clear();
  unsent.length = 0;
  if (text !== providedText) makeHelpers(parse(text || "[]"));
  providedText = text;
  for (const [name, helper] of helpers) {
    // A name that the code has taken stays the code's.
    if (!Object.hasOwn(globalThis, name) || (builtIns.has(name) && globalThis[name] === builtIns.get(name))) defineGlobal(name, helper);
    tools[name] = helper;
  }
  tools.call = callTool;
}

function makeHelpers(descriptions) {
  for (const [name, helper] of helpers) {
    if (tools[name] === helper) delete tools[name];
    if (globalThis[name] !== helper) continue;
    if (builtIns.has(name)) globalThis[name] = builtIns.get(name);
    else delete globalThis[name];
  }
  helpers = new Map();
  for (const described of descriptions) {
    if (described.name === SEARCH_TOOL) continue;
    const name = described.helper;
    const direct = (...values) => callTool(described.name, argumentsFor(described, values));
    direct.async = async (...values) => callToolAsync(described.name, argumentsFor(described, values));
    helpers.set(name, sharingItsName(direct, builtIns.get(name)));
  }
}
