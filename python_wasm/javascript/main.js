// Fetches one job, runs it a step at a time, and hands in the result. The host runs promise jobs between the steps.
const RESULT_VARIABLE = "__codeact_result";
const SETTINGS_BYTES = 44;
// Not an expression, so the script's value stays that of its own last one. A `return` skips it.
const END = "\n;var {} = __sandbox__;";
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

function defineInputs(inputs) {
  for (const [name, value] of Object.entries(inputs)) {
    if (!defineGlobal(name, value)) throw new TypeError(`An input cannot be named ${name} in JavaScript`);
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
  errno[0] = 0;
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
  provide(text(helpersAt));
  if (inputsAt < helpersAt) defineInputs(parse(text(inputsAt, helpersAt)));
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

function finish(ending, explicit, exitCode, text) {
  return finishWithBytes(ending, explicit, exitCode, toBytes(text));
}

function finishWithBytes(ending, explicit, exitCode, body) {
  send(FINISH, [[1, ending], [1, +explicit], [4, exitCode]], body);
  run = null;
  return false;
}

// A last expression is often only a glance, so one that is too large becomes a preview.
function succeed(value, explicit) {
  if (value === undefined) return finish(OK, explicit, 0, "");
  if (explicit || typeof value === "number" || typeof value === "boolean") return finish(OK, explicit, 0, toJson(value, true));
  const [bytes, values] = new Uint32Array(send(LIMITS, []).buffer);
  try {
    const body = toBytes(toJsonWithin(value, { bytes, values }));
    if (body.length <= bytes) return finishWithBytes(OK, false, 0, body);
  } catch (error) {
    if (!(error instanceof TooLarge || isOutOfMemory(error))) throw error;
  }
  return finish(PREVIEW, false, 0, preview(value));
}

function fail(error) {
  reserve = null;
  error = run.exit ?? error;
  try {
    if (error instanceof Exit) {
      return error.code ? finish(ERROR, false, +error.code, `The code exited with status ${error.code}`) : finish(OK, false, 0, "");
    }
    if (isOutOfMemory(error)) return finish(OUT_OF_MEMORY, false, 1, "InternalError: out of memory");
    const text = describe(error);
    send(EXCEPTION, [], toBytes(stringify(exceptionOf(error))));
    return finish(ERROR, false, 1, text);
  } catch {
    // Reading the value ran a getter or a `toString` of the code's, which threw.
    return finish(ERROR, false, 1, "Uncaught: a value that cannot be shown");
  }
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
    return succeed(value, explicit);
  } catch (error) {
    return fail(error);
  }
}

for (const name of ["std", "os", "bjson", "scriptArgs", "execArgv", "argv0", "navigator"]) delete globalThis[name];
Object.defineProperty(globalThis, "__sandbox__", { get: () => (run.reachedItsEnd = true) });
Object.assign(globalThis, { callTool, callToolAsync, search_tools, tools, ToolError });
Math.random = () => (random32() * 2 ** 21 + (random32() >>> 11)) / 2 ** 53;
for (const name of Object.getOwnPropertyNames(globalThis)) {
  if (name !== "__sandbox__" && Object(globalThis[name]) === globalThis[name]) builtIns.set(name, globalThis[name]);
}
os.chdir("/work");
