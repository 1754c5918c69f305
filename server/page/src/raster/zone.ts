/** The zone of the query: drawn, dropped as a file, or the map's view. */

import type { MultiPolygon } from "geojson";
import { remember, state } from "../address";
import { counted, find, messageOf } from "../dom";
import { fit, type MapLibre, NOTHING, setData } from "../map";
import { boundsOf, readShape, ringShape, shapeOf } from "./geojson";
import { Sketch } from "./sketch";

/** From the bottom up. */
export const ZONE_LAYERS = ["zone-casing", "zone-line", "sketch-casing", "sketch-line", "sketch-corners"] as const;
/** A longer link would not survive mail and chat. */
const MAX_LINK_CHARACTERS = 16_000;
const INK = "#10201f";

export class Zone {
  shape?: MultiPolygon;
  private sketch?: Sketch;
  private isActive = false;
  private draw = find("button", "draw");
  private error = find("p", "zone-error");

  constructor(
    private map: MapLibre,
    private onChange: (shape?: MultiPolygon) => void,
  ) {
    for (const source of ["zone", "sketch"]) {
      const line = { type: "line", source, layout: { "line-join": "round" } } as const;
      map.addSource(source, { type: "geojson", data: NOTHING });
      map.addLayer({ ...line, id: `${source}-casing`, paint: { "line-color": "#fff", "line-width": 5 } });
      map.addLayer({ ...line, id: `${source}-line`, paint: { "line-color": INK, "line-width": 2 } });
    }
    map.addLayer({
      id: "sketch-corners",
      type: "circle",
      source: "sketch",
      filter: ["==", ["geometry-type"], "Point"],
      paint: { "circle-color": "#fff", "circle-stroke-color": INK, "circle-stroke-width": 2 },
    });

    const picker = find("input", "file");
    this.draw.onclick = () => (this.sketch ? this.sketch.finish() : this.startSketch());
    find("button", "clear").onclick = () => this.change(undefined);
    find("button", "open").onclick = () => picker.click();
    picker.onchange = async () => {
      await this.open(picker.files?.[0]);
      picker.value = "";
    };
    this.acceptDrops();
    try {
      if (state.has("zone")) this.shape = shapeOf(JSON.parse(state.get("zone") ?? ""));
    } catch {
      this.error.textContent = "The link's zone is damaged. It may have been cut short.";
    }
  }

  setActive(isActive: boolean): void {
    this.isActive = isActive;
    this.sketch?.end();
    this.show();
  }

  /** With no zone, what the map shows becomes it. */
  shapeOrView(): MultiPolygon {
    this.sketch?.finish();
    if (this.shape) return this.shape;
    const [[left = 0, south = 0] = [], [right = 0, north = 0] = []] = this.map.getBounds().toArray();
    const [west, east] = right - left >= 360 ? [-180, 180] : [left, right];
    const corners = [west, east, east, west].map((x, index) => [x, index < 2 ? south : north]);
    const view = ringShape(corners);
    this.set(view);
    return view;
  }

  private startSketch(): void {
    this.change(undefined);
    this.sketch = new Sketch(this.map, (shape) => {
      this.sketch = undefined;
      this.change(shape);
    });
    this.show();
  }

  private async open(file?: File): Promise<void> {
    if (!file) return;
    try {
      const shape = await readShape(file);
      this.change(shape);
      fit(this.map, boundsOf(shape));
    } catch (cause) {
      this.error.textContent = messageOf(cause);
    }
  }

  private acceptDrops(): void {
    for (const name of ["dragover", "dragleave", "drop"] as const) {
      addEventListener(name, (event) => {
        if (!this.isActive || !event.dataTransfer?.types.includes("Files")) return;
        event.preventDefault();
        document.body.classList.toggle("dropping", name === "dragover");
        if (name === "drop") this.open(event.dataTransfer.files[0]);
      });
    }
  }

  private change(shape?: MultiPolygon): void {
    this.sketch?.end();
    this.set(shape);
    this.onChange(shape);
  }

  private set(shape?: MultiPolygon): void {
    this.shape = shape;
    this.error.textContent = "";
    const text = shape ? JSON.stringify(shape.coordinates) : "";
    remember("zone", ...(text && text.length <= MAX_LINK_CHARACTERS ? [text] : []));
    this.show();
  }

  private show(): void {
    setData(this.map, "zone", (this.isActive && this.shape) || NOTHING);
    this.draw.textContent = this.sketch ? "Finish shape" : "Draw a shape";
    find("button", "clear").disabled = !this.shape && !this.sketch;
    find("p", "zone-note").textContent = this.note();
  }

  private note(): string {
    if (this.sketch) {
      return "Click each corner, and the first again to finish. Or move with the arrow keys, and press Space for a corner and Enter to finish.";
    }
    if (!this.shape) return "Draw one, or drop a GeoJSON file. Without one, the query runs on the map's view.";
    const { coordinates } = this.shape;
    const corners = coordinates.flat().reduce((count, ring) => count + ring.length - 1, 0);
    const inLink = state.has("zone") ? "" : " That is too many for the link to hold.";
    return `${counted(coordinates.length, "polygon")} with ${counted(corners, "corner")}.${inLink}`;
  }
}
