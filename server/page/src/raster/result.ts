/** An answer as a table, a chart, dots on the map and a file. */

import { ask, type Question, type Row } from "../api";
import { counted, find, make, messageOf } from "../dom";
import { type MapLibre, NOTHING, setData } from "../map";
import { formatter, isNumeric } from "./cells";
import { drawChart } from "./chart";

const MAX_TABLE_ROWS = 500;
const MAX_DOTS = 100_000;

export class Result {
  private section = find("section", "result");

  constructor(private map: MapLibre) {
    map.addSource("dots", { type: "geojson", data: NOTHING });
    map.addLayer({
      id: "dots",
      type: "circle",
      source: "dots",
      paint: {
        "circle-color": "#1d5fe0",
        "circle-radius": ["interpolate", ["linear"], ["zoom"], 10, 2, 16, 5],
        "circle-stroke-color": "#fff",
        "circle-stroke-width": ["interpolate", ["linear"], ["zoom"], 12, 0, 15, 1],
      },
    });
    find("button", "close").onclick = () => {
      this.clear();
      find("button", "run").focus({ preventScroll: true });
    };
  }

  clear(): void {
    this.section.hidden = true;
    setData(this.map, "dots", NOTHING);
  }

  show(question: Question, rows: Row[], elapsedMs: number): void {
    const columns = Object.keys(rows[0] ?? {});
    const places = rows.flatMap(({ longitude: x, latitude: y }) =>
      typeof x === "number" && typeof y === "number" ? [[x, y]] : [],
    );
    const time = elapsedMs < 1000 ? `${Math.round(elapsedMs)} ms` : `${(elapsedMs / 1000).toFixed(1)} s`;
    const notes = [
      `${counted(rows.length, "row")} in ${time}`,
      ...(rows.length > MAX_TABLE_ROWS ? [`the table shows the first ${MAX_TABLE_ROWS}`] : []),
      ...(places.length > MAX_DOTS ? [`the map shows the first ${MAX_DOTS.toLocaleString()}`] : []),
    ];
    this.section.hidden = false;
    find("span", "summary").textContent = notes.join("; ");
    find("button", "download").onclick = () => download(question);
    find("div", "table").replaceChildren(table(columns, rows.slice(0, MAX_TABLE_ROWS)));
    find("div", "table").tabIndex = 0;
    const isGrouped = places.length === 0 && /\bgroup\s+by\b/i.test(question.query);
    drawChart(find("figure", "chart"), columns, isGrouped ? rows : []);
    setData(this.map, "dots", { type: "MultiPoint", coordinates: places.slice(0, MAX_DOTS) });
    this.section.scrollIntoView({ block: "nearest" });
  }
}

function table(names: string[], rows: Row[]): HTMLElement {
  if (rows.length === 0) return make("p", {}, "No pixel in the zone matches.");
  const columns = names.map((name) => ({
    name,
    format: formatter(name, rows),
    className: isNumeric(name, rows) ? "number" : "",
  }));
  const head = columns.map(({ name, className }) => make("th", { className, scope: "col" }, name));
  // The title has every digit.
  const cells = (row: Row) =>
    columns.map(({ name, format, className }) => make("td", { className, title: `${row[name]}` }, format(row)));
  const body = rows.map((row) => make("tr", {}, ...cells(row)));
  return make("table", {}, make("thead", {}, make("tr", {}, ...head)), make("tbody", {}, ...body));
}

/** The server writes the file, so that it is the one that `quadrat query` writes. */
async function download(question: Question): Promise<void> {
  const button = find("button", "download");
  button.disabled = true;
  try {
    const href = URL.createObjectURL(await (await ask(question, "text/csv")).blob());
    make("a", { href, download: "quadrat.csv" }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  } catch (error) {
    find("p", "sql-error").textContent = messageOf(error);
  }
  button.disabled = false;
}
