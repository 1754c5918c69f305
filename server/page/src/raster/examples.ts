/** Queries that fit the layers on the map. */

import type { Layer, LayerTiles } from "../api";

export interface Example {
  title: string;
  query: string;
}

/** A name with `__` or a digit is no keyword. Any other might be, such as `order` or `user`. */
export function sqlName(name: string): string {
  return /^[a-z_]\w*$/i.test(name) && /__|\d/.test(name) ? name : `"${name.replaceAll('"', '""')}"`;
}

export function examplesFor(shown: LayerTiles[], all: Layer[]): Example[] {
  const topFirst = shown.map(({ name, legend }) => ({ name, kind: legend.kind })).reverse();
  const first = (...kinds: Layer["kind"][]) => [...topFirst, ...all].find(({ kind }) => kinds.includes(kind))?.name;
  const [steps, classes, dates, numbers] = [first("steps"), first("classes"), first("dates"), first("numbers")];
  const top = topFirst[0]?.name ?? first("steps", "classes", "dates", "numbers");
  const examples: (Example & { layer: string })[] = [];
  const offer = (layer: string | undefined, title: string, lines: (name: string) => string[]) => {
    if (layer) examples.push({ layer, title: `${title} ${layer}`, query: lines(sqlName(layer)).join("\n") });
  };
  const area = "SUM(area__ha) AS hectares";

  for (const key of [steps, classes]) {
    offer(key, "Area by", (name) => [`SELECT ${name},`, `  ${area}`, "FROM data", `GROUP BY ${name}`]);
  }
  offer(dates, "Area by month of", (name) => [
    `SELECT to_char(${name}, '%Y-%m') AS month,`,
    `  ${area}`,
    `FROM ${name}`,
    "GROUP BY 1",
  ]);
  offer(numbers, "Statistics of", (name) => [
    "SELECT COUNT(*) AS pixels,",
    `  MIN(${name}) AS least,`,
    `  AVG(${name}) AS mean,`,
    `  MAX(${name}) AS greatest`,
    `FROM ${name}`,
  ]);
  const legend = shown.find(({ name }) => name === numbers)?.legend;
  if (legend?.kind === "numbers" && legend.max > legend.min) {
    const width = +((legend.max - legend.min) / 20).toPrecision(1);
    offer(numbers, "Histogram of", (name) => [
      `SELECT floor(${name} / ${width}) * ${width} AS bin,`,
      `  ${area}`,
      `FROM ${name}`,
      "GROUP BY 1",
    ]);
  }
  offer(dates ?? top, "Pixels of", (name) => [`SELECT latitude, longitude, ${name}`, `FROM ${name}`, "LIMIT 5000"]);
  return examples.sort((a, b) => Number(b.layer === top) - Number(a.layer === top));
}
