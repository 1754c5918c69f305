/** Draws a polygon corner by corner, with a pointer or with keys. */

import type { Feature, Geometry, MultiPolygon, Position } from "geojson";
import type { LngLat, MapMouseEvent } from "maplibre-gl";
import { type MapLibre, NOTHING, setData } from "../map";
import { ringShape } from "./geojson";

/** A click this near the first or last corner closes the shape. */
const SNAP_PX = matchMedia("(pointer: coarse)").matches ? 22 : 10;

export class Sketch {
  private corners: Position[] = [];
  private ended = new AbortController();

  /** `onEnd` gets no shape if the sketch was given up. */
  constructor(
    private map: MapLibre,
    private onEnd: (shape?: MultiPolygon) => void,
  ) {
    const { signal } = this.ended;
    const subscriptions = [
      map.on("click", (event) => this.click(event)),
      map.on("mousemove", ({ lngLat }) => this.show(lngLat)),
      map.on("move", () => this.show(map.getCenter())),
    ];
    signal.onabort = () => {
      for (const subscription of subscriptions) subscription.unsubscribe();
    };
    map.getCanvas().addEventListener("keydown", (event) => this.press(event), { signal });
    addEventListener("keydown", ({ key }) => key === "Escape" && this.end(), { signal });
    map.doubleClickZoom.disable();
    map.getContainer().classList.add("drawing");
    map.getCanvas().focus();
  }

  finish(): void {
    this.end(this.corners.length >= 3 ? ringShape(this.corners) : undefined);
  }

  end(shape?: MultiPolygon): void {
    this.ended.abort();
    this.map.getContainer().classList.remove("drawing");
    // The second half of a double click is still to come.
    setTimeout(() => this.map.doubleClickZoom.enable(), 500);
    setData(this.map, "sketch", NOTHING);
    this.onEnd(shape);
  }

  private click({ point, lngLat }: MapMouseEvent): void {
    const isNear = (corner?: Position) => corner && this.map.project(corner as [number, number]).dist(point) < SNAP_PX;
    if (!isNear(this.corners[0]) && !isNear(this.corners.at(-1))) this.corners.push(lngLat.toArray());
    else if (this.corners.length >= 3) {
      this.finish();
      return;
    }
    this.show(lngLat);
  }

  private press(event: KeyboardEvent): void {
    if (![" ", "Backspace", "Enter"].includes(event.key)) return;
    event.preventDefault();
    if (event.key === " ") this.corners.push(this.map.getCenter().toArray());
    if (event.key === "Backspace") this.corners.pop();
    if (event.key === "Enter") this.finish();
    else this.show(this.map.getCenter());
  }

  private show(pointer: LngLat): void {
    const feature = (geometry: Geometry): Feature => ({ type: "Feature", properties: null, geometry });
    const outline = [...this.corners, pointer.toArray(), ...this.corners.slice(0, 1)];
    const features = [
      feature({ type: "LineString", coordinates: outline }),
      feature({ type: "MultiPoint", coordinates: this.corners }),
    ];
    setData(this.map, "sketch", this.corners.length > 0 ? { ...NOTHING, features } : NOTHING);
  }
}
