/** The server's routes. Paths are relative, so that the page also works under a proxy's prefix. */

import type { MultiPolygon } from "geojson";

export type Bounds = [west: number, south: number, east: number, north: number];

export interface Settings {
  libraries: string;
  basemap: string | null;
}

export interface Layer {
  name: string;
  kind?: Legend["kind"];
  values?: string;
  error?: string;
}

export type Legend =
  | { kind: "classes"; classes: { name: string; colour: string }[] }
  | { kind: "numbers" | "steps"; min: number; max: number; colours: string[] }
  | { kind: "dates"; min: string; max: string; colours: string[] };

export interface LayerTiles {
  name: string;
  maxzoom: number;
  bounds: Bounds;
  focus: Bounds;
  legend: Legend;
}

export interface Column {
  name: string;
  type: string;
  min?: number;
  max?: number;
  values?: string[];
}

export interface PointTiles {
  bounds: Bounds;
  total: number;
  columns: Column[];
}

export type Cell = string | number | bigint | boolean | null;
export type Row = Record<string, Cell>;

export interface Question {
  query: string;
  geometry: MultiPolygon;
}

export async function request(path: string, options?: RequestInit): Promise<Response> {
  const response = await fetch(path, options).catch((error: unknown) => {
    throw options?.signal?.aborted ? error : new Error("The server cannot be reached");
  });
  if (response.ok) return response;
  throw new Error(await causeOf(response, `The server answered ${response.status}`));
}

/** The message in the body of a reply that failed. */
export async function causeOf(body: Blob | Response | undefined, otherwise: string): Promise<string> {
  try {
    return JSON.parse((await body?.text()) ?? "").error ?? otherwise;
  } catch {
    return otherwise;
  }
}

export async function get<Document>(path: string, signal?: AbortSignal): Promise<Document> {
  return (await request(path, { signal })).json();
}

/** A template for MapLibre, whose workers cannot resolve a relative one. */
export function tileUrl(folder: string, ending: string): string {
  return `${new URL(folder, location.href)}/{z}/{x}/{y}${ending}`;
}

export function ask(question: Question, accept: string, signal?: AbortSignal): Promise<Response> {
  const headers = { accept, "content-type": "application/json" };
  return request("query", { method: "POST", headers, body: JSON.stringify(question), signal });
}

export function rowsOf(document: string): Row[] {
  // An exact sum may have more digits than a double. A reviver is slow, so it runs only where one might.
  const exact = (_: string, value: unknown, context?: { source?: string }) =>
    /^-?\d{16,}$/.test(context?.source ?? "") ? BigInt(context?.source ?? "") : value;
  return JSON.parse(document, /:-?\d{16,}[,}]/.test(document) ? exact : undefined).data;
}
