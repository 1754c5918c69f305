/** The first job: a zone and a query in, and an answer out. */

import type { MultiPolygon } from "geojson";
import { remember, state } from "../address";
import { ask, type Layer, rowsOf } from "../api";
import { find, make, messageOf } from "../dom";
import type { Job } from "../main";
import { fit, type MapLibre } from "../map";
import { examplesFor, sqlName } from "./examples";
import { boundsOf } from "./geojson";
import { LayerList } from "./layers";
import { Result } from "./result";
import { Zone } from "./zone";

export function askRaster(map: MapLibre, layers: Layer[]): Job {
  const [sql, error, button] = [find("textarea", "sql"), find("p", "sql-error"), find("button", "run")];
  let running: AbortController | undefined;
  let isActive = false;

  const stop = () => {
    running?.abort();
    running = undefined;
    button.textContent = "Run";
    find("section", "result").ariaBusy = "false";
  };
  const cancel = () => {
    stop();
    result.clear();
  };
  const run = async (geometry: MultiPolygon = zone.shapeOrView()) => {
    stop();
    const [question, started, own] = [{ query: sql.value, geometry }, performance.now(), new AbortController()];
    running = own;
    button.textContent = "Stop";
    find("section", "result").ariaBusy = "true";
    error.textContent = "";
    remember("sql", sql.value);
    try {
      const document = await (await ask(question, "application/json", own.signal)).text();
      const elapsedMs = performance.now() - started;
      result.show(question, rowsOf(document), elapsedMs);
    } catch (cause) {
      if (own.signal.aborted) return;
      result.clear();
      error.textContent = messageOf(cause);
      error.scrollIntoView({ block: "nearest" });
    }
    stop();
  };

  const zone = new Zone(map, (shape) => {
    cancel();
    if (shape) run(shape);
  });
  const result = new Result(map);
  const list = new LayerList(map, layers, (name) => {
    sql.setRangeText(sqlName(name), sql.selectionStart, sql.selectionEnd, "end");
    sql.focus();
    remember("sql", sql.value);
  });

  sql.value = state.get("sql") ?? "";
  sql.oninput = () => remember("sql", sql.value);
  sql.onkeydown = (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) run();
  };
  button.onclick = () => (running ? cancel() : run());

  const menu = find("select", "examples");
  list.onChange = (shown) => {
    const examples = examplesFor(shown, layers);
    const options = examples.map(({ title, query }) => make("option", { value: query }, title));
    menu.replaceChildren(make("option", { value: "", hidden: true }, "Examples"), ...options);
    sql.value ||= examples[0]?.query ?? "";
  };
  menu.onchange = () => {
    sql.value = menu.value;
    remember("sql", sql.value);
    if (zone.shape) run();
  };
  // Until then, arrow keys go on from the example that they chose.
  menu.onblur = () => {
    menu.value = "";
  };

  return {
    async enter(shouldFit) {
      isActive = true;
      zone.setActive(true);
      const focus = await list.show();
      if (!isActive) return;
      const bounds = zone.shape ? boundsOf(zone.shape) : focus;
      if (shouldFit && bounds) fit(map, bounds);
      if (zone.shape && state.has("sql")) await run();
    },
    leave() {
      isActive = false;
      cancel();
      zone.setActive(false);
      list.hide();
    },
  };
}
