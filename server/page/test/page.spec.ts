import { readFileSync } from "node:fs";
import { expect, type Page } from "@playwright/test";
import { picture, test } from "./kit";

const CDN = "https://cdn.jsdelivr.net/npm/";

/** Makes the page one that was built without Node, and stands in for its CDN. */
async function useCdn(page: Page, alter: (path: string) => string = () => ""): Promise<string[]> {
  const asked: string[] = [];
  await page.route("**/page.json", (route) => route.fulfill({ json: { libraries: CDN, basemap: null } }));
  await page.route(`${CDN}**`, (route) => {
    const path = route.request().url().slice(CDN.length);
    const contentType = path.endsWith(".css") ? "text/css" : "text/javascript";
    const body = readFileSync(`vendor/${path}`, "utf8") + alter(path);
    asked.push(path);
    return route.fulfill({ body, contentType, headers: { "access-control-allow-origin": "*" } });
  });
  return asked;
}

test("from a CDN it draws the same map, outlines included", async ({ page, site }) => {
  await page.goto(`${site.url}/#view=2/-10/-80`);
  await expect(page.locator("#legend")).toBeVisible();
  const embedded = await picture(page);
  const asked = await useCdn(page);
  await page.reload();
  await expect(page.locator("#legend")).toBeVisible();
  expect((await picture(page)) === embedded).toBe(true);
  expect(asked).toHaveLength(5);
  // Open sea would shrink to a few hundred bytes.
  expect(embedded.length).toBeGreaterThan(8000);
});

test("it refuses any file that the CDN has altered", async ({ page, site, problems }) => {
  for (const line of readFileSync("vendor/files.txt", "utf8").trim().split("\n")) {
    const [altered = "?"] = line.split(" ");
    await useCdn(page, (path) => (path === altered ? " " : ""));
    await page.goto(site.url);
    await expect(page.locator("#notice")).toContainText(`Cannot load ${CDN}${altered}`);
  }
  expect(problems.filter((problem) => !/integrity|SRI|ERR_FAILED/.test(problem))).toEqual([]);
  problems.length = 0;
});

test("a basemap replaces the outlines", async ({ page, site }) => {
  const basemap = "https://styles.example/style.json";
  const json = { version: 8, sources: {}, layers: [{ id: "all", type: "background" }] };
  await page.route(basemap, (route) => route.fulfill({ json, headers: { "access-control-allow-origin": "*" } }));
  await page.goto(`${await site.serve("--env", "environment.json", "--basemap", basemap)}/#view=2/30/10`);
  await expect(page.locator("#legend")).toBeVisible();
  expect((await picture(page)).length).toBeLessThan(4000);
});

test("both jobs fit a phone", async ({ page, site }) => {
  const expectFit = async () => expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBe(360);
  await page.setViewportSize({ width: 360, height: 740 });
  await page.goto(site.url);
  await expect(page.locator("#legend")).toBeVisible();
  await page.getByRole("button", { name: "Run" }).click();
  await expect(page.locator("#chart")).toBeInViewport();
  await expectFit();
  await page.getByRole("radio", { name: "Explore points" }).check();
  await expect(page.getByLabel("year from")).toBeVisible();
  await expectFit();
});
