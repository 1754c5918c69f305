/** Shapes from files, links and clicks. The server judges their rings. */

import type { GeoJSON, MultiPolygon, Position } from "geojson";
import type { Bounds } from "../api";
import { messageOf } from "../dom";

/** All the polygons of a GeoJSON file as one shape, as `quadrat query --geometry` takes them. */
export async function readShape(file: File): Promise<MultiPolygon> {
  const bytes = new Uint8Array(await file.arrayBuffer());
  const encoding = { 255: "utf-16le", 254: "utf-16be" }[bytes[0] ?? 0];
  try {
    return shapeOf(polygonsOf(JSON.parse(new TextDecoder(encoding).decode(bytes))));
  } catch (error) {
    const cause = error instanceof SyntaxError || error instanceof TypeError ? "it is not GeoJSON: " : "";
    throw new Error(`${file.name}: ${cause}${messageOf(error)}`);
  }
}

export function shapeOf(coordinates: Position[][][]): MultiPolygon {
  const positions = coordinates.flat(2);
  if (positions.length === 0) throw new Error("it holds no polygon");
  const isDegrees = ([x, y]: Position) => Math.abs(x ?? Number.NaN) <= 540 && Math.abs(y ?? Number.NaN) <= 90;
  if (!positions.every(isDegrees)) throw new Error("its coordinates are not longitude and latitude");
  return { type: "MultiPolygon", coordinates };
}

/** A ring as the map reports it, which may be on a copy of the world and has digits that mean nothing. */
export function ringShape(corners: Position[]): MultiPolygon {
  const longitudes = corners.map(([x = 0]) => x);
  const shift = 360 * Math.round((Math.min(...longitudes) + Math.max(...longitudes)) / 720);
  const ring = [...corners, ...corners.slice(0, 1)].map(([x = 0, y = 0]) => [+(x - shift).toFixed(6), +y.toFixed(6)]);
  return { type: "MultiPolygon", coordinates: [[ring]] };
}

export function boundsOf({ coordinates }: MultiPolygon): Bounds {
  let [west, south, east, north] = [Infinity, Infinity, -Infinity, -Infinity];
  for (const [x = 0, y = 0] of coordinates.flat(2)) {
    [west, south, east, north] = [Math.min(west, x), Math.min(south, y), Math.max(east, x), Math.max(north, y)];
  }
  return [west, south, east, north];
}

function polygonsOf(object: GeoJSON & { crs?: unknown }): Position[][][] {
  // GeoJSON's first edition, which QGIS still writes, could name any CRS.
  const crs = object.crs ? JSON.stringify(object.crs) : "CRS84";
  if (!/CRS84|\b4326\b/i.test(crs)) throw new Error("it is not in WGS84; export it as EPSG:4326");
  switch (object.type) {
    case "FeatureCollection":
      return object.features.flatMap(polygonsOf);
    case "GeometryCollection":
      return object.geometries.flatMap(polygonsOf);
    case "Feature":
      if (!object.geometry) throw new Error("a feature has no geometry");
      return polygonsOf(object.geometry);
    case "Polygon":
      return [object.coordinates];
    case "MultiPolygon":
      return object.coordinates;
    default:
      throw new Error(`it holds ${object.type ? `a ${object.type}` : "an object with no type"}, which is no area`);
  }
}
