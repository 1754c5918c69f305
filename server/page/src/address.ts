/** The page's state, which lives after the `#` of its URL and so is never sent to a server. */

/** Safari refuses more than 100 changes of the URL in 10 seconds. */
const PAUSE_MS = 120;

export const state = new URLSearchParams(location.hash.slice(1));
let pending: number | undefined;

/** Replaces every value of a key. */
export function remember(key: string, ...values: string[]): void {
  state.delete(key);
  for (const value of values) state.append(key, value);
  pending ??= window.setTimeout(() => {
    pending = undefined;
    // These are safe after a `#`, and a zone's coordinates are full of them.
    const text = state.toString().replace(/%(2F|2C|5B|5D)/g, decodeURIComponent);
    history.replaceState(null, "", `#${text}`);
  }, PAUSE_MS);
}

// Only a pasted link does this, and starting again is the one sure way to show what it says.
addEventListener("hashchange", () => {
  clearTimeout(pending);
  location.reload();
});
