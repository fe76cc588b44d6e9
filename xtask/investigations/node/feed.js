// An HTTP server. /report computes on the event loop.
const crypto = require("node:crypto");
const http = require("node:http");

const items = Array.from({ length: 200 }, (_, id) => ({ id, name: `item ${id}` }));

function renderReport() {
  let total = 0;
  for (const end = Date.now() + 1200; Date.now() < end; ) {
    for (let step = 0; step < 100000; step++) total += Math.sqrt(step);
  }
  return total;
}

// This keeps libuv's threads busy, and never the loop.
setInterval(() => crypto.pbkdf2("metrics", "salt", 4000, 32, "sha256", () => {}), 20);
setInterval(function janitor() {}, 1000);

http
  .createServer((request, response) => {
    response.end(JSON.stringify(request.url === "/report" ? renderReport() : items));
  })
  .listen(8000, "127.0.0.1");
