// Turns an uncaught error into text for a model, and into data for a program.
const MAX_ERROR_CHARACTERS = 8000;
const MAX_FRAMES = 50;
const ENOMEM = 48;
const LINE_END = /\r\n?|\n/;
const lineOf = (stack) => +stack?.match(/<evalScript>:(\d+)/)?.[1];
const sourceAt = (frame) => (run.source?.split(LINE_END)[lineOf(frame) - 1] ?? "").trim().slice(0, 200);
Error.stackTraceLimit = MAX_FRAMES;

// The innermost first. Those that only construct the error are left out.
function ownFrames(error) {
  const frames = String(error.stack ?? "").split("\n").filter((frame) => frame.includes("<evalScript>"));
  const classes = [];
  for (let kind = error.constructor; kind?.prototype instanceof Error; kind = Object.getPrototypeOf(kind)) classes.push(kind.name);
  while (frames.length > 1 && classes.some((name) => frames[0].includes(`at ${name} (`))) frames.shift();
  return frames;
}

// With no room for its message, or for an error at all, QuickJS throws what it can. The code may throw null too, but
// only an allocation that failed leaves ENOMEM behind.
function isOutOfMemory(error) {
  if (error === null) return errno[0] === ENOMEM;
  return error instanceof InternalError && /out of memory|Invalid error message/.test(error.message);
}

function describe(error) {
  if (!(error instanceof Error)) return `Uncaught ${inspect(error)}`.slice(0, MAX_ERROR_CHARACTERS);
  const frames = ownFrames(error);
  const line = sourceAt(frames[0]);
  const [first, ...rest] = frames.slice(0, 10).map((frame) => frame.replace("<evalScript>", "<code>"));
  const advice = error instanceof SyntaxError && /^(import|export)\b/.test(line) ? ". There are no modules; use require('fs')" : "";
  return [`${error}${advice}`.slice(0, MAX_ERROR_CHARACTERS), ...(first ? [first] : []), ...(line ? [`      ${line}`] : []), ...rest].join("\n");
}

// A thrown value that is no Error has no frames, and its type is what `typeof` says.
function exceptionOf(error) {
  const isError = error instanceof Error;
  // A subclass inherits the name "Error", unless it sets its own.
  const errorName = () => (error.name === "Error" && error.constructor?.name) || error.name;
  return {
    type: (isError ? String(errorName()) : error === null ? "null" : typeof error).slice(0, 200).toWellFormed(),
    message: (isError ? String(error.message) : format(error)).slice(0, MAX_ERROR_CHARACTERS).toWellFormed(),
    frames: isError ? ownFrames(error).filter(lineOf).slice(0, MAX_FRAMES).reverse().map(frameOf) : [],
  };
}

function frameOf(frame) {
  const name = frame.match(/at (.*) \(<evalScript>/)?.[1] ?? "<eval>";
  return {
    file: "<code>",
    line: lineOf(frame),
    function: name === "<eval>" ? "<module>" : name.slice(0, 200).toWellFormed(),
    source: sourceAt(frame).toWellFormed(),
  };
}
