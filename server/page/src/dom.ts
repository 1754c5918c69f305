/** Builds elements. Strings become text nodes, so nothing that a user wrote is ever parsed as HTML. */

type Tags = HTMLElementTagNameMap;

export function make<Tag extends keyof Tags>(
  tag: Tag,
  properties: Partial<Tags[Tag]> = {},
  ...children: (Node | string)[]
): Tags[Tag] {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

export function styled<Styled extends HTMLElement>(element: Styled, styles: Record<string, string>): Styled {
  for (const [name, value] of Object.entries(styles)) element.style.setProperty(name, value);
  return element;
}

export function find<Tag extends keyof Tags>(tag: Tag, id: string): Tags[Tag] {
  const element = document.querySelector<Tags[Tag]>(`${tag}#${id}`);
  if (!element) throw new Error(`The page has no ${tag}#${id}`);
  return element;
}

/** Checks one radio button of a group, and reports each later choice. */
export function choice(group: HTMLFieldSetElement, value: string, onChange: (value: string) => void): void {
  for (const input of group.querySelectorAll("input")) {
    input.checked = input.value === value;
    input.onchange = () => onChange(input.value);
  }
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

export function counted(count: number, noun: string): string {
  return `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;
}

/** Shows trouble that belongs to no control, over the map. */
export function notify(message: string): void {
  find("p", "notice").textContent = message;
}
