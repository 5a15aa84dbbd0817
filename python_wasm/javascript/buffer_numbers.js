// Buffer's methods for numbers, from readInt8 to writeDoubleLE.
function viewAt(buffer, offset, size) {
  if (buffer.length < size) throw coded(RangeError, "ERR_BUFFER_OUT_OF_BOUNDS", "Attempt to access memory outside buffer bounds");
  return new DataView(buffer.buffer, buffer.byteOffset + inRange("offset", offset, 0, buffer.length - size), size);
}

function requireFit(value, size, isSigned) {
  const bits = BigInt(8 * size);
  const [least, most] = isSigned ? [-(1n << (bits - 1n)), (1n << (bits - 1n)) - 1n] : [0n, (1n << bits) - 1n];
  if (value < least || value > most) throw outOfRange("value", value, least, most);
}

function addMethods(name, read, write) {
  for (const spelling of new Set([name, name.replace("UInt", "Uint")])) {
    const method = (value) => ({ value, writable: true, configurable: true });
    Object.defineProperties(Buffer.prototype, { [`read${spelling}`]: method(read), [`write${spelling}`]: method(write) });
  }
}

// `type` is DataView's name for it.
function addFixedSize(name, type, size, isLittleEndian) {
  function read(offset = 0) {
    return viewAt(this, offset, size)[`get${type}`](0, isLittleEndian);
  }
  function write(value, offset = 0) {
    if (!type.startsWith("Float")) requireFit(value, size, type.includes("Int"));
    viewAt(this, offset, size)[`set${type}`](0, value, isLittleEndian);
    return offset + size;
  }
  addMethods(name, read, write);
}

function addAnySize(name, isSigned, isLittleEndian) {
  const bytesAt = (buffer, offset, size) => plainView(viewAt(buffer, offset, inRange("byteLength", size, 1, 6)));
  const highestFirst = (bytes) => (isLittleEndian ? bytes.toReversed() : bytes);
  function read(offset, size) {
    const value = highestFirst(bytesAt(this, offset, size)).reduce((sum, byte) => sum * 256 + byte, 0);
    return isSigned && value >= 256 ** size / 2 ? value - 256 ** size : value;
  }
  function write(value, offset, size) {
    const bytes = bytesAt(this, offset, size);
    requireFit(value, size, isSigned);
    bytes.set(highestFirst(bytes.map((_, at) => Math.floor(Math.trunc(value) / 256 ** (size - 1 - at)))));
    return offset + size;
  }
  addMethods(name, read, write);
}

addFixedSize("Int8", "Int8", 1);
addFixedSize("UInt8", "Uint8", 1);
for (const [order, isLittleEndian] of [["LE", true], ["BE", false]]) {
  for (const [name, size] of Object.entries({ Int16: 2, UInt16: 2, Int32: 4, UInt32: 4, BigInt64: 8, BigUInt64: 8 })) {
    addFixedSize(name + order, name.replace("UInt", "Uint"), size, isLittleEndian);
  }
  addFixedSize(`Float${order}`, "Float32", 4, isLittleEndian);
  addFixedSize(`Double${order}`, "Float64", 8, isLittleEndian);
  addAnySize(`Int${order}`, true, isLittleEndian);
  addAnySize(`UInt${order}`, false, isLittleEndian);
}
