// relay.js PORT: an event loop that calls /sleep/N on that port for each request, after a delay and
// before another. The call is as much longer than the shortest as the request is. A timer calls too.
const http = require("http");
const agent = new http.Agent({ keepAlive: true });
const delay = (millis) => new Promise((done) => setTimeout(done, millis));
const call = (path) =>
  new Promise((done) => {
    const options = { host: "127.0.0.1", port: process.argv[2], path, agent };
    http.get(options, (answer) => answer.resume().on("end", done));
  });

let turn = 0;
const server = http.createServer(async (request, answer) => {
  const { pathname, search } = new URL(request.url, "http://test");
  const pause = () => (pathname === "/straight" ? null : delay(turn++ % 7));
  await pause();
  await call(`/sleep/${turn % 5}/child${search}`);
  await pause();
  answer.end("done");
});
setInterval(() => call("/sleep/1/timer"), 5);
server.listen(0, "127.0.0.1", () => console.log(`port=${server.address().port}`));
