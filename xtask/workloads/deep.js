// Works for so many seconds under 25 different functions, and prints the median time of a round.

function work() {
  let sum = 0;
  for (let number = 0; number < 100000; number++) sum = (sum * 31 + number) % 1000003;
  return sum;
}

function rounds() {
  const times = [];
  for (const end = Date.now() + 1000 * process.argv[2]; Date.now() < end; ) {
    const start = performance.now();
    globalThis.sink = work();
    times.push(performance.now() - start);
  }
  times.sort((a, b) => a - b);
  console.log(JSON.stringify({ round: Math.round(1e6 * times[times.length >> 1]) }));
}

let entry = rounds;
for (let level = 0; level < 22; level++) {
  entry = new Function("inner", `return function level${level}() { inner(); };`)(entry);
}
entry();
