"use strict";
const find = (selector, within = document) => within.querySelector(selector);

// Tables show few digits and hide small loadings. A copy has every number, to six digits.
for (const button of document.querySelectorAll(".copy")) {
  button.onblur = () => (button.textContent = "Copy");
  button.onclick = () => {
    const table = find("table", button.closest("figure"));
    const copy = table.cloneNode(true);
    for (const cell of copy.querySelectorAll("[data-copy]")) cell.textContent = cell.dataset.copy;
    const lines = [...copy.rows].map((row) => [...row.cells].map((cell) => cell.textContent).join("\t"));
    document.oncopy = (event) => {
      event.clipboardData.setData("text/plain", lines.join("\n"));
      event.clipboardData.setData("text/html", copy.outerHTML);
      event.preventDefault();
    };
    getSelection().selectAllChildren(table);
    button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
    document.oncopy = null;
  };
}

const [LEFT, BOTTOM, EDGE, LINE] = [62, 40, 10, 14];
const [REACH, MOST_TIPS, MOST_NAMES, MOST_ARROWS, PRINT_WIDTH] = [16, 5, 60, 12, 680];
const MARKERS = {
  o: "m-1 0a1 1 0 1 0 2 0a1 1 0 1 0-2 0", s: "m-.9-.9h1.8v1.8h-1.8z", "^": "m0-1.2 1.2 2h-2.4z",
  D: "m0-1.2 1.2 1.2-1.2 1.2-1.2-1.2z", v: "m0 1.2 1.2-2h-2.4z", X: "m-1-1 2 2v-2l-2 2z",
};
const data = JSON.parse(find("#data")?.textContent ?? "null");
const [tip, search] = [find("#tip"), find("input")];
const menus = [...document.querySelectorAll("select")];
const hiddenGroups = new Set();
const ruler = document.createElement("canvas").getContext("2d");
ruler.font = "12px system-ui, sans-serif";
const rows = data?.rows.map(([number, name, cell, group, isOutlier], index) => (
  { number, name, cell, group, isOutlier, index, isMatch: false }
));

function add(parent, tag, attributes, text = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const name in attributes) element.setAttribute(name, attributes[name]);
  element.textContent = text;
  return parent.appendChild(element);
}

function addMarker(parent, group, x, y, size, attributes) {
  const [, fill, marker] = data.groups[group];
  add(parent, "path", { d: MARKERS[marker], fill, transform: `translate(${x} ${y}) scale(${size})`, ...attributes });
}

// Return round numbers within a range, at least a number of steps apart.
function ticks([low, high], most) {
  const power = 10 ** Math.floor(Math.log10((high - low) / most));
  const step = power * [1, 2, 5, 10].find((factor) => (high - low) / (factor * power) <= most);
  const first = Math.ceil(low / step);
  const count = Math.floor(high / step) - first + 1;
  return Array.from({ length: count }, (_, i) => Number(((first + i) * step).toPrecision(12)));
}

// A plot has its svg, kind, two axes and any zoomed ranges. This draws it, and notes its dots.
function draw(plot, width) {
  const { svg, axes, kind } = plot;
  const height = Math.round(Math.min(Math.max(0.6 * width, 320), 580));
  const [right, bottom] = [width - EDGE, height - BOTTOM];
  const plotted = kind === "outliers" ? rows : rows.slice(0, data.sampled);
  const radius = Math.max(...plotted.map(({ index }) => Math.hypot(...axes.map((axis) => axis.values[index])))) || 1;
  const ranges = (plot.ranges = plot.zoom ?? axes.map(({ values, limit }, side) => {
    // Angles between arrows mean something only if both axes have one unit.
    const sides = [right - LEFT, bottom - EDGE];
    const half = (1.1 * radius * sides[side]) / Math.min(0.8 * sides[0], sides[1]);
    const spanned = [...values.slice(0, plotted.length), limit || values[0]];
    const [low, high] = [Math.min(...spanned), Math.max(...spanned)];
    return kind === "biplot" ? [-half, half] : [low - (0.07 * (high - low) || 1), high + (0.07 * (high - low) || 1)];
  }));
  plot.ends = [[LEFT, right], [bottom, EDGE]];
  const [toX, toY] = plot.ends.map((ends, side) => (value) => rescale(value, ranges[side], ends));
  const isInside = ({ x, y }) => x >= LEFT && x <= right && y >= EDGE && y <= bottom;
  svg.replaceChildren();
  svg.setAttribute("viewBox", `0 0 ${width} ${height}`);
  svg.classList.toggle("zoomed", Boolean(plot.zoom));

  const [across, up] = [(x) => `M${toX(x)} ${EDGE}V${bottom}`, (y) => `M${LEFT} ${toY(y)}H${right}`];
  const written = (value) => (Math.abs(value) >= 1e6 || (value && Math.abs(value) < 1e-3) ? value.toExponential() : value);
  for (const value of ticks(ranges[0], width / 70)) {
    add(svg, "path", { d: across(value), stroke: value ? "#e4e7eb" : "#9aa5b1" });
    add(svg, "text", { x: toX(value), y: bottom + LINE, "text-anchor": toX(value) > right - LINE ? "end" : "middle" }, written(value));
  }
  for (const value of ticks(ranges[1], height / 45)) {
    add(svg, "path", { d: up(value), stroke: value ? "#e4e7eb" : "#9aa5b1" });
    add(svg, "text", { x: LEFT - 3, y: toY(value) + 4, "text-anchor": "end" }, written(value));
  }
  add(svg, "text", { x: (LEFT + right) / 2, y: height - 6, "text-anchor": "middle" }, axes[0].title);
  add(svg, "text", { x: -bottom / 2, y: 11, transform: "rotate(-90)", "text-anchor": "middle" }, axes[1].title);
  const frame = { x: LEFT, y: EDGE, width: right - LEFT, height: bottom - EDGE };
  const area = add(svg, "g", { style: `clip-path: inset(${EDGE}px ${EDGE}px ${BOTTOM}px ${LEFT}px) view-box` });
  for (const [side, line] of [across, up].entries()) {
    if (axes[side].limit) add(area, "path", { d: line(axes[side].limit), stroke: "#c8372d", "stroke-dasharray": "5 4" });
  }

  const dots = (plot.dots = plotted
    .filter((row) => row.isMatch || !hiddenGroups.has(row.group))
    .map((row) => ({ row, x: toX(axes[0].values[row.index]), y: toY(axes[1].values[row.index]) }))
    .filter(isInside));
  const size = dots.length * 250 > width * height ? 2.3 : 3.4;
  for (const { row, x, y } of dots) {
    const isFaint = search.value.trim() ? !row.isMatch : kind === "biplot";
    addMarker(area, row.group, x, y, size, { class: "dot", "data-row": row.number, "fill-opacity": isFaint ? 0.3 : 0.8 });
  }
  const matches = dots.filter(({ row }) => row.isMatch);
  for (const { x, y } of matches) add(area, "circle", { class: "match", cx: x, cy: y, r: 6, fill: "none", stroke: "black" });
  if (kind === "biplot") return drawArrows(plot, area, frame, [toX(0), toY(0)], toX(radius) - toX(0));
  const others = kind === "outliers" ? dots.filter(({ row }) => row.isOutlier) : data.named ? dots : [];
  const named = search.value.trim() ? matches : others;
  if (named.length <= MOST_NAMES) drawNames(area, named, dots, isInside, matches.length ? 7 : 4);
}

function rescale(value, [low, high], [start, end]) {
  return start + ((value - low) / (high - low)) * (end - start);
}

// A name is left to the hover where it could be taken for that of another point.
function drawNames(area, named, dots, isInside, gap) {
  const taken = [];
  for (const dot of named) {
    const [half, rise] = [ruler.measureText(dot.row.name).width / 2 + 1, LINE / 2 + 1];
    for (const [dx, dy] of [[0, -rise - gap], [0, rise + gap], [half + gap, 0], [-half - gap, 0]]) {
      const [x, y] = [dot.x + dx, dot.y + dy];
      const fromEdge = (to) => Math.hypot(Math.max(Math.abs(to.x - x) - half, 0), Math.max(Math.abs(to.y - y) - rise, 0));
      const fromCentre = (to) => Math.hypot(to.x - x, to.y - y);
      const isOwn = dots.every((other) => other === dot || (fromEdge(other) > gap + 2 && fromCentre(other) > fromCentre(dot) + 2));
      const isFree = taken.every((box) => Math.abs(box.x - x) > box.half + half || Math.abs(box.y - y) > LINE);
      if (!(isOwn && isFree && isInside({ x: x - half, y: y - rise }) && isInside({ x: x + half, y: y + rise }))) continue;
      add(area, "text", { class: "name", x, y: y + 4, "text-anchor": "middle" }, dot.row.name);
      taken.push({ x, y, half });
      break;
    }
  }
}

// Names stand beside the disc, a line apart. One that does not fit is numbered, and given below.
function drawArrows({ svg, axes }, area, frame, [x0, y0], radius) {
  const all = data.features.map((name, i) => ({ name, u: axes[0].arrows[i], v: axes[1].arrows[i] }));
  const length = ({ u, v }) => Math.hypot(u, v);
  const longest = all.sort((a, b) => length(b) - length(a)).slice(0, MOST_ARROWS);
  const arrows = longest.filter((arrow) => length(arrow) > 0.05 * length(all[0])).sort((a, b) => b.v - a.v);
  const scale = data.circle ? radius : (0.9 * radius) / length(all[0]);
  const [stroke, key] = [{ fill: "none", stroke: "#1c2430" }, []];
  if (data.circle) add(area, "circle", { cx: x0, cy: y0, r: radius, fill: "none", stroke: "#9aa5b1" });
  for (const side of [-1, 1]) {
    const x = x0 + side * (radius + 6);
    const room = side > 0 ? frame.x + frame.width - x : x - frame.x;
    let y = -Infinity;
    arrows.filter(({ u }) => (u < 0 ? -1 : 1) === side).forEach(({ name, u, v }, i, { length: count }) => {
      y = Math.min(Math.max(y0 - scale * v, y + LINE), y0 + Math.max(radius, 6 * LINE) - (count - 1 - i) * LINE);
      const transform = `translate(${x0} ${y0}) rotate(${(Math.atan2(-v, u) * 180) / Math.PI})`;
      add(area, "path", { class: "arrow", d: `M0 0H${scale * length({ u, v })}m-7-3 7 3-7 3`, transform, ...stroke });
      add(area, "path", { d: `M${x0 + scale * u} ${y0 - scale * v}L${x} ${y}`, "stroke-dasharray": "1 3", ...stroke });
      const label = ruler.measureText(name).width + 4 < room ? name : key.push(`${key.length + 1}: ${name}`);
      add(area, "text", { class: "name", x: x + 2 * side, y: y + 4, "text-anchor": side > 0 ? "start" : "end" }, label);
    });
  }
  find(".key", svg.parentNode).textContent = key.join("; ");
}

// Describe the dot that is nearest to the pointer, and any that lie exactly under it.
function hover(plot, event, [x, y]) {
  const distance = (dot) => Math.hypot(dot.x - x, dot.y - y);
  const least = Math.min(REACH, ...plot.dots.map(distance));
  const shown = plot.kind === "outliers" ? Object.entries(data.distances) : plot.axes.map(({ title, values }) => [title.split(" ")[0], values]);
  const texts = plot.dots.filter((dot) => distance(dot) === least).map(({ row }) => [
    row.name === `row ${row.number}` ? row.name : `${row.name} · row ${row.number}`,
    shown.filter(([name]) => name !== "Row").map(([name, values]) => `${name} ${Number(values[row.index].toPrecision(4))}`).join(", "),
    row.cell && `${data.colour} ${row.cell}`.trim(),
  ].filter(Boolean).join("\n"));
  const more = texts.splice(MOST_TIPS).length;
  tip.textContent = texts.join("\n\n") + (more ? `\n\nand ${more} more` : "");
  tip.hidden = !texts.length;
  const left = Math.min(event.clientX + 10, document.documentElement.clientWidth - tip.offsetWidth - 4);
  tip.style.translate = `${left}px ${Math.max(event.clientY - tip.offsetHeight - 10, 0)}px`;
}

function interactive(figure) {
  const svg = find("svg", figure);
  const plot = { svg, kind: figure.id, axes: data.outliers, redraw: () => draw(plot, figure.clientWidth) };
  const pointer = (event) => {
    const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(svg.getScreenCTM().inverse());
    return [x, y];
  };
  // `change` maps the pixels at the ends of an axis to those that are to be there instead.
  const zoom = (change) => {
    const ranges = plot.ends.map((ends, side) => change(ends, side).map((end) => rescale(end, ends, plot.ranges[side])).sort((a, b) => a - b));
    if (ranges.every(([low, high]) => high - low > 1e-9 * Math.abs(high))) plot.zoom = ranges;
    plot.redraw();
  };
  const zoomBy = (factor, about = plot.ends.map(([start, end]) => (start + end) / 2)) =>
    zoom((ends, side) => ends.map((end) => about[side] + (end - about[side]) / factor));
  find(".in", figure).onclick = () => zoomBy(2);
  find(".out", figure).onclick = () => zoomBy(0.5);
  find(".reset", figure).onclick = svg.ondblclick = () => { plot.zoom = null; plot.redraw(); };
  // A plain wheel scrolls the page until the plot is zoomed. A pinch arrives with the Ctrl key.
  svg.onwheel = (event) => {
    if (!event.ctrlKey && !plot.zoom) return;
    event.preventDefault();
    zoomBy(event.deltaY < 0 ? 1.25 : 0.8, pointer(event));
  };
  let start, box;
  svg.onpointerdown = (event) => {
    hover(plot, event, (start = pointer(event)));
    svg.setPointerCapture(event.pointerId);
    const isPan = event.shiftKey || event.pointerType === "touch";
    box = isPan ? null : add(svg, "path", { fill: "#2b6cb022", stroke: "#2b6cb0" });
  };
  svg.onpointermove = (event) => {
    const now = pointer(event);
    if (!start) return hover(plot, event, now);
    if (box) return box.setAttribute("d", `M${start}H${now[0]}V${now[1]}H${start[0]}z`);
    if (plot.zoom) zoom((ends, side) => ends.map((end) => end + start[side] - now[side]));
    start = now;
  };
  svg.onpointerup = svg.onpointercancel = (event) => {
    const now = pointer(event);
    box?.remove();
    if (start && box && now.every((end, side) => Math.abs(end - start[side]) > 5)) {
      // A biplot keeps one unit on both axes.
      const factor = Math.min(...plot.ends.map(([a, b], side) => Math.abs((b - a) / (now[side] - start[side]))));
      const evenly = ([a, b], side) => [a - b, b - a].map((span) => (start[side] + now[side] + span / factor) / 2);
      zoom(plot.kind === "biplot" ? evenly : (_, side) => [start[side], now[side]]);
    }
    start = null;
  };
  svg.onmouseleave = () => (tip.hidden = true);
  return plot;
}

if (data) {
  const plots = [...document.querySelectorAll(".plot")].map(interactive);
  const legend = find("#legend");
  const redraw = () => {
    for (const plot of plots) {
      if (plot.kind !== "outliers") plot.axes = menus.map((menu) => data.axes[menu.selectedIndex]);
      plot.redraw();
    }
    legend.querySelectorAll("button").forEach((button, group) => button.setAttribute("aria-pressed", !hiddenGroups.has(group)));
  };
  menus.forEach((menu, side) => (menu.selectedIndex = data.pair[side]));
  menus[0].onchange = menus[1].onchange = search.oninput = () => {
    const query = search.value.trim().toLowerCase();
    for (const row of rows) row.isMatch = Boolean(query) && (`${row.number}` === query || `row ${row.number}` === query || (data.named && row.name.toLowerCase().includes(query)));
    find("output").textContent = query && `${rows.filter((row) => row.isMatch).length} of the ${rows.length} plotted rows`;
    for (const plot of plots) plot.zoom = null;
    redraw();
  };
  if (rows.some((row) => row.cell)) {
    legend.append(data.colour);
    data.groups.forEach(([label], group) => {
      const button = legend.appendChild(document.createElement("button"));
      addMarker(add(button, "svg", { width: 16, height: 12 }), group, 6, 6, 4.5);
      button.append(label);
      button.onclick = () => redraw(hiddenGroups.delete(group) || hiddenGroups.add(group));
      button.ondblclick = () => redraw(data.groups.forEach((_, other) => hiddenGroups[other === group ? "delete" : "add"](other)));
    });
  }
  // Paper has no menus, so it gets every pair.
  const drawForPrint = () => {
    for (const plot of plots) draw(plot, PRINT_WIDTH);
    find("#pairs").replaceChildren();
    const pairs = data.axes.flatMap((x, i) => data.axes.slice(i + 1).map((y) => [x, y]));
    if (pairs.length > 1) for (const axes of pairs) draw({ svg: add(find("#pairs"), "svg"), axes }, PRINT_WIDTH / 2);
  };
  const print = matchMedia("print");
  onbeforeprint = drawForPrint;
  onafterprint = onresize = print.onchange = () => (print.matches ? drawForPrint() : redraw());
  addEventListener("scroll", () => (tip.hidden = true), true);
  redraw();
}
