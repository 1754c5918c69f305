/** The legend over the map. */

import { find, make, styled } from "./dom";

const MAX_CLASSES = 60;

export function showLegend(entries: HTMLElement[]): void {
  find("section", "legend").replaceChildren(...entries);
}

/** Colours that blend evenly, with labels spread from end to end. */
export function ramp(title: string, colours: string[], labels: string[]): HTMLElement {
  return entry(
    title,
    styled(make("div", { className: "ramp" }), { background: `linear-gradient(90deg, ${colours.join()})` }),
    make("div", { className: "ticks" }, ...labels.map((label) => make("span", {}, label))),
  );
}

export function swatches(title: string, classes: { name: string; colour: string }[]): HTMLElement {
  const shown = classes
    .slice(0, MAX_CLASSES)
    .map(({ name, colour }) => make("span", {}, styled(make("i"), { background: colour }), name));
  const rest = classes.length > MAX_CLASSES ? [`and ${classes.length - MAX_CLASSES} more`] : [];
  return entry(title, make("div", { className: "classes" }, ...shown, ...rest));
}

function entry(title: string, ...parts: HTMLElement[]): HTMLElement {
  return make("div", {}, make("h3", { title }, title), ...parts);
}
