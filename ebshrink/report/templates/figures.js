// Gives each figure the drawing that suits its width, and marks the search's match in it.
const MOST_MARKED = 60;
const LEAST_SCALE = 1.3; // pixels for each point of a wide drawing, below which the narrow one takes its place
let marked = [];

function shape(tag, attributes, text = "") {
  const made = document.createElementNS(document.querySelector("svg").namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.textContent = text;
  return made;
}

function markFigures(rows) {
  marked = rows;
  document.querySelectorAll("svg .match").forEach((mark) => mark.remove());
  for (const [kind, spots] of Object.entries(data.spots)) {
    const isDrawn = (row) => spots.x[row] >= 0;
    const placed = rows.filter(isDrawn).slice(0, MOST_MARKED);
    if (!placed.length) continue;
    const drawing = document.querySelector(`#figure-${kind} svg`);
    const [left, top, width, height] = drawing.dataset.plot.split(" ").map(Number);
    const x = (row) => left + (width * spots.x[row]) / 1000;
    const y = (row) => top + (height * spots.y[row]) / 1000;
    const [first] = placed;
    const marks = shape("g", { class: "match" });
    if (spots.path) {
      const points = everyRow.filter((row) => isDrawn(row) && groupNames[row] === groupNames[first]).sort((a, b) => x(a) - x(b));
      marks.append(shape("polyline", { points: points.map((row) => `${x(row)},${y(row)}`).join(" ") }));
    }
    marks.append(...placed.map((row) => shape("circle", { cx: x(row), cy: y(row), r: spots.path ? 2.5 : 5.5 })));
    if (!spots.listed) {
      const side = x(first) > drawing.viewBox.baseVal.width / 2 ? -1 : 1;
      const name = groupNames[first].replace(/^(.{14}).{2,}(.{7})$/u, "$1…$2");
      marks.append(shape("text", { x: x(first) + 8 * side, y: y(first) - 6, "text-anchor": side > 0 ? "start" : "end" }, name));
    }
    drawing.append(marks);
  }
}

// pages.py wrote and escaped the narrow drawings, as it did the wide ones.
const drawings = Object.entries(data.narrow).map(([kind, markup]) => {
  const frame = document.querySelector(`#figure-${kind} .drawing`);
  return { frame, wide: frame.firstChild, narrow: new DOMParser().parseFromString(markup, "text/html").body.firstChild };
});

function fitDrawings(printing = matchMedia("print").matches) {
  for (const { frame, wide, narrow } of drawings) {
    const suited = printing || frame.clientWidth >= LEAST_SCALE * wide.viewBox.baseVal.width ? wide : narrow;
    if (frame.firstChild !== suited) frame.replaceChildren(suited);
  }
  markFigures(marked);
}

addEventListener("resize", () => fitDrawings());
fitDrawings();
