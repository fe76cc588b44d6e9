// Answers /sleep/N after N milliseconds. Each line of input makes it say how many it has answered.
let count = 0;
const server = require("http").createServer((request, answer) => {
  const done = () => {
    count++;
    answer.end("done");
  };
  setTimeout(done, Number(request.url.split("/")[2]));
});
server.listen(0, "127.0.0.1", () => console.log(`port=${server.address().port}`));
process.stdin.on("data", () => console.log(`count=${count}`));
