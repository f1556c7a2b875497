
// Unpacks the table that full_table.py packed. Its rows are numbered from 0, best first.
const bytes = Uint8Array.from(atob(document.getElementById("packed").dataset.table), (letter) => letter.charCodeAt(0));
const data = await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
const everyRow = data.places.map((_, row) => row);
const joined = (labels) => everyRow.map((row) => labels.map((column) => column[row]).join(" · "));
const groupLabels = data.periods ? data.labels.slice(0, -1) : data.labels;
const names = joined(data.labels);
const groupNames = data.periods ? joined(groupLabels) : names;
for (const column of data.columns) {
  column.text ??= column.numbers.split(",");
  if (column.style) column.values = column.text.map((cell) => (cell ? Number(cell.replace("inf", "Infinity")) : NaN));
}
const columns = new Map(data.columns.map((column) => [column.name, column]));

// These three write a number as numbers.py does.
const plain = Array.from({ length: 10 }, (_, places) => {
  const digits = { minimumFractionDigits: places, maximumFractionDigits: places };
  return new Intl.NumberFormat("en", { ...digits, signDisplay: "negative", roundingMode: "halfEven" });
});

function rounded(value, place) {
  if (!Number.isFinite(value) || (Math.abs(place) <= 9 && Math.abs(value) < 1e15)) {
    return plain[Math.min(Math.max(-place, 0), 9)].format(value);
  }
  if (Math.abs(value) < 10 ** place / 2) return "0";
  const digits = Math.floor(Math.log10(Math.abs(value)) + 1e-9) - place;
  return value.toExponential(Math.min(Math.max(digits, 0), 14)).replace("e+", "e");
}

function written(value, style) {
  if (Number.isNaN(value)) return "";
  if (style === "chance") return value < 0.01 ? "<1%" : value > 0.99 ? ">99%" : `${rounded(100 * value, 0)}%`;
  if (style === "count") return rounded(value, value % 1 ? Math.min(Math.floor(Math.log10(value) + 1e-6) - 2, 0) : 0);
  const text = rounded(value * style.scale, style.place).replaceAll("-", "−");
  return `${style.signed && value > 0 && /[^0.]/.test(text) ? "+" : ""}${text}${style.suffix}`;
}

function cell(name, row) {
  if (name === "note") return data.notes[row];
  if (name === "verdict") return data.verdicts[row];
  const column = columns.get(name);
  return column.style ? written(column.values[row], column.style) : column.text[row];
}

const count = (number) => number.toLocaleString("en");
const isClear = (row) => ["above", "below"].includes(data.verdicts[row]);
const tone = (row) => (!isClear(row) ? "" : data.verdicts[row] === data.words.better ? "better" : "worse");

// Users' text only ever becomes a text node, never markup.
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

// Every row in the input's order. The text is already guarded, and the byte-order mark is for Excel.
function csv() {
  const line = (cells) => cells.map((text) => (/[",\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text)).join();
  const lines = [line(data.columns.map((column) => column.heading))];
  lines.length += everyRow.length;
  for (const row of everyRow) lines[data.places[row] + 1] = line(data.columns.map((column) => column.text[row]));
  return new Blob(["\ufeff", lines.join("\n"), "\n"], { type: "text/csv;charset=utf-8" });
}
