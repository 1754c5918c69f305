/** Filter controls, built from the columns of an index. Their values are those of the server's query string. */

import { remember, state } from "../address";
import type { Column } from "../api";
import { find, make, styled } from "../dom";

/** In the page's URL, this sets a filter apart from the other keys. */
const PREFIX = "f.";
/** The server reads these as options, so a column of such a name is reached through `where`. */
const RESERVED = ["size", "res", "style", "max", "format", "where", "taxon"];
const WHERE: Column = { name: "where", type: "sql" };
const MAX_OPENING_MENUS = 5;

export class Filters {
  private columns: Column[] = [];
  private rows = find("div", "filters");
  private adder = find("select", "add-filter");

  constructor(private onChange: () => void) {
    this.adder.onchange = () => {
      const column = this.columns.find(({ name }) => name === this.adder.value);
      if (column) this.add(column).querySelector<HTMLElement>("input, select")?.focus();
    };
    find("button", "reset").onclick = () => {
      this.forget();
      this.build(this.columns);
      onChange();
    };
  }

  query(): string {
    return new URLSearchParams(chosen()).toString();
  }

  forget(): void {
    for (const [name] of chosen()) remember(PREFIX + name);
  }

  build(columns: Column[]): void {
    this.columns = columns.filter(({ name }) => !RESERVED.includes(name));
    const options = this.columns.map(({ name }) => make("option", { value: name }, name));
    this.adder.replaceChildren(make("option", { value: "", hidden: true }, "Add a filter"), ...options);
    this.rows.replaceChildren();
    const menus = this.columns.filter(({ values }) => values && values.length > 1).slice(0, MAX_OPENING_MENUS);
    // A link may filter by a name that no column has. It gets a control too, where it can be mended.
    const linked = chosen().map(([name]) => this.columns.find((it) => it.name === name) ?? { name, type: "text" });
    const opening = [...this.columns.filter(({ name }) => name === "year"), ...menus, ...linked];
    for (const column of new Map([...opening, WHERE].map((it) => [it.name, it])).values()) this.add(column);
  }

  private add(column: Column): HTMLElement {
    const { name } = column;
    const value = state.get(PREFIX + name) ?? "";
    const set = (text: string) => {
      remember(PREFIX + name, ...(text ? [text] : []));
      this.onChange();
    };
    const control = column.values || column.type === "boolean" ? menu : column.min !== undefined ? range : text;
    const row = make("div", { className: "filter" }, make("span", {}, name), ...control(column, value, set));
    this.rows.append(row);
    [...this.adder.options].find((option) => option.value === name)?.remove();
    this.adder.value = "";
    return row;
  }
}

type Setter = (value: string) => void;

function chosen(): [string, string][] {
  return [...state].flatMap(([key, value]) => (key.startsWith(PREFIX) ? [[key.slice(PREFIX.length), value]] : []));
}

function menu({ name, values }: Column, value: string, set: Setter): HTMLElement[] {
  const choices = new Set(["", ...(values ?? ["true", "false"]), value]);
  const options = [...choices].map((it) => make("option", { value: it, selected: it === value }, it || "Any"));
  const select = make("select", { ariaLabel: name, onchange: () => set(select.value) }, ...options);
  return [select];
}

function text({ name }: Column, value: string, set: Setter): HTMLElement[] {
  const placeholder = name === WHERE.name ? "Any SQL condition" : "Exact value";
  const input = make("input", { type: "text", ariaLabel: name, value, placeholder, spellcheck: false });
  input.onchange = () => set(input.value.trim());
  return [input];
}

/** An empty end is open. With both empty there is no filter, so records with no value stay. */
function range(column: Column, value: string, set: Setter): HTMLElement[] {
  const [min, max] = [`${column.min}`, `${column.max}`];
  const [low = "", high = low] = value.split(",");
  const box = (end: string, typed: string, placeholder: string) =>
    make("input", { type: "number", step: "any", ariaLabel: `${column.name} ${end}`, value: typed, placeholder });
  const [from, to] = [box("from", low, min), box("to", high, max)];
  const commit = () => set(from.value || to.value ? `${from.value},${to.value}` : "");
  from.onchange = to.onchange = commit;
  if (column.name !== "year" || min === max) return [from, to];

  const thumb = (ariaLabel: string) => make("input", { type: "range", min, max, ariaLabel, onchange: commit });
  const [first, last] = [thumb("First year"), thumb("Last year")];
  const slider = make("div", { className: "slider" }, first, last);
  const follow = () => {
    [first.value, last.value] = [from.value || min, to.value || max];
    const percent = ({ valueAsNumber }: HTMLInputElement) => (100 * (valueAsNumber - +min)) / (+max - +min);
    styled(slider, { "--from": `${percent(first)}%`, "--to": `${percent(last)}%` });
    // Where the thumbs meet, the one on top must be the one with room to move.
    first.style.zIndex = percent(first) > 50 ? "1" : "";
  };
  first.oninput = () => {
    from.value = first.value === min ? "" : `${Math.min(first.valueAsNumber, last.valueAsNumber)}`;
    follow();
  };
  last.oninput = () => {
    to.value = last.value === max ? "" : `${Math.max(first.valueAsNumber, last.valueAsNumber)}`;
    follow();
  };
  from.oninput = to.oninput = follow;
  follow();
  return [from, to, slider];
}
