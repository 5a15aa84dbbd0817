// Fetches one job, runs it a step at a time, and hands in the result. The host runs promise jobs between the steps.
const RESULT_VARIABLE = "__codeact_result";
const SETTINGS_BYTES = 44;
const MAX_ERROR_CHARACTERS = 8000;
// Not an expression, so the script's value stays that of its own last one. A `return` skips it.
const END = "\n;var {} = __sandbox__;";
const LINE_END = /\r\n?|\n/;
const lineOf = (stack) => +stack?.match(/<evalScript>:(\d+)/)?.[1];
const unhandled = new Map();
const randomState = new Uint32Array(4);
let run = null;
let runs = 0;
// Given back when memory runs out, so that there is room to say so.
let reserve = new ArrayBuffer(1 << 18);

// The small fast counting generator, sfc32. QuickJS's own cannot be seeded.
function random32() {
  const [a, b, c, count] = randomState;
  const sum = (a + b + count) >>> 0;
  randomState.set([b ^ (b >>> 9), c + (c << 3), ((c << 21) | (c >>> 11)) + sum, count + 1]);
  return sum;
}

// Earlier runs' declarations become plain globals, so that this run may declare them again, in any way.
function loosenDeclarations() {
  for (const name of Reflect.ownKeys(lexicals)) {
    try {
      Reflect.set(globalThis, name, std.evalScript(name));
    } catch {
      // Its run failed before it had a value.
    }
    delete lexicals[name];
  }
}

function evaluate(source) {
  try {
    return std.evalScript(source + END, { async: true });
  } catch (error) {
    const isPastTheCode = lineOf(error?.stack) > source.split(LINE_END).length;
    throw isPastTheCode ? new SyntaxError("unexpected end of input. A bracket or a statement is not finished") : error;
  }
}

function begin() {
  run = { outcome: null, reachedItsEnd: false };
  reserve ??= new ArrayBuffer(1 << 18);
  const job = send(JOB, [[2, VERSION], [4, 0], [4, 0]]);
  const view = new DataView(job.buffer);
  const inputsAt = SETTINGS_BYTES + view.getUint32(36, true);
  const helpersAt = inputsAt + view.getUint32(40, true);
  const text = (start, end) => (start < (end ?? job.length) ? fromBytes(job.subarray(start, end)) : "");
  randomState.set(new Uint32Array(job.buffer, 4, 4));
  timers.clear();
  unhandled.clear();
  loosenDeclarations();
  process.exitCode = undefined;
  provide(parse(text(helpersAt) || "[]"));
  if (inputsAt < helpersAt) Object.assign(globalThis, parse(text(inputsAt, helpersAt)));
  globalThis[RESULT_VARIABLE] = undefined;
  const source = text(SETTINGS_BYTES, inputsAt);
  // QuickJS gives all scripts one name, so in a session a frame may be of an earlier one.
  run.source = runs ? null : source;
  runs += job[2];
  run.namesResult = source.includes(RESULT_VARIABLE);
  const settle = (outcome) => (run.outcome ??= outcome);
  evaluate(source)
    .then((value) => (run.reachedItsEnd ? value.value : value))
    .then((value) => settle({ value }), (error) => settle({ error, failed: true }));
}

// It may have been declared with `let` or `const`, which the global object does not show.
function declaredResult() {
  try {
    return __codeact_result;
  } catch {
    return undefined;
  }
}

function result({ value }) {
  if (!run.reachedItsEnd && value !== undefined) return [value, true];
  const named = run.namesResult ? declaredResult() : undefined;
  if (named !== undefined) return [named, true];
  return [value instanceof Timeout ? undefined : value, false];
}

function describe(error) {
  if (!(error instanceof Error)) return `Uncaught ${inspect(error)}`;
  const frames = String(error.stack ?? "").split("\n").filter((frame) => frame.includes("<evalScript>"));
  const line = run.source?.split(LINE_END)[lineOf(frames[0]) - 1];
  const quoted = line?.trim() ? [`      ${line.trim().slice(0, 200)}`] : [];
  const [first, ...rest] = frames.slice(0, 10).map((frame) => frame.replace("<evalScript>", "<code>"));
  const advice = error instanceof SyntaxError && /^\s*(import|export)\b/.test(line) ? ". There are no modules; use require('fs')" : "";
  return [`${error}${advice}`.slice(0, MAX_ERROR_CHARACTERS), ...(first ? [first] : []), ...quoted, ...rest].join("\n");
}

function finish(ending, explicit, exitCode, text) {
  send(FINISH, [[1, ending], [1, +explicit], [4, exitCode]], toBytes(text));
  run = null;
  return false;
}

function fail(error) {
  reserve = null;
  error = run.exit ?? error;
  if (error instanceof Exit) {
    return error.code ? finish(ERROR, false, +error.code, `The code exited with status ${error.code}`) : finish(OK, false, 0, "");
  }
  // With no room for its message, or for an error at all, QuickJS throws what it can.
  if (error === null || (error instanceof InternalError && /out of memory|Invalid error message/.test(error.message))) {
    return finish(OUT_OF_MEMORY, false, 1, "InternalError: out of memory");
  }
  return finish(ERROR, false, 1, describe(error));
}

// With arguments, it is told of a rejection that nothing handles, or that something now does.
function step(promise, reason) {
  if (promise) return void (arguments.length > 1 ? unhandled.set(promise, reason) : unhandled.delete(promise));
  try {
    if (!run) return begin(), true;
    stopIfExited();
    if (run.outcome?.failed) return fail(run.outcome.error);
    for (const error of unhandled.values()) return fail(error);
    if (advance()) return true;
    if (!run.outcome) throw new Error("deadlock: the code awaits a promise that nothing is left to settle");
    if (process.exitCode) throw new Exit(process.exitCode);
    const [value, explicit] = run.outcome.awaited ?? result(run.outcome);
    if (value instanceof Promise) {
      run.outcome = null;
      value.then((value) => (run.outcome = { awaited: [value, explicit] }), (error) => (run.outcome = { error, failed: true }));
      return true;
    }
    return finish(OK, explicit, 0, value === undefined ? "" : toJson(value, true));
  } catch (error) {
    return fail(error);
  }
}

for (const name of ["std", "os", "bjson", "scriptArgs", "execArgv", "argv0"]) delete globalThis[name];
Object.defineProperty(globalThis, "__sandbox__", { get: () => (run.reachedItsEnd = true) });
Object.assign(globalThis, { callTool, callToolAsync, tools, ToolError });
Math.random = () => (random32() * 2 ** 21 + (random32() >>> 11)) / 2 ** 53;
// A tool may take one of these names, but for those that the runner itself uses.
const builtIn = new Set(["fetch", "print", "process", "require", "performance", "gc"]);
os.chdir("/work");
