"use strict";
const [LEFT, BOTTOM, EDGE, LINE, PRINT_WIDTH] = [62, 40, 10, 14, 680];
const [REACH, MOST_TIPS, MOST_NAMES, MOST_ARROWS] = [16, 5, 60, 12];
const MARKERS = {
  o: "m-1 0a1 1 0 1 0 2 0a1 1 0 1 0-2 0", s: "m-.9-.9h1.8v1.8h-1.8z", X: "m-1-1 2 2v-2l-2 2z",
  D: "m0-1.2 1.2 1.2-1.2 1.2-1.2-1.2z", v: "m0 1.2 1.2-2h-2.4z", "^": "m0-1.2 1.2 2h-2.4z",
};
const find = (selector, within = document) => within.querySelector(selector);
const findAll = (selector, within = document) => [...within.querySelectorAll(selector)];
const rescale = (value, [a, b], [start, end]) => start + ((value - a) / (b - a)) * (end - start);
const data = JSON.parse(find("#data")?.textContent ?? "null");
const [tip, search, menus] = [find("#tip"), find("input"), findAll("select")];
const hiddenGroups = new Set();
const ruler = document.createElement("canvas").getContext("2d");
ruler.font = "12px system-ui, sans-serif";

// Tables show few digits and hide small loadings. A copy has every number, to six digits.
for (const button of findAll(".copy")) {
  button.onblur = () => (button.textContent = "Copy");
  button.onclick = () => {
    const table = find("table", button.closest("figure"));
    const copy = table.cloneNode(true);
    for (const cell of findAll("[data-copy]", copy)) cell.textContent = cell.dataset.copy;
    const lines = [...copy.rows].map((row) => [...row.cells].map((cell) => cell.textContent));
    document.oncopy = (event) => {
      event.clipboardData.setData("text/plain", lines.map((line) => line.join("\t")).join("\n"));
      event.clipboardData.setData("text/html", copy.outerHTML);
      event.preventDefault();
    };
    getSelection().selectAllChildren(table);
    button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
    document.oncopy = null;
  };
}

function add(parent, tag, attributes, text = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const name in attributes) element.setAttribute(name, attributes[name]);
  element.textContent = text;
  return parent.appendChild(element);
}

function addMarker(parent, group, x, y, size, attributes) {
  const [, fill, marker] = data.groups[group];
  const transform = `translate(${x} ${y}) scale(${size})`;
  add(parent, "path", { d: MARKERS[marker], fill, transform, ...attributes });
}

// Return at most so many round numbers within a range, each with its label.
function ticks([low, high], most) {
  const power = 10 ** Math.floor(Math.log10((high - low) / most));
  const step = power * [1, 2, 5, 10].find((factor) => (high - low) / (factor * power) <= most);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, index) => {
    const value = Number(((first + index) * step).toPrecision(12));
    return [value, value && (step < 1e-4 || step >= 1e5) ? value.toExponential() : value];
  });
}

// A plot has an svg, a kind, two axes and perhaps a zoom. This draws it, and notes its dots.
function draw(plot, width) {
  const { svg, axes, kind } = plot;
  const height = Math.round(Math.min(Math.max(0.6 * width, 320), 580));
  const [right, bottom] = [width - EDGE, height - BOTTOM];
  const rows = kind === "outliers" ? data.rows : data.rows.slice(0, data.sampled);
  const points = rows.map((_, index) => axes.map((axis) => axis.values[index]));
  const radius = Math.max(...points.map((point) => Math.hypot(...point))) || 1;
  const sides = [right - LEFT, bottom - EDGE];
  plot.ends = [[LEFT, right], [bottom, EDGE]];
  plot.ranges = plot.zoom ?? axes.map(({ values, limit }, side) => {
    // Angles between arrows mean something only if both axes have one unit.
    const half = (1.1 * radius * sides[side]) / Math.min(0.8 * sides[0], sides[1]);
    const spanned = [...values.slice(0, rows.length), limit || values[0]];
    const [low, high] = [Math.min(...spanned), Math.max(...spanned)];
    const margin = 0.07 * (high - low) || 1;
    return kind === "biplot" ? [-half, half] : [low - margin, high + margin];
  });
  const [toX, toY] = plot.ends.map((ends, side) => (v) => rescale(v, plot.ranges[side], ends));
  const lines = [(x) => `M${toX(x)} ${EDGE}V${bottom}`, (y) => `M${LEFT} ${toY(y)}H${right}`];
  const isInside = (x, y) => x >= LEFT && x <= right && y >= EDGE && y <= bottom;

  svg.replaceChildren();
  svg.setAttribute("viewBox", `0 0 ${width} ${height}`);
  svg.classList.toggle("zoomed", Boolean(plot.zoom));
  add(svg, "text", { x: (LEFT + right) / 2, y: height - 6 }, axes[0].title);
  add(svg, "text", { x: -bottom / 2, y: 12, transform: "rotate(-90)" }, axes[1].title);
  // An inner svg hides what a zoom pushes beyond the axes.
  const frame = { x: LEFT, y: EDGE, width: sides[0], height: sides[1] };
  const area = add(svg, "svg", { ...frame, viewBox: Object.values(frame).join(" ") });
  axes.forEach(({ limit }, side) => {
    for (const [value, label] of ticks(plot.ranges[side], sides[side] / (side ? 40 : 55))) {
      add(area, "path", { d: lines[side](value), stroke: value ? "#e4e7eb" : "#9aa5b1" });
      const [x, y] = side ? [LEFT - 3, toY(value) + 4] : [toX(value), bottom + LINE];
      if (x < right - LINE) add(svg, "text", { x, y, class: side ? "end" : "" }, label);
    }
    if (limit) add(area, "path", { class: "limit", d: lines[side](limit) });
  });

  const dots = (plot.dots = rows
    .map((row, index) => ({ ...row, index, x: toX(points[index][0]), y: toY(points[index][1]) }))
    .filter((dot) => isInside(dot.x, dot.y) && (dot.isMatch || !hiddenGroups.has(dot.group))));
  const [isSearch, size] = [search.value.trim(), 250 * dots.length > width * height ? 2.3 : 3.4];
  for (const { x, y, group, number, isMatch } of dots) {
    const opacity = (isSearch ? !isMatch : kind === "biplot") ? 0.3 : 0.8;
    addMarker(area, group, x, y, size, { "data-row": number, "fill-opacity": opacity });
    if (isMatch) add(area, "circle", { class: "match", cx: x, cy: y, r: 6 });
  }
  if (kind === "biplot") return drawArrows(plot, area, [toX, toY], radius);
  const isNamed = (dot) => (kind === "outliers" ? dot.isOutlier : data.named);
  const named = dots.filter(isSearch ? (dot) => dot.isMatch : isNamed);
  if (named.length <= MOST_NAMES) drawNames(area, named, dots, isInside, isSearch ? 7 : 4);
}

// A name is left to the hover where it could be taken for that of another point.
function drawNames(area, named, dots, isInside, gap) {
  const taken = [];
  for (const dot of named) {
    const [half, rise] = [ruler.measureText(dot.name).width / 2 + 1, LINE / 2 + 1];
    for (const [dx, dy] of [[0, -rise - gap], [0, rise + gap], [half + gap, 0], [-half - gap, 0]]) {
      const [x, y] = [dot.x + dx, dot.y + dy];
      const isClose = (other) => {
        const [across, up] = [Math.abs(other.x - x), Math.abs(other.y - y)];
        const fromEdge = Math.hypot(Math.max(across - half, 0), Math.max(up - rise, 0));
        return fromEdge < gap + 2 || Math.hypot(across, up) < Math.hypot(dx, dy) + 2;
      };
      const overlaps = (box) => Math.abs(box.x - x) < box.half + half && Math.abs(box.y - y) < LINE;
      if (!isInside(x - half, y - rise) || !isInside(x + half, y + rise)) continue;
      if (dots.some((other) => other !== dot && isClose(other)) || taken.some(overlaps)) continue;
      add(area, "text", { class: "name", x, y: y + 4 }, dot.name);
      taken.push({ x, y, half });
      break;
    }
  }
}

// Names stand beside the disc, a line apart. One that does not fit is numbered, and given below.
function drawArrows({ svg, axes, ends }, area, [toX, toY], radius) {
  const [us, vs] = axes.map((axis) => axis.arrows);
  const all = data.features.map((name, index) => ({ name, u: us[index], v: vs[index] }));
  const length = ({ u, v }) => Math.hypot(u, v);
  const arrows = all.sort((a, b) => length(b) - length(a)).slice(0, MOST_ARROWS);
  const scale = data.circle ? radius : (0.9 * radius) / length(all[0]);
  const [cx, cy, key] = [toX(0), toY(0), []];
  if (data.circle) add(area, "ellipse", { cx, cy, rx: toX(radius) - cx, ry: cy - toY(radius) });
  const xs = [Math.max(toX(-radius), LEFT + 24) - 6, Math.min(toX(radius), ends[0][1] - 24) + 6];
  xs.forEach((x, isRight) => {
    const side = arrows.filter(({ u }) => u >= 0 === Boolean(isRight)).sort((a, b) => b.v - a.v);
    let y = EDGE;
    side.forEach(({ name, u, v }, index) => {
      const [tipX, tipY] = [toX(scale * u), toY(scale * v)];
      y = Math.min(Math.max(tipY, y + LINE), ends[1][0] - (side.length - index) * LINE);
      const transform = `rotate(${(Math.atan2(tipY - cy, tipX - cx) * 180) / Math.PI} ${cx} ${cy})`;
      const d = `M${cx} ${cy}h${Math.hypot(tipX - cx, tipY - cy)}m-7-3 7 3-7 3`;
      add(area, "path", { class: "arrow", d, transform });
      add(area, "path", { class: "link", d: `M${tipX} ${tipY}L${x} ${y}` });
      const fits = ruler.measureText(name).width + 2 < Math.abs(ends[0][isRight] - x);
      const label = fits ? name : key.push(`${key.length + 1}: ${name}`);
      add(area, "text", { class: `name ${isRight ? "start" : "end"}`, x, y: y + 4 }, label);
    });
  });
  find(".key", svg.parentNode).textContent = key.join("; ");
}

// Describe the dot that is nearest to the pointer, and any that lie exactly under it.
function hover({ dots, axes }, event, [x, y]) {
  const distance = (dot) => Math.hypot(dot.x - x, dot.y - y);
  const least = Math.min(REACH, ...dots.map(distance));
  const nearest = dots.filter((dot) => distance(dot) === least);
  const texts = nearest.map(({ name, number, index, cell }) => {
    const value = (axis) => `${axis.name} ${+(axis.raw ?? axis.values)[index].toPrecision(4)}`;
    const heading = name === `row ${number}` ? name : `${name} · row ${number}`;
    const values = axes.filter((axis) => axis.name).map(value).join(", ");
    return `${heading}\n${values}\n${cell && `${data.colour} ${cell}`}`.trim();
  });
  const more = texts.splice(MOST_TIPS).length;
  tip.textContent = texts.join("\n\n") + (more ? `\n\nand ${more} more` : "");
  tip.hidden = !texts.length;
  const left = Math.min(event.clientX + 10, document.documentElement.clientWidth - tip.offsetWidth);
  tip.style.translate = `${left}px ${Math.max(event.clientY - tip.offsetHeight - 10, 0)}px`;
}

function zoomable(figure) {
  const svg = find("svg", figure);
  const plot = { svg, kind: figure.id, axes: data.outliers };
  plot.redraw = (zoom = plot.zoom) =>
    draw(Object.assign(plot, { zoom }), Math.max(figure.clientWidth, 280));
  const pointer = ({ clientX, clientY }) => {
    const { x, y } = new DOMPoint(clientX, clientY).matrixTransform(svg.getScreenCTM().inverse());
    return [x, y];
  };
  // `change` maps the pixels at the ends of an axis to those that are to be there instead.
  const zoom = (change) => {
    const ranges = plot.ends.map((ends, side) =>
      change(ends, side).map((end) => rescale(end, ends, plot.ranges[side])).sort((a, b) => a - b));
    if (ranges.every(([low, high]) => high - low > 1e-9 * Math.abs(high))) plot.redraw(ranges);
  };
  const zoomBy = (factor, about = plot.ends.map(([start, end]) => (start + end) / 2)) =>
    zoom((ends, side) => ends.map((end) => about[side] + (end - about[side]) / factor));
  find(".in", figure).onclick = () => zoomBy(2);
  find(".out", figure).onclick = () => zoomBy(0.5);
  find(".reset", figure).onclick = svg.ondblclick = () => plot.redraw(null);
  // A plain wheel scrolls the page until the plot is zoomed. A pinch arrives with the Ctrl key.
  svg.onwheel = (event) => {
    if (!event.ctrlKey && !plot.zoom) return;
    event.preventDefault();
    zoomBy(event.deltaY < 0 ? 1.25 : 0.8, pointer(event));
  };
  let start, box;
  svg.onpointerdown = (event) => {
    if (event.button) return;
    hover(plot, event, (start = pointer(event)));
    svg.setPointerCapture(event.pointerId);
    box = !event.shiftKey && event.pointerType !== "touch" && add(svg, "path", { class: "box" });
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
    const isBox = start && box && now.every((end, side) => Math.abs(end - start[side]) > 5);
    if (isBox) zoom((_, side) => [start[side], now[side]]);
    if (box) box.remove();
    start = null;
  };
  svg.onmouseleave = () => (tip.hidden = true);
  return plot;
}

if (data) {
  const [plots, legend] = [findAll(".plot").map(zoomable), find("#legend")];
  const redraw = (zoom) => {
    for (const plot of plots) {
      if (plot.kind !== "outliers") plot.axes = menus.map((menu) => data.axes[menu.selectedIndex]);
      plot.redraw(zoom);
    }
  };
  menus.forEach((menu, side) => (menu.selectedIndex = data.pair[side]));
  menus[0].onchange = menus[1].onchange = () => redraw(null);
  search.oninput = () => {
    const query = search.value.trim().toLowerCase();
    for (const row of data.rows) {
      const isInName = data.named && query && row.name.toLowerCase().includes(query);
      row.isMatch = isInName || query.replace(/^row /, "") === row.number;
    }
    const count = data.rows.filter((row) => row.isMatch).length;
    find("output").textContent = query && `${count} of the ${data.rows.length} plotted rows`;
    redraw(null);
  };
  if (data.rows.some((row) => row.cell)) {
    legend.append(data.colour);
    data.groups.forEach(([label], group) => {
      const button = legend.appendChild(document.createElement("button"));
      addMarker(add(button, "svg", { width: 16, height: 12 }), group, 6, 6, 4.5);
      button.append(label);
      button.onclick = (event) => {
        // The second click of a double click leaves this group alone on the plot.
        if (event.detail === 2) data.groups.forEach((_, other) => hiddenGroups.add(other));
        if (!hiddenGroups.delete(group)) hiddenGroups.add(group);
        findAll("button", legend).forEach((key, i) => (key.ariaPressed = !hiddenGroups.has(i)));
        redraw();
      };
    });
  }
  // Paper has no menus, so it gets every pair.
  onbeforeprint = () => {
    for (const plot of plots) draw(plot, PRINT_WIDTH);
    const pairs = data.axes.flatMap((x, index) => data.axes.slice(index + 1).map((y) => [x, y]));
    find("#pairs").replaceChildren();
    for (const axes of pairs.length > 1 ? pairs : []) {
      draw({ svg: add(find("#pairs"), "svg"), axes }, PRINT_WIDTH / 2);
    }
  };
  const paper = matchMedia("print");
  onafterprint = onresize = paper.onchange = () => (paper.matches ? onbeforeprint() : redraw());
  addEventListener("scroll", () => (tip.hidden = true), true);
  redraw();
}
