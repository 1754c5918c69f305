/** A demo folder, servers over it, and a page that fails its test on any console error or foreign request. */

import { type ChildProcess, execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test as base, expect, type Page } from "@playwright/test";

const PROGRAM = process.env.QUADRAT ?? "quadrat";

export class Site {
  folder = mkdtempSync(join(tmpdir(), "quadrat-"));
  /** The demo's server. */
  url = "";
  servers: ChildProcess[] = [];

  run(...words: string[]): string {
    return execFileSync(PROGRAM, words, { cwd: this.folder, encoding: "utf8" });
  }

  async serve(...flags: string[]): Promise<string> {
    const words = ["serve", "--port", "0", ...flags];
    const server = spawn(PROGRAM, words, { cwd: this.folder, stdio: ["ignore", "pipe", "inherit"] });
    this.servers.push(server);
    return `${await once(server.stdout, "data")}`.replace("Serving", "").trim();
  }
}

export const test = base.extend<{ problems: string[] }, { site: Site }>({
  site: [
    // biome-ignore lint/correctness/noEmptyPattern: Playwright reads a fixture's needs from this pattern
    async ({}, use) => {
      const site = new Site();
      site.run("demo", ".");
      site.url = await site.serve("--env", "environment.json", "--points", "birds=birds");
      await use(site);
      for (const server of site.servers) server.kill("SIGKILL");
      rmSync(site.folder, { recursive: true });
    },
    { scope: "worker", timeout: 240_000 },
  ],
  problems: [
    async ({ context }, use) => {
      const problems: string[] = [];
      context.on("console", (message) => message.type() === "error" && problems.push(message.text()));
      context.on("weberror", (error) => problems.push(`${error.error()}`));
      await context.route(
        (url) => url.protocol.startsWith("http") && url.hostname !== "127.0.0.1",
        (route) => {
          problems.push(`A request to ${route.request().url()}`);
          return route.abort();
        },
      );
      await use(problems);
      expect(problems).toEqual([]);
    },
    { auto: true },
  ],
});

/** Takes the console's note of a request that the test meant to be refused. */
export async function expectRefusal(problems: string[], status: number): Promise<void> {
  await expect.poll(() => problems).toEqual([expect.stringContaining(`status of ${status}`)]);
  problems.length = 0;
}

export function stateOf(page: Page): URLSearchParams {
  return new URLSearchParams(new URL(page.url()).hash.slice(1));
}

/** A picture of the middle of the map, clear of its controls, once it has stopped changing. */
export async function picture(page: Page): Promise<string> {
  const map = page.locator("#map");
  let [before, now] = ["", "?"];
  while (before !== now) {
    await expect(map).toHaveAttribute("aria-busy", "false");
    const { x = 0, y = 0, width = 0, height = 0 } = (await map.boundingBox()) ?? {};
    const clip = { x: x + 0.4 * width, y: y + 0.3 * height, width: 0.4 * width, height: 0.5 * height };
    [before, now] = [now, (await page.screenshot({ clip })).toString("base64")];
    await page.waitForTimeout(250);
  }
  expect(await page.locator("#notice").textContent()).toBe("");
  return now;
}
