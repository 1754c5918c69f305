/** Starts the page, and switches between its two jobs. */

import { remember, state } from "./address";
import { get, type Layer, type Settings } from "./api";
import { choice, find, messageOf, notify } from "./dom";
import { loadLibraries } from "./libraries";
import { openMap, savedView, setDark } from "./map";
import { explorePoints } from "./points/explore";
import { askRaster } from "./raster/ask";

export interface Job {
  /** Draws the job, and moves the map to its data if `shouldFit`. */
  enter(shouldFit: boolean): Promise<void>;
  leave(): void;
}

async function start(): Promise<void> {
  const [settings, layers, sources] = await Promise.all([
    get<Settings>("page.json"),
    get<Layer[]>("layers"),
    get<string[]>("points"),
  ]);
  const hasView = savedView() !== undefined;
  const map = await openMap(await loadLibraries(settings.libraries), settings.basemap);
  const jobs = new Map<string, Job>();
  if (layers.length > 0) jobs.set("raster", askRaster(map, layers));
  if (sources.length > 0) jobs.set("points", explorePoints(map, sources));
  const first = [state.get("job") ?? "", ...jobs.keys()].find((name) => jobs.has(name));
  if (!first) return notify("There is nothing to show. Start the server with --env, --raster or --points.");

  // Each job keeps its own view, since their data may be continents apart.
  const views = new Map(hasView ? [[first, savedView()]] : []);
  let current: string | undefined;
  const enter = (name: string) => {
    if (current) {
      views.set(current, { center: map.getCenter().toArray(), zoom: map.getZoom() });
      jobs.get(current)?.leave();
    }
    current = name;
    remember("job", name);
    for (const other of jobs.keys()) find("section", other).hidden = other !== name;
    setDark(map, name === "points");
    const view = views.get(name);
    if (view) map.jumpTo(view);
    jobs.get(name)?.enter(!view).catch(report);
  };
  const switcher = find("fieldset", "jobs");
  switcher.hidden = jobs.size < 2;
  choice(switcher, first, enter);
  enter(first);
}

function report(error: unknown): void {
  notify(messageOf(error));
}

start().catch(report);
