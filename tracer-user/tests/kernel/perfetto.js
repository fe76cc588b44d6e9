// node perfetto.js DIRECTORY TRACE SQL...
//
// Loads TRACE into Perfetto's trace processor, the WebAssembly one in DIRECTORY that its UI runs as a
// web worker, and prints the rows of each query as JSON.
"use strict";
const fs = require("fs");
const path = require("path");
const vm = require("vm");

const [directory, trace, ...queries] = process.argv.slice(2);

function varint(number) {
  return number < 128 ? [number] : [(number & 127) | 128, ...varint(number >>> 7)];
}

function field(tag, value) {
  if (typeof value === "number") return Buffer.from([...varint(tag << 3), ...varint(value)]);
  return Buffer.concat([Buffer.from([...varint((tag << 3) | 2), ...varint(value.length)]), value]);
}

function reader(bytes) {
  let at = 0;
  return {
    more: () => at < bytes.length,
    take: (length) => bytes.subarray(at, (at += length)),
    number() {
      let number = 0n;
      for (let shift = 0n, byte = 128; byte & 128; shift += 7n) {
        byte = bytes[at++];
        number |= BigInt(byte & 127) << shift;
      }
      return Number(BigInt.asIntN(64, number));
    },
  };
}

// A function from a field's number to its values.
function decode(bytes) {
  const found = [];
  for (const input = reader(bytes); input.more(); ) {
    const key = input.number();
    const length = { 1: 8, 5: 4 }[key & 7];
    found.push([key >> 3, key & 7 ? input.take(length ?? input.number()) : input.number()]);
  }
  return (tag) => found.filter((pair) => pair[0] === tag).map((pair) => pair[1]);
}

function rows(results) {
  const fault = results.flatMap((result) => result(2)).join("");
  if (fault) throw new Error(fault);
  const columns = results[0](1).map(String);
  const cells = results.flatMap((result) => result(3)).map(decode).flatMap((batch) => {
    const [types, integers, doubles, strings] = [1, 2, 3, 5].map((tag) => Buffer.concat(batch(tag)));
    const [integer, double, texts] = [reader(integers), reader(doubles), String(strings).split("\0")];
    const next = { 1: () => null, 2: integer.number, 3: () => double.take(8).readDoubleLE(), 4: () => texts.shift() };
    return [...types].map((type) => next[type]());
  });
  return Array.from({ length: cells.length / columns.length }, (_, row) =>
    Object.fromEntries(columns.map((name, column) => [name, cells[row * columns.length + column]])),
  );
}

function main(worker) {
  let replies = [];
  const port = { postMessage: (bytes) => replies.push(Buffer.from(bytes)) };
  worker.onmessage({ data: port });
  let sequence = 0;
  // `TraceProcessorRpc` in trace_processor.proto. The replies come before the request returns.
  function call(method, argument, result) {
    replies = [];
    const request = Buffer.concat([field(1, ++sequence), field(2, method), argument]);
    port.onmessage({ data: field(1, request) });
    return decode(Buffer.concat(replies))(1).flatMap((reply) => decode(reply)(result)).map(decode);
  }
  const faults = [
    ...call(1, field(101, fs.readFileSync(trace)), 201).flatMap((result) => result(2)),
    ...call(2, Buffer.alloc(0), 212).flatMap((result) => result(1)),
  ];
  if (faults.length) throw new Error(faults.join());
  const answers = queries.map((sql) => rows(call(3, field(103, field(1, Buffer.from(sql))), 203)));
  console.log(JSON.stringify(answers));
}

const worker = { console: { log: console.error, warn: console.error, error: console.error } };
Object.assign(worker, { performance, TextDecoder, URL, Uint8Array, setTimeout });
Object.assign(worker, { self: worker, location: { href: "file:///" }, WorkerGlobalScope: class {} });
worker.crypto = require("crypto").webcrypto;
worker.XMLHttpRequest = class {
  open(_, name) {
    this.response = fs.readFileSync(path.join(directory, name));
  }
  send() {}
};
vm.runInNewContext(fs.readFileSync(path.join(directory, "engine_bundle.js"), "utf8"), worker);
// The trace processor starts asynchronously.
setImmediate(main, worker);
