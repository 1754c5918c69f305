/** A bar chart of a grouped result. */

import type { Row } from "../api";
import { make, styled } from "../dom";
import { formatter, isNumeric } from "./cells";

const MAX_BARS = 400;
/** Up to this many named groups get a line each, where their names have room. */
const MAX_LINES = 40;
const CHARACTER_PX = 7;

interface Bar {
  label: string;
  value: number;
  text: string;
}

export function drawChart(figure: HTMLElement, columns: string[], rows: Row[]): void {
  figure.replaceChildren();
  if (rows.length < 2 || rows.length > MAX_BARS) return;
  // Keys come first in a result, and it takes all of them to tell its rows apart.
  const tellsApart = (count: number) =>
    new Set(
      rows.map((row) =>
        columns
          .slice(0, count)
          .map((name) => `${row[name]}\n`)
          .join(),
      ),
    ).size === rows.length;
  const keys = columns.slice(0, 1 + columns.findIndex((_, index) => tellsApart(index + 1)));
  const measures = columns.slice(keys.length).filter((name) => isNumeric(name, rows));
  if (keys.length === 0 || measures[0] === undefined) return;

  const labels = keys.map((key) => formatter(key, rows));
  const isOrdered = rows.every((row) => /^-?\d/.test(`${row[keys[0] ?? ""]}`)) && keys.length === 1;
  const menu = make(
    "select",
    { ariaLabel: "Column to chart" },
    ...measures.map((name) => make("option", { value: name }, name)),
  );
  const caption = make("figcaption", {}, measures.length > 1 ? menu : measures[0], ` by ${keys.join(", ")}`);
  figure.append(caption, make("div"));
  const draw = () => {
    const format = formatter(menu.value, rows);
    const bars = rows.map((row) => ({
      label: labels.map((label) => label(row)).join(", "),
      value: Number(row[menu.value]),
      text: format(row),
    }));
    const plot = isOrdered || bars.length > MAX_LINES ? upright(bars, figure.clientWidth) : lines(bars);
    figure.lastChild?.replaceWith(Object.assign(plot, { role: "img", ariaLabel: "Bar chart of the table's rows" }));
  };
  menu.onchange = draw;
  draw();
}

function lines(bars: Bar[]): HTMLElement {
  const share = scale(bars.map(({ value }) => value));
  const line = (bar: Bar) => [
    make("span", { title: bar.label }, bar.label),
    track(bar, share),
    make("span", { className: "number" }, bar.text),
  ];
  return make("div", { className: "lines" }, ...bars.flatMap(line));
}

function upright(bars: Bar[], widthPx: number): HTMLElement {
  const ticks = ticksOver(bars.map(({ value }) => value));
  const share = scale(ticks);
  const short = new Intl.NumberFormat([], { notation: "compact", maximumSignificantDigits: 3 });
  const rules = ticks.map((tick) =>
    styled(make("div", { className: "rule" }, make("span", {}, short.format(tick))), { "--from": `${share(tick)}%` }),
  );
  const labelPx = CHARACTER_PX * (2 + Math.max(...bars.map(({ label }) => label.length)));
  const every = Math.ceil((bars.length * labelPx) / Math.max(100, widthPx - 60));
  const tracks = bars.map((bar, index) => track(bar, share, ...(index % every ? [] : [make("span", {}, bar.label)])));
  return make("div", { className: "columns" }, ...rules, ...tracks);
}

function track({ label, value, text }: Bar, share: (value: number) => number, ...more: HTMLElement[]): HTMLElement {
  const [zero, end] = [share(0), share(value)];
  const extent = { "--from": `${Math.min(zero, end)}%`, "--size": `${Math.abs(end - zero)}%` };
  const bar = styled(make("div", { className: "bar" }), extent);
  return make("div", { className: "track", title: `${label}: ${text}` }, bar, ...more);
}

/** A value's place in percent, on an axis that holds zero and all of `values`. */
function scale(values: number[]): (value: number) => number {
  const [low, high] = [Math.min(0, ...values), Math.max(0, ...values)];
  return (value) => (100 * (value - low)) / (high - low || 1);
}

function ticksOver(values: number[]): number[] {
  const [low, high] = [Math.min(0, ...values), Math.max(0, ...values)];
  const rough = (high - low || 1) / 5;
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * ([1, 2, 5].find((multiple) => multiple * unit >= rough) ?? 10);
  const first = Math.floor(low / step);
  return Array.from({ length: 1 + Math.ceil(high / step) - first }, (_, index) => (first + index) * step);
}
