// Timers, and the wait for them and for tool answers.
const timers = new Set();
const now = performance.now.bind(performance);

class Timeout {
  constructor(callback, delay, values, repeats) {
    if (typeof callback !== "function") throw new TypeError("A timer's callback must be a function");
    delay = Math.max(Number(delay) || 0, repeats ? 1 : 0);
    Object.assign(this, { run: () => callback(...values), delay, repeats, due: now() + delay });
    timers.add(this);
  }

  unref() {
    this.isLoose = true;
    return this;
  }
}

// Does the next thing, if there is one.
function advance() {
  startUnsent();
  let next;
  let isHeld = inFlight.size > 0;
  for (const timer of timers) {
    isHeld ||= !timer.isLoose;
    if (!next || timer.due < next.due) next = timer;
  }
  if (!isHeld) return false;
  const left = next && next.due - now();
  if (next && left <= 0) {
    if (next.repeats) next.due = now() + next.delay;
    else timers.delete(next);
    next.run();
  } else if (inFlight.size) waitForAnswer(next ? Math.ceil(Math.min(left, 1e9) * 1e6) : FOREVER);
  else os.sleep(Math.ceil(Math.min(left, 1e9)));
  return true;
}

const clear = (timer) => void timers.delete(timer);
Object.assign(globalThis, {
  setTimeout: (callback, delay, ...values) => new Timeout(callback, delay, values, false),
  setInterval: (callback, delay, ...values) => new Timeout(callback, delay, values, true),
  setImmediate: (callback, ...values) => new Timeout(callback, 0, values, false),
  clearTimeout: clear,
  clearInterval: clear,
  clearImmediate: clear,
});
