/** The second job: a map of points, as pixels or hexagons, under filters. */

import type { Point } from "maplibre-gl";
import { remember, state } from "../address";
import { get, type PointTiles, tileUrl } from "../api";
import { choice, counted, find, make, messageOf, styled } from "../dom";
import { ramp, showLegend, swatches } from "../legend";
import type { Job } from "../main";
import { add, fit, type MapLibre, remove } from "../map";
import { Filters } from "./filters";

/** The server's `classic.point` style. */
const PIXEL_CLASSES = [
  { name: "≤10", colour: "#ffff00" },
  { name: "≤100", colour: "#ffcc00" },
  { name: "≤1k", colour: "#ff9900" },
  { name: "≤10k", colour: "#ff6600" },
  { name: "≤100k", colour: "#d60a00" },
  { name: "more", colour: "#c2002d" },
];
/** One for each power of ten. */
const HEXAGON_COLOURS = ["#433e85", "#2a7f9e", "#3fbf8a", "#d6e546", "#fda43c", "#f0433d"];
const HEXAGON_LABELS = ["1", "10", "100", "1k", "10k", "100k"];

export function explorePoints(map: MapLibre, sources: string[]): Job {
  const [menu, total, error] = [find("select", "source"), find("p", "total"), find("p", "filter-error")];
  let isHexagons = state.get("mode") === "hexagons";
  let loading: AbortController | undefined;
  let all = 0;

  const path = () => `points/${encodeURIComponent(menu.value)}`;
  const restart = () => {
    loading?.abort();
    loading = new AbortController();
    return loading.signal;
  };
  const erase = () => {
    point(undefined);
    if (map.getLayer("picked")) map.removeLayer("picked");
    remove(map, "points");
    map.getContainer().classList.remove("hexagons");
    showLegend([]);
  };
  const redraw = async () => {
    const [signal, query] = [restart(), filters.query()];
    try {
      const matching = await get<PointTiles>(`${path()}.json?${query}`, signal);
      erase();
      (isHexagons ? drawHexagons : drawPixels)(map, path(), query);
      const rest = query ? ` of ${counted(all, "record")}` : ` record${all === 1 ? "" : "s"}`;
      total.replaceChildren(make("strong", {}, matching.total.toLocaleString()), rest);
      error.textContent = "";
    } catch (cause) {
      if (signal.aborted) return;
      // What was on the map no longer answers to the controls.
      erase();
      total.replaceChildren();
      error.textContent = messageOf(cause);
    }
  };
  const open = async (shouldFit: boolean) => {
    const signal = restart();
    const source = await get<PointTiles>(`${path()}.json`, signal).catch((cause: unknown) => {
      if (!signal.aborted) error.textContent = messageOf(cause);
    });
    if (!source) return;
    all = source.total;
    filters.build(source.columns);
    if (shouldFit) fit(map, source.bounds, 12);
    await redraw();
  };

  const tooltip = find("p", "tooltip");
  const point = (at?: Point) => {
    if (!map.getLayer("picked")) return;
    const cell = at && map.queryRenderedFeatures(at, { layers: ["points"] })[0]?.properties;
    map.setFilter("picked", ["==", ["get", "h3"], cell?.h3 ?? ""]);
    tooltip.replaceChildren(...(cell ? [make("strong", {}, counted(cell.total, "record")), `\n${cell.h3}`] : []));
    if (at) styled(tooltip, { left: `clamp(70px, ${at.x}px, 100% - 70px)`, top: `${at.y < 70 ? at.y + 80 : at.y}px` });
  };
  map.on("mousemove", (event) => point(event.point));
  map.on("click", (event) => point(event.point));
  map.on("mouseout", () => point(undefined));
  map.on("movestart", () => point(undefined));
  // Keys have no pointer, so they read the hexagon at the middle of the map.
  map.on(
    "moveend",
    ({ originalEvent }) => originalEvent instanceof KeyboardEvent && point(map.project(map.getCenter())),
  );

  const filters = new Filters(redraw);
  menu.append(...sources.map((name) => make("option", { value: name, selected: name === state.get("source") }, name)));
  menu.onchange = () => {
    remember("source", menu.value);
    filters.forget();
    open(true);
  };
  choice(find("fieldset", "modes"), isHexagons ? "hexagons" : "pixels", (mode) => {
    isHexagons = mode === "hexagons";
    remember("mode", mode);
    redraw();
  });
  return {
    enter: open,
    leave() {
      loading?.abort();
      erase();
    },
  };
}

function drawPixels(map: MapLibre, path: string, query: string): void {
  // Each is drawn larger than a screen pixel, so that a lone record can be seen.
  const tiles = [tileUrl(path, `.png?size=256&style=classic.point${query && `&${query}`}`)];
  const paint = { "raster-resampling": "nearest", "raster-fade-duration": 0 };
  const layer = { id: "points", type: "raster" as const, source: { type: "raster", tiles, tileSize: 384 }, paint };
  add(map, layer);
  showLegend([swatches("Records in a pixel", PIXEL_CLASSES)]);
}

function drawHexagons(map: MapLibre, path: string, query: string): void {
  const cells = { source: "points", "source-layer": "occurrence" };
  const stops = HEXAGON_COLOURS.flatMap((colour, power) => [power, colour]);
  map.addSource("points", { type: "vector", tiles: [tileUrl(`${path}/h3`, `.mvt?${query}`)], maxzoom: 20 });
  map.addLayer({
    ...cells,
    id: "points",
    type: "fill",
    paint: {
      "fill-color": ["interpolate", ["linear"], ["log10", ["get", "total"]], ...stops],
      "fill-opacity": 0.9,
      "fill-outline-color": "#0d151c66",
    },
  });
  map.addLayer({
    ...cells,
    id: "picked",
    type: "line",
    filter: false,
    paint: { "line-color": "#fff", "line-width": 2 },
  });
  map.getContainer().classList.add("hexagons");
  showLegend([ramp("Records in a hexagon", HEXAGON_COLOURS, HEXAGON_LABELS)]);
}
