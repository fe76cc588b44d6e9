// A puppet in JavaScript. Each line of input is a command and its numbers. The answer has the times
// between which it ran, and whatever else the command returns.
'use strict';
const fs = require('fs');
const http = require('http');
const threads = require('worker_threads');
const vm = require('vm');
const zlib = require('zlib');

const now = () => process.hrtime.bigint();
const cpu = () => Object.values(process.cpuUsage()).reduce((user, system) => user + system);
let sink = 0;

// Calls `step` until the process has used that much more CPU time, and returns it in microseconds.
function burn(ms, step) {
  const start = cpu();
  while (cpu() - start < 1000 * ms) step();
  return cpu() - start;
}

function spin() {
  for (let i = 0; i < 100000; i++) sink = (sink * 31 + i) & 0xffff;
}

function sixty() { spin(); }
function thirty() { spin(); }
function ten() { spin(); }

// These three are small enough to be inlined. Each does all its work on one line.
let tell = false;
function note(name) {
  tell = false;
  fs.writeFileSync(name, new Error().stack);
}
function inner(x) {
  if (tell) note('stack.txt'); for (let i = 0; i < 500; i++) x = (x * 31 + i) & 0xffff; return x;
}
function middle(x) {
  const y = x + 1;
  return inner(y) + 1;
}
class Cart {
  total() {
    for (let i = 0; i < 50; i++) {
      sink = middle(sink);
    }
  }
}

function descend(depth, step) {
  return depth === 0 ? step() : descend(depth - 1, step) + 1;
}
function* produce() {
  for (;;) yield spin();
}
async function resumed(ms) {
  await null;
  burn(ms, spin);
}
function größe() { spin(); }
function 合計() { größe(); }
function compare(a, b) { spin(); return a - b; }
const custom = { toJSON() { spin(); } };
function matches() { /^(a+)+$/.test('aaaaaaaaaaaaaaab'); }
// The module exports `loop`, which counts its argument down.
const WASM = '0061736d0100000001050160017f0003020100070801046c6f6f7000000a10010e000340200041016b22000d000b0b';
function allocate(kept) {
  for (let i = 0; i < 20000; i++) kept[(Math.random() * 200000) | 0] = { i, closure: () => i };
}
function waitForever() {
  fs.writeSync(1, 'waiting=1\n');
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0);
}
function nap() {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 3);
}

function render(url) {
  const items = Array.from({ length: 50 }, (_, id) => ({ id, url, name: `item ${id}`.toUpperCase() }));
  return zlib.gzipSync(JSON.stringify(items.filter((item) => item.id % 7).reverse()));
}
function handle(request, response) {
  response.end(render(request.url));
}

const commands = {
  split(rounds) {
    const used = { sixty: 0, thirty: 0, ten: 0 };
    for (let round = 0; round < rounds; round++) {
      used.sixty += burn(120, sixty);
      used.thirty += burn(60, thirty);
      used.ten += burn(20, ten);
    }
    return used;
  },
  // With `apart`, the leaf is not inlined.
  chain(ms, apart) {
    if (apart) vm.runInThisContext('(leaf) => %NeverOptimizeFunction(leaf)')(inner);
    tell = true;
    const cart = new Cart();
    burn(ms, function checkout() { cart.total(); });
  },
  deep: (ms, depth) => void burn(ms, () => descend(depth, spin)),
  generator(ms) {
    const values = produce();
    burn(ms, function consume() { values.next(); });
  },
  coroutine: resumed,
  unicode: (ms) => void burn(ms, 合計),
  sorted: (ms) => void burn(ms, function order() { [3, 1, 2].sort(compare); }),
  callback: (ms) => void burn(ms, function encode() { JSON.stringify(custom); }),
  regexp: (ms) => void burn(ms, matches),
  wasm(ms) {
    const { loop } = new WebAssembly.Instance(new WebAssembly.Module(Buffer.from(WASM, 'hex'))).exports;
    burn(ms, function count() { loop(1000000); });
  },
  collect(ms) {
    const kept = new Array(200000);
    burn(ms, function fill() { allocate(kept); });
  },
  // Runs the same code under a new name and on a new line, once the previous has been collected.
  fresh(ms, number) {
    gc();
    const [head, tail] = ['\u00e9'.repeat(20), '\r\n'.repeat(number)];
    const source = `/* ${head.slice(2)} */${tail}(() => { function leaf${number}(x) { for (let i = 0; i < 999; i++) x = (x * 31 + i) & 0xffff; return x; } return function root${number}() { for (let i = 0, x = 0; i < 99; i++) x = leaf${number}(x); } })()`;
    burn(ms, vm.runInThisContext(source, { filename: `${'/'.repeat(20)}fresh${number}.js`.slice(19), lineOffset: 100 }));
  },
  // The optimised code is thrown away while it is in a call, and its frame stays.
  deoptimised(ms) {
    const shop = vm.runInThisContext(`globalThis.rate = 1; (work) => {
      function inlined(x) { return work(x) + rate; }
      function outer(x) { return inlined(x) + 1; }
      %PrepareFunctionForOptimization(inlined); %PrepareFunctionForOptimization(outer);
      %NeverOptimizeFunction(work); outer(0); outer(0); %OptimizeFunctionOnNextCall(outer); outer(0);
      outer(1);
    }`);
    shop(function work(x) {
      if (x) burn(ms, spin, globalThis.rate = 2.5);
      return 1;
    });
  },
  // The threads run at once, and their scripts differ only in a name.
  workers: (ms) => Promise.all(['first', 'other'].map((name) => new Promise((done) => {
    const source = `(function ${name}() { for (let i = 0, x = 0; i < ${ms} * 100000; i++) x = (x * 31 + i) & 0xffff; })();
      require('worker_threads').parentPort.postMessage(0); setInterval(() => {}, 1e6);`;
    new threads.Worker(source, { eval: true }).on('message', done);
  }))).then(() => {}),
  naps(count) {
    for (let i = 0; i < count; i++) nap();
  },
  hang: waitForever,
  async serve(requests) {
    const server = http.createServer(handle);
    await new Promise((done) => server.listen(0, '127.0.0.1', done));
    const options = { host: '127.0.0.1', port: server.address().port, agent: new http.Agent({ keepAlive: true }) };
    const get = (path) => new Promise((done) => http.get({ ...options, path }, (answer) => answer.resume().on('end', done)));
    await Promise.all([1, 2, 3, 4].map(async () => {
      for (let i = 0; i < requests / 4; i++) await get(`/items/${i}`);
    }));
    server.close();
  },
  exit: () => process.exit(),
};

async function obey(line) {
  const [name, ...numbers] = line.split(' ');
  const from = now();
  const facts = { ...await commands[name](...numbers.map(Number)), from, to: now() };
  fs.writeSync(1, `${Object.entries(facts).map((fact) => fact.join('=')).join(' ')}\n`);
}

fs.writeSync(1, `pid=${process.pid}\n`);
let queue = Promise.resolve();
require('readline').createInterface({ input: process.stdin })
  .on('line', (line) => { queue = queue.then(() => obey(line)); })
  .on('close', () => queue.then(commands.exit));
