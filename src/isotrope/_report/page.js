"use strict";
const REACH = 16;
const MOST_LINES = 5;
const [tip, ring] = ["tip", "ring"].map((id) => document.getElementById(id));

function hide() {
  tip.hidden = ring.hidden = true;
}

// Name the point that is nearest to the pointer, and any that lie exactly under it.
function point(event, svg, points) {
  const matrix = svg.getScreenCTM();
  const at = new DOMPoint(event.clientX, event.clientY).matrixTransform(matrix.inverse());
  const distance = ([x, y]) => Math.hypot(x - at.x, y - at.y);
  const [x, y] = points.reduce((best, each) => (distance(each) < distance(best) ? each : best));
  if (distance([x, y]) > REACH) return hide();
  const lines = points.filter((each) => each[0] === x && each[1] === y).map((each) => each[2]);
  const more = lines.splice(MOST_LINES).length;
  tip.textContent = lines.join("\n") + (more ? `\nand ${more} more` : "");
  tip.hidden = ring.hidden = false;
  const centre = new DOMPoint(x, y).matrixTransform(matrix);
  const left = Math.min(centre.x + 10, document.documentElement.clientWidth - tip.offsetWidth - 4);
  ring.style.translate = `${centre.x}px ${centre.y}px`;
  tip.style.translate = `${left}px ${Math.max(centre.y - tip.offsetHeight - 10, 0)}px`;
}

for (const svg of document.querySelectorAll("svg[data-points]")) {
  const points = JSON.parse(svg.dataset.points);
  svg.onpointermove = svg.onpointerdown = (event) => point(event, svg, points);
  svg.onmouseleave = hide;
  // A plot that is wider than the screen starts at its middle.
  const box = svg.parentNode;
  new ResizeObserver(() => (box.scrollLeft = (box.scrollWidth - box.clientWidth) / 2)).observe(box);
}
addEventListener("scroll", hide, true);

// A selection reaches the clipboard both as a table and as text with tabs, and needs no permission.
for (const button of document.querySelectorAll("button")) {
  button.hidden = false;
  button.onblur = () => (button.textContent = "Copy");
  button.onclick = () => {
    getSelection().selectAllChildren(button.closest("figure").querySelector(".scroll"));
    button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
  };
}
