// Works as tls.py does: tls.js STYLE [PORT].
const fs = require("fs");
const https = require("https");
const readline = require("readline");

const port = process.argv[3];
const cert = fs.readFileSync("cert.pem");

async function askAll() {
  const options = { keepAlive: true, maxSockets: 1, ca: cert, checkServerIdentity() {} };
  const agents = [..."abcdefgh"].map((letter) => [letter, new https.Agent(options)]);
  const get = (agent, path) =>
    new Promise((done) =>
      https.get({ host: "127.0.0.1", port, path, agent }, (answer) => {
        const local = answer.socket.localPort;
        answer.resume().on("end", () => done(local));
      }),
    );
  console.log("ready=1");
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const [path, count] = line.split(" ");
    const ask = async ([letter, agent]) => {
      let local;
      for (let i = 0; i < count; i++) local = await get(agent, `/${letter}${path}?key=hunter2x`);
      return `${letter}=${local}`;
    };
    console.log((await Promise.all(agents.map(ask))).join(" "));
  }
}

function serve() {
  const server = https.createServer({ cert, key: fs.readFileSync("key.pem") }, (request, answer) => {
    answer.statusCode = request.url.includes("/missing") ? 404 : 200;
    answer.end(request.url.includes("/large") ? "x".repeat(300000) : "hunter2x");
  });
  server.keepAliveTimeout = 0;
  server.listen(0, "127.0.0.1", () => console.log(`port=${server.address().port}`));
}

port ? askAll() : serve();
