// node browser.js PAGE SCRIPT [SCREENSHOT]
//
// Opens PAGE in Chromium and runs SCRIPT there, as the body of an async function that may await
// `click(element)`, a real click. Prints its result as JSON, with the page's errors and requests.
"use strict";
const { spawn } = require("child_process");
const fs = require("fs");
const path = require("path");

const [page, script, screenshot] = process.argv.slice(2);
const profile = fs.mkdtempSync(path.resolve("chromium-"));
const flags = [
  "--headless",
  // Chromium's sandbox does not run as root, which the tests are.
  "--no-sandbox",
  "--disable-gpu",
  "--disable-dev-shm-usage",
  "--disable-background-networking",
  "--hide-scrollbars",
  "--remote-debugging-pipe",
  `--user-data-dir=${profile}`,
];
const stdio = ["ignore", "ignore", "inherit", "pipe", "pipe"];
const chromium = spawn("chromium", flags, { stdio, env: { ...process.env, HOME: profile } });
process.exitCode = 1;

const replies = [];
const [errors, requests] = [[], []];
let sessionId, loaded;

function send(method, params = {}) {
  chromium.stdio[3].write(JSON.stringify({ id: replies.length, sessionId, method, params }) + "\0");
  return new Promise((resolve) => replies.push(resolve));
}

const listeners = {
  "Page.loadEventFired": () => loaded(),
  "Page.javascriptDialogOpening": ({ message }) => {
    errors.push(`dialog: ${message}`);
    send("Page.handleJavaScriptDialog", { accept: false });
  },
  "Runtime.exceptionThrown": ({ exceptionDetails }) => errors.push(exceptionDetails),
  "Runtime.consoleAPICalled": ({ args }) => errors.push(args),
  "Log.entryAdded": ({ entry }) => errors.push(entry.text),
  "Network.requestWillBeSent": ({ type, request }) => type === "Document" || requests.push(request.url),
  "Runtime.bindingCalled": async ({ payload }) => {
    for (const type of ["mousePressed", "mouseReleased"]) {
      await send("Input.dispatchMouseEvent", { type, button: "left", clickCount: 1, ...JSON.parse(payload) });
    }
    send("Runtime.evaluate", { expression: "clicked()" });
  },
};

let pending = "";
chromium.stdio[4].setEncoding("utf8").on("data", (data) => {
  const messages = (pending + data).split("\0");
  pending = messages.pop();
  for (const { id, result, error, method, params } of messages.map((text) => JSON.parse(text))) {
    if (error) throw new Error(error.message);
    if (method) listeners[method]?.(params);
    else replies[id](result);
  }
});

// It runs in the page.
function click(element) {
  element.scrollIntoView({ block: "center" });
  const { x, y, width, height } = element.getBoundingClientRect();
  requestClick(JSON.stringify({ x: x + width / 2, y: y + height / 2 }));
  return new Promise((resolve) => (window.clicked = resolve));
}

async function main() {
  const { targetId } = await send("Target.createTarget", { url: "about:blank" });
  ({ sessionId } = await send("Target.attachToTarget", { targetId, flatten: true }));
  for (const domain of ["Page", "Runtime", "Log", "Network"]) await send(`${domain}.enable`);
  await send("Runtime.addBinding", { name: "requestClick" });
  const screen = { width: 1200, height: 900, deviceScaleFactor: 1, mobile: false };
  await send("Emulation.setDeviceMetricsOverride", screen);
  await new Promise((resolve) => {
    loaded = resolve;
    send("Page.navigate", { url: `file://${path.resolve(page)}` });
  });
  const expression = `(async () => { ${click}; ${script} })()`;
  const answer = await send("Runtime.evaluate", { expression, awaitPromise: true, returnByValue: true });
  if (answer.exceptionDetails) errors.push(answer.exceptionDetails);
  if (screenshot) {
    const { cssContentSize } = await send("Page.getLayoutMetrics");
    const clip = { ...cssContentSize, scale: 1 };
    const { data } = await send("Page.captureScreenshot", { clip, captureBeyondViewport: true });
    fs.writeFileSync(screenshot, data, "base64");
  }
  console.log(JSON.stringify({ result: answer.result.value, errors, requests }));
  process.exitCode = 0;
  // It exits when its pipe closes.
  chromium.stdio[3].end();
}

main();
