/** The map that both jobs draw on. */

import type { FeatureCollection, GeoJSON, MultiPolygon, Polygon, Position } from "geojson";
import type { GeoJSONSource, LayerSpecification, Map as MapLibre, StyleSpecification } from "maplibre-gl";
import type { GeometryCollection } from "topojson-specification";
import { remember, state } from "./address";
import { type Bounds, causeOf } from "./api";
import { find, notify } from "./dom";
import type { Libraries } from "./libraries";

export type { MapLibre };
export const NOTHING: FeatureCollection = { type: "FeatureCollection", features: [] };
export const MAX_LATITUDE = 85.05;

const LIGHT = { sea: "#d9e5ea", land: "#f6f4ee", border: "#b4b7b0" };
const DARK = { sea: "#0d151c", land: "#212c35", border: "#465561" };

export async function openMap(libraries: Libraries, basemap: string | null): Promise<MapLibre> {
  const { Map: Created, NavigationControl, ScaleControl } = libraries.maplibre;
  const container = find("div", "map");
  const map = new Created({
    container,
    ...(savedView() ?? { center: [0, 20], zoom: 1 }),
    dragRotate: false,
    touchPitch: false,
    maxPitch: 0,
    attributionControl: { compact: true },
  });
  map.touchZoomRotate.disableRotation();
  map.keyboard.disableRotation();
  map.addControl(new NavigationControl({ showCompass: false })).addControl(new ScaleControl());
  map.on("error", async ({ error }) => notify(await causeOf(Reflect.get(error, "body"), error.message)));
  map.on("movestart", () => notify(""));
  map.on("moveend", () => {
    const [{ lat, lng }, zoom] = [map.getCenter().wrap(), map.getZoom()];
    const digits = Math.ceil(2 + zoom / 3);
    remember("view", `${+zoom.toFixed(2)}/${+lat.toFixed(digits)}/${+lng.toFixed(digits)}`);
  });
  map.on("dataloading", () => container.setAttribute("aria-busy", "true"));
  map.on("idle", () => container.setAttribute("aria-busy", "false"));

  const adopt = (style: string | StyleSpecification) =>
    new Promise<boolean>((resolve) => {
      map.once("style.load", () => resolve(true));
      map.once("error", () => resolve(false));
      map.setStyle(style, { diff: false });
    });
  if (!(basemap && (await adopt(basemap)))) await adopt(outlines(libraries));
  return map;
}

export function savedView(): { center: [number, number]; zoom: number } | undefined {
  const [zoom = Number.NaN, lat = Number.NaN, lng = Number.NaN] = (state.get("view") ?? "").split("/").map(Number);
  return Number.isFinite(zoom + lng) && Math.abs(lat) <= 90 ? { center: [lng, lat], zoom } : undefined;
}

export function fit(map: MapLibre, [west, south, east, north]: Bounds, maxZoom = 17): void {
  const onMap = (latitude: number) => Math.max(-MAX_LATITUDE, Math.min(MAX_LATITUDE, latitude));
  map.fitBounds([west, onMap(south), east, onMap(north)], { padding: 24, maxZoom, animate: false });
}

/** Points glow on a dark map, and rasters read better on a light one. A basemap stays as it is. */
export function setDark(map: MapLibre, isDark: boolean): void {
  if (!map.getLayer("outlines-land")) return;
  const { sea, land, border } = isDark ? DARK : LIGHT;
  map.setPaintProperty("outlines-sea", "background-color", sea);
  map.setPaintProperty("outlines-land", "fill-color", land);
  map.setPaintProperty("outlines-border", "line-color", border);
}

export function setData(map: MapLibre, source: string, data: GeoJSON): void {
  map.getSource<GeoJSONSource>(source)?.setData(data);
}

/** Adds a layer with a source of its own, of the same name. */
export function add(map: MapLibre, layer: object & Pick<LayerSpecification, "id" | "type">, below?: string): void {
  map.addLayer(layer as LayerSpecification, below);
}

export function remove(map: MapLibre, id: string): void {
  if (map.getLayer(id)) map.removeLayer(id).removeSource(id);
}

function outlines({ topojson, atlas }: Libraries): StyleSpecification {
  const countries = topojson.feature(atlas, atlas.objects.countries as GeometryCollection);
  const polygons = (countries as FeatureCollection<Polygon | MultiPolygon>).features.flatMap(({ geometry }) =>
    geometry.type === "Polygon" ? [geometry.coordinates] : geometry.coordinates,
  );
  const features = polygons.map((rings) => ({
    type: "Feature" as const,
    properties: null,
    geometry: { type: "Polygon" as const, coordinates: flattened(rings) },
  }));
  return {
    version: 8,
    transition: { duration: 0 },
    sources: { outlines: { type: "geojson", data: { ...NOTHING, features }, maxzoom: 8 } },
    layers: [
      { id: "outlines-sea", type: "background", paint: { "background-color": LIGHT.sea } },
      { id: "outlines-land", type: "fill", source: "outlines", paint: { "fill-color": LIGHT.land } },
      {
        id: "outlines-border",
        type: "line",
        source: "outlines",
        paint: { "line-color": LIGHT.border, "line-width": 0.6 },
      },
    ],
  };
}

/** The atlas is drawn on a sphere: its rings jump at the antimeridian, and Antarctica's go around the pole. */
function flattened(rings: Position[][]): Position[][] {
  const unwrapped = rings.map((ring) => {
    let previous = rings[0]?.[0]?.[0] ?? 0;
    return ring.map(([x = 0, y = 0]): [number, number] => {
      previous = x + 360 * Math.round((previous - x) / 360);
      return [previous, y];
    });
  });
  const ends = (ring: [number, number][]) => [ring[0]?.[0] ?? 0, ring.at(-1)?.[0] ?? 0] as const;
  const coast = unwrapped.findLast((ring) => Math.abs(ends(ring)[0] - ends(ring)[1]) > 180);
  if (!coast) return unwrapped;
  const [first, last] = ends(coast);
  return [[...coast, [last, -90], [first, -90], ...coast.slice(0, 1)]];
}
