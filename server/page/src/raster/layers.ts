/** The list of layers, and those of them that are on the map. */

import { remember, state } from "../address";
import { type Bounds, get, type Layer, type LayerTiles, tileUrl } from "../api";
import { find, make, messageOf, notify } from "../dom";
import { ramp, showLegend, swatches } from "../legend";
import { add, fit, type MapLibre, remove } from "../map";
import { ZONE_LAYERS } from "./zone";

/** A list longer than this gets a search box. */
const SHORT_LIST = 12;

export class LayerList {
  onChange: (shown: LayerTiles[]) => void = () => {};
  /** From the bottom of the map to the top. */
  private ticked: string[];
  private drawn: string[] = [];
  private loading?: AbortController;

  constructor(
    private map: MapLibre,
    layers: Layer[],
    onPick: (name: string) => void,
  ) {
    const names = layers.filter(({ kind }) => kind).map(({ name }) => name);
    this.ticked = state.has("layer") ? names.filter((name) => state.getAll("layer").includes(name)) : opening(layers);
    this.ticked.sort((a, b) => state.getAll("layer").indexOf(a) - state.getAll("layer").indexOf(b));
    const items = layers.map(({ name, values, error }) => {
      const box = make("input", { type: "checkbox", checked: this.ticked.includes(name), disabled: Boolean(error) });
      box.setAttribute("aria-label", `Show ${name}`);
      box.onchange = () => this.toggle(name, box.checked);
      const button = make("button", { type: "button", onclick: () => onPick(name) }, name);
      return make("li", {}, box, button, make("span", { className: "hint" }, error ?? values ?? ""));
    });
    find("ul", "layers").append(...items);
    const search = find("input", "find-layer");
    search.hidden = layers.length <= SHORT_LIST;
    search.oninput = () => {
      for (const item of items) item.hidden = !item.textContent.toLowerCase().includes(search.value.toLowerCase());
    };
  }

  /** Draws the ticked layers, and says where the top one has data. */
  async show(): Promise<Bounds | undefined> {
    this.loading?.abort();
    this.loading = new AbortController();
    const { signal } = this.loading;
    this.map.getContainer().setAttribute("aria-busy", "true");
    const replies = await Promise.allSettled(
      this.ticked.map((name) => get<LayerTiles>(`${pathOf(name)}.json`, signal)),
    );
    if (signal.aborted) return undefined;
    const shown = replies.flatMap((reply) => (reply.status === "fulfilled" ? [reply.value] : []));
    const failure = replies.find((reply) => reply.status === "rejected");
    if (failure) notify(messageOf(failure.reason));
    this.draw(shown);
    this.onChange(shown);
    return shown.at(-1)?.focus;
  }

  hide(): void {
    this.loading?.abort();
    this.draw([]);
  }

  private async toggle(name: string, isOn: boolean): Promise<void> {
    this.ticked = [...this.ticked.filter((other) => other !== name), ...(isOn ? [name] : [])];
    remember("layer", ...(this.ticked.length > 0 ? this.ticked : [""]));
    notify("");
    const focus = await this.show();
    if (isOn && focus && !this.map.getBounds().intersects(focus)) fit(this.map, focus);
  }

  private draw(shown: LayerTiles[]): void {
    const ids = shown.map(({ name }) => `layer:${name}`);
    for (const id of this.drawn) if (!ids.includes(id)) remove(this.map, id);
    for (const { name, bounds, maxzoom } of shown) {
      const id = `layer:${name}`;
      const source = { type: "raster", tiles: [tileUrl(pathOf(name), ".png")], tileSize: 256, bounds, maxzoom };
      const layer = { id, type: "raster" as const, source, paint: { "raster-fade-duration": 100 } };
      if (this.drawn.includes(id)) this.map.moveLayer(id, ZONE_LAYERS[0]);
      else add(this.map, layer, ZONE_LAYERS[0]);
    }
    this.drawn = ids;
    this.map.triggerRepaint();
    showLegend(shown.map(legendOf).reverse());
  }
}

/** Events, such as loss by year, over the first layer as their backdrop. */
function opening(layers: Layer[]): string[] {
  const backdrop = layers.find(({ kind }) => kind === "numbers" || kind === "classes");
  const events = layers.find(({ kind }) => kind === "steps" || kind === "dates");
  return [backdrop, events].flatMap((layer) => (layer ? [layer.name] : []));
}

function pathOf(name: string): string {
  return `layers/${encodeURIComponent(name)}`;
}

function legendOf({ name, legend }: LayerTiles): HTMLElement {
  if (legend.kind === "classes") return swatches(name, legend.classes);
  const label = (end: number | string) => (legend.kind === "numbers" ? `${+Number(end).toPrecision(10)}` : `${end}`);
  return ramp(name, legend.colours, [label(legend.min), label(legend.max)]);
}
