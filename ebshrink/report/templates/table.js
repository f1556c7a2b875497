// Sorts, filters, pages, prints and downloads the table of groups.
const PAGE = 50;
const MOST_PRINTED = 20000; // some 400 pages; a browser stalls on many more
const section = document.getElementById("groups");
const search = document.querySelector("input[type=search]");
const [body, status, more] = ["tbody", "[role=status]", ".more"].map((s) => section.querySelector(s));
const [verdictFilter, periodFilter] = section.querySelectorAll("select");
const headers = [...section.querySelectorAll("thead th")];
const highlighted = new Set(data.highlighted);
const collator = new Intl.Collator("en", { numeric: true });
let sorted = null; // every row, once a heading has been clicked
let matching = null; // the rows that the search found, the best match first
let limit = PAGE;
let printing = false;

const textOf = (header, row) => (header.cellIndex ? cell(header.dataset.name, row) : names[row]);

function tableRow(row) {
  const cells = headers.map((header) => element("td", header.className, textOf(header, row)));
  return element("tr", `${tone(row)} ${highlighted.has(row) ? "highlighted" : ""}`.trim(), ...cells);
}

function chosenRows() {
  const kept = new Set(sorted && matching);
  const rows = sorted && matching ? sorted.filter((row) => kept.has(row)) : (sorted ?? matching ?? everyRow);
  const [verdict, period] = [verdictFilter.value, periodFilter.value];
  return rows.filter((row) => (!verdict || data.verdicts[row] === verdict) && (!period || data.periods[row] === Number(period)));
}

function show() {
  const rows = printing ? (sorted ?? everyRow) : chosenRows();
  const shown = rows.slice(0, printing ? MOST_PRINTED : limit);
  body.replaceChildren();
  for (const row of shown) body.append(tableRow(row));
  const total = `${count(rows.length)} ${rows.length < everyRow.length ? "matching " : ""}`;
  const part = shown.length < rows.length ? `Showing ${count(shown.length)} of ` : "";
  status.textContent = `${part}${total}${rows.length === 1 ? "row" : "rows"}`;
  more.hidden = !part;
  more.textContent = rows.length <= limit * 10 ? "Show all" : `Show ${count(limit * 10)}`;
}

// Numbers sort by their value, not by what is written, and blanks come last either way.
function sortBy(header) {
  const direction = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  headers.forEach((other) => other.removeAttribute("aria-sort"));
  header.setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
  const isText = header.classList.contains("text");
  const keys = isText ? everyRow.map((row) => textOf(header, row)) : columns.get(header.dataset.name).values;
  const asNumbers = keys.map((key) => (key === "" ? NaN : Number(key)));
  const blank = (row) => keys[row] === "" || Number.isNaN(keys[row]);
  const byValue = everyRow.every((row) => blank(row) || !Number.isNaN(asNumbers[row])); // labels can be numbers too
  const compare = byValue ? (a, b) => Math.sign(asNumbers[a] - asNumbers[b]) || 0 : (a, b) => collator.compare(keys[a], keys[b]);
  sorted = [...everyRow].sort((a, b) => blank(a) - blank(b) || direction * compare(a, b));
  show();
}

function download() {
  const link = Object.assign(element("a"), { href: URL.createObjectURL(csv()), download: "estimates.csv" });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60000);
}

function choose(verdict = "", period = "") {
  const typed = search.value.trim();
  const rows = announce(typed);
  matching = typed ? rows : null;
  [verdictFilter.value, periodFilter.value] = [verdict, period];
  show();
}

function setPrinting(now) {
  if (printing === now) return;
  printing = now;
  fitDrawings(now);
  section.querySelector("details").open = now;
  show();
}

headers.forEach((header) => header.addEventListener("click", () => sortBy(header)));
search.addEventListener("input", () => choose());
[verdictFilter, periodFilter].forEach((filter) => filter.addEventListener("change", show));
more.addEventListener("click", () => {
  limit *= 10;
  show();
});
section.querySelector(".download").addEventListener("click", download);
for (const link of document.querySelectorAll("a[data-verdict]")) {
  link.addEventListener("click", () => {
    search.value = "";
    choose(link.dataset.verdict, link.dataset.period);
  });
}
addEventListener("beforeprint", () => setPrinting(true));
addEventListener("afterprint", () => setPrinting(false));
matchMedia("print").addEventListener("change", (media) => setPrinting(media.matches));
document.querySelectorAll(".scripted").forEach((part) => (part.hidden = false));
section.querySelector(".unscripted")?.remove();
choose();
