// The protocol of runner/protocol.py. A write to this descriptor sends a message, and returns the reply's size.
const CHANNEL = 4;
const VERSION = 1;
const [JOB, WRITE, CALL, WAIT, ABANDON, FINISH, EXCEPTION, LIMITS] = [0, 1, 2, 3, 4, 5, 6, 7];
const [OK, ERROR, OUT_OF_MEMORY, PREVIEW] = [0, 1, 2, 3];
const FOREVER = -1;
const PIECE_BYTES = 1 << 20;
const EMPTY = new Uint8Array(0);

// Each field is a size in bytes and a number.
function send(operation, fields, ...bodies) {
  const size = fields.reduce((sum, [width]) => sum + width, 1);
  const message = new Uint8Array(bodies.reduce((sum, body) => sum + body.length, size));
  let at = 0;
  message[at++] = operation;
  for (let [width, number] of fields) {
    for (; width; width--, number = Math.floor(number / 256)) message[at++] = number % 256;
  }
  for (const body of bodies) {
    message.set(body, at);
    at += body.length;
  }
  const replyBytes = os.write(CHANNEL, message.buffer, 0, message.length);
  if (!replyBytes) return EMPTY;
  const reply = new Uint8Array(replyBytes);
  os.read(CHANNEL, reply.buffer, 0, replyBytes);
  return reply;
}

function write(stream, text) {
  const bytes = toBytes(text);
  for (let at = 0; at < bytes.length; at += PIECE_BYTES) send(WRITE, [[1, stream]], bytes.subarray(at, at + PIECE_BYTES));
}
