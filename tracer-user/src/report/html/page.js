// Draws the flame graphs from a list of `FlameData`, which flames.rs stores in the page as JSON.
// Names are only ever assigned to textContent and title, so they cannot become markup.
"use strict";
const TITLES = { cpu: "CPU", wait: "Waiting", wall: "Wall clock" };
const ROW_HEIGHT = 19;
// The graph shows at most this many rows, and fewer if the deeper ones are mostly blank. The rest scroll.
const MAX_ROWS = 20;
const HINT = "Click a box to zoom in, and one above it or Escape to zoom out. Scroll for deeper frames.";

function duration(nanos) {
  const units = [[1e9, "s"], [1e6, "ms"], [1e3, "us"], [1, "ns"]];
  const [scale, unit] = units.find(([scale]) => nanos >= scale) ?? units[3];
  return Number((nanos / scale).toPrecision(3)) + unit;
}

// The shade is a hash of the name, so that a function has the same colour everywhere.
function shade(name) {
  return [...name].reduce((hash, letter) => (hash * 31 + letter.codePointAt(0)) % 1009, 7) / 1009;
}

function flames(graphs) {
  const [flame, detail, search, tabs] =
    ["flame", "detail", "search", "tabs"].map((id) => document.getElementById(id));
  let boxes, focus, idle;

  const end = (box) => box.start + box.dur;
  const isFound = (box) => search.value !== "" && box.depth > 0 && box.name.includes(search.value);
  const share = (dur) => `${duration(dur)}, ${((100 * dur) / boxes[0].dur).toFixed(1)}% of all`;

  function status() {
    // A match inside another match is not counted again.
    let [found, counted] = [0, 0];
    for (const box of boxes.filter(isFound)) {
      if (box.start >= counted) [found, counted] = [found + box.dur, end(box)];
    }
    const leftOut = idle ? ` Async tasks waited for work for ${duration(idle)}, which is left out.` : "";
    detail.textContent = search.value ? `Found: ${share(found)}` : HINT + leftOut;
  }

  function element(box) {
    const [start, stop] = [Math.max(box.start, focus.start), Math.min(end(box), end(focus))];
    const width = (stop - start) / focus.dur;
    const pixels = width * flame.clientWidth;
    if (pixels < 1) return [];
    const div = document.createElement("div");
    div.className = box.kind;
    div.classList.toggle("outer", box.depth < focus.depth);
    div.classList.toggle("found", isFound(box));
    div.style.left = `${(100 * (start - focus.start)) / focus.dur}%`;
    div.style.width = `${100 * width}%`;
    div.style.top = `${box.depth * ROW_HEIGHT}px`;
    div.style.setProperty("--shade", shade(box.name));
    if (pixels > 24) div.textContent = box.name;
    div.onmouseenter = () => (detail.textContent = div.title = `${box.name}: ${share(box.dur)}`);
    div.onclick = () => draw(box);
    return [div];
  }

  function draw(box) {
    focus = box;
    const all = document.createDocumentFragment();
    // For each depth, the percentage of the width that labelled boxes cover.
    const filled = [];
    for (const box of boxes) {
      for (const div of element(box)) {
        all.append(div);
        if (div.textContent) filled[box.depth] = (filled[box.depth] ?? 0) + parseFloat(div.style.width);
      }
    }
    flame.replaceChildren(all);
    const rows = Math.max(filled.findLastIndex((percent) => percent >= 10) + 1, 4);
    flame.style.height = `${Math.min(rows, MAX_ROWS) * ROW_HEIGHT}px`;
    flame.scrollTop = Math.max(0, focus.depth - 3) * ROW_HEIGHT;
    status();
  }

  for (const graph of graphs) {
    const tab = tabs.appendChild(document.createElement("button"));
    tab.textContent = TITLES[graph.time];
    tab.onclick = () => {
      for (const other of tabs.children) other.setAttribute("aria-pressed", other === tab);
      const rest = graph.boxes.map(([index, depth, start, dur]) => {
        const [name, kind] = graph.names[index];
        return { name, kind, depth: depth + 1, start, dur };
      });
      boxes = [{ name: "all", kind: "missing", depth: 0, start: 0, dur: graph.dur }, ...rest];
      idle = graph.idle;
      draw(boxes[0]);
    };
  }
  flame.onmouseleave = status;
  search.oninput = window.onresize = () => draw(focus);
  document.onkeydown = (event) => event.key === "Escape" && draw(boxes[0]);
  tabs.firstChild.click();
}

const section = document.getElementById("flames");
if (section) flames(JSON.parse(section.dataset.graphs));
