// Finds groups by name, and says how the best match did.
const LETTERS = { ß: "ss", æ: "ae", œ: "oe", ø: "o", đ: "d", ð: "d", ł: "l", ı: "i", þ: "th" };
const found = document.getElementById("found");

function fold(text) {
  const bare = text.replace(/['’‘`´ʼʻ]/g, "").normalize("NFKD").replace(/[\u0300-\u036f]/g, "").toLowerCase();
  return bare.replace(/[ßæœøđðłıþ]/g, (letter) => LETTERS[letter]).replace(/[\s.,;:_/()·–—-]+/g, " ").trim();
}

const escaped = (text) => text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
const TITLE = new RegExp(`(?<=^|\\s)((?:${data.words.titles.map(escaped).join("|")})\\s+)`, "i");
const APPENDED = /\s+(#\d+|\(\+\d+\))$/; // a figure numbers names that look alike, and counts those it has no room for
const GAP = "(?!(?<=\\d)\\d).*(?<!\\d(?=\\d))"; // any text that splits no number, so that "…1…" is not 11

// The page may put a title before a label, as in "School 3427", and "…" for part of a long one.
function asPrinted(typed) {
  const pieces = typed.split(TITLE).map((piece) => escaped(piece).replace(/\s+/g, "\\s+").replace(/…+/g, GAP));
  return new RegExp(`^${pieces.map((piece, place) => (place % 2 ? `(?:${piece})?` : piece)).join("")}$`, "i");
}

// A search of these names. It gives their places in tiers: the whole name, one of its labels, whole words, the starts
// of words, and anywhere. Titles are left out only if nothing is found with them.
function finder(known, labels = []) {
  let folded;
  return (typed) => {
    folded ??= known.map((name) => ` ${fold(name)} `);
    const bare = typed.replace(APPENDED, "");
    const [query, printed] = [fold(typed), asPrinted(bare)];
    const untitled = fold(bare.split(TITLE).filter((_, place) => place % 2 === 0).join(""));
    const isPrinted = (row) => printed.test(known[row]);
    const tiersFor = (text) => {
      const words = text.split(" ");
      const tests = [
        (row) => known[row] === typed,
        (row) => folded[row] === ` ${query} ` && query,
        isPrinted,
        (row) => labels.some((column) => printed.test(column[row]) || fold(column[row]) === text),
        (row) => words.every((word) => folded[row].includes(` ${word} `)),
        (row) => words.every((word) => folded[row].includes(` ${word}`)),
        () => true,
      ];
      const tiers = tests.map(() => []);
      known.forEach((name, row) => {
        const holds = text ? words.every((word) => folded[row].includes(word)) : name.includes(typed);
        if (holds || isPrinted(row)) tiers[tests.findIndex((test) => test(row))].push(row);
      });
      return tiers.filter((tier) => tier.length);
    };
    const tiers = tiersFor(query);
    return tiers.length || untitled === query ? tiers : tiersFor(untitled);
  };
}

const inGroups = finder(groupNames, groupLabels[1] && groupLabels);
const inPeriods = finder(names, data.labels);
const inLevels = finder(data.levels.names);

// Periods count only when the groups' own names give nothing, so that "Store 2" does not find every store in 2024.
function matches(typed) {
  const named = data.periods && typed.includes(" · ") && asPrinted(typed);
  if (named && names.some((name) => named.test(name))) return inPeriods(typed);
  const tiers = inGroups(typed);
  return tiers.length || !data.periods ? tiers : inPeriods(typed);
}

const title = (name) => element("strong", "", element("bdi", "", name));
const periodOf = (row) => data.words.periods[data.periods[row]];
const isForecast = (row) => data.verdicts[row] === "forecast";

function value(row, interval = `${data.words.level} interval `) {
  const [estimate, lower, upper] = ["estimate", "lower", "upper"].map((name) => cell(name, row));
  if (!estimate) return ["no estimate"];
  return [element("strong", "", estimate + data.words.points), lower === upper ? "" : ` (${interval}${lower} to ${upper})`];
}

function standing(row) {
  const [rank, verdict] = [cell("rank", row), data.verdicts[row]];
  const against = `${verdict ? `clearly ${verdict}` : "not clearly different from"} ${data.words.mark}`;
  const words = verdict === "not tested" ? `${verdict}${cell("raw", row) ? "" : ", since it has no data"}` : against;
  return [...value(row), rank && `, rank ${rank}`, ", ", element("span", tone(row), words), ". "];
}

// The group's forecast for every period ahead, then its latest period or the one that was asked for.
function overTime(row) {
  const own = everyRow.filter((other) => groupNames[other] === groupNames[row]);
  const past = isForecast(row) ? own.find((other) => !isForecast(other)) : row;
  const forecasts = own.filter(isForecast).flatMap((ahead, place) => {
    const parts = [`for ${periodOf(ahead)}, `, ...(place ? value(ahead, "") : value(ahead))];
    return [place ? "; " : "forecast ", element("span", place ? "unbroken" : "", ...parts)];
  });
  const scope = forecasts.length ? [".", element("small", "", data.words.forecast)] : [];
  const latest = past === undefined ? [] : [`${scope.length ? "In" : "in"} ${periodOf(past)}, `, ...standing(past)];
  return [...forecasts, ...scope, ...latest];
}

function describe(rows) {
  const [row] = rows;
  const parts = [title(groupNames[row]), ": ", ...(data.periods ? overTime(row) : standing(row))];
  const more = data.periods ? `${count(rows.length)} rows` : `${count(rows.length - 1)} more`;
  if (rows.length > 1) parts.push(Object.assign(element("a", "", `${more} in the table`), { href: "#groups" }));
  return parts;
}

// Says what was found, and returns its rows, the best match first.
function announce(typed) {
  const tiers = typed ? matches(typed) : [];
  const rows = tiers.flat();
  const level = typed ? inLevels(typed)[0]?.[0] : undefined;
  const isLevel = level !== undefined && (!rows.length || asPrinted(typed).test(data.levels.names[level]));
  found.replaceChildren(...(rows.length ? describe(rows) : typed && !isLevel ? ["Nothing has that name."] : []));
  if (isLevel) found.append(rows.length ? element("br") : "", title(data.levels.names[level]), `: ${data.levels.sentences[level]}.`);
  document.documentElement.style.scrollPaddingTop = `${found.parentElement.offsetHeight}px`; // links land below the answer
  markFigures(tiers[0] ?? []);
  return rows;
}
