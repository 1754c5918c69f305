import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, type Page } from "@playwright/test";
import { expectRefusal, picture, type Site, stateOf, test } from "./kit";

const LOSS = "umd_tree_cover_loss__year";

/** The table's values with every digit. */
async function table(page: Page): Promise<string[][]> {
  await expect(page.locator("#result")).toBeVisible();
  const rows = page.locator("#table tbody tr");
  return rows.evaluateAll((all) => all.map((row) => [...row.querySelectorAll("td")].map((cell) => cell.title)));
}

async function commandLine(page: Page, site: Site, geometry: string, format: string): Promise<string> {
  const sql = await page.getByLabel("Raster SQL").inputValue();
  return site.run("query", "--env", "environment.json", "--geometry", geometry, "--format", format, "--sql", sql);
}

async function expectSameAsCommandLine(page: Page, site: Site, geometry: string): Promise<void> {
  const { data }: { data: object[] } = JSON.parse(await commandLine(page, site, geometry, "json"));
  expect(data.length).toBeGreaterThan(1);
  expect(await table(page)).toEqual(data.map((row) => Object.values(row).map(String)));
}

async function saveZone(page: Page, site: Site): Promise<number[][]> {
  await expect.poll(() => stateOf(page).has("zone")).toBe(true);
  const coordinates = JSON.parse(stateOf(page).get("zone") ?? "");
  writeFileSync(join(site.folder, "drawn.json"), JSON.stringify({ type: "MultiPolygon", coordinates }));
  return coordinates[0][0];
}

async function run(page: Page, sql: string): Promise<void> {
  await page.getByLabel("Raster SQL").fill(sql);
  await page.getByLabel("Raster SQL").press("Control+Enter");
}

test("a drawn polygon gives the numbers of quadrat query, and its link the same view", async ({ page, site }) => {
  await page.goto(`${site.url}/#view=10/-10.2/-60`);
  await expect(page.locator("#legend")).toContainText(`${LOSS}20012024`);
  await page.getByRole("button", { name: "Draw a shape" }).click();
  const { x = 0, y = 0, width = 0, height = 0 } = (await page.locator("#map").boundingBox()) ?? {};
  for (const offset of [
    { x: 0, y: 0 },
    { x: 256, y: 20 },
    { x: 200, y: 180 },
    { x: -120, y: 130 },
    { x: 0, y: 0 },
  ]) {
    await page.mouse.click(x + width / 2 + offset.x, y + height / 2 + offset.y);
  }
  const ring = await saveZone(page, site);
  // At zoom 10 the world is 512 × 1024 pixels wide.
  expect([ring.length, ring[0], ring[1]?.[0]]).toEqual([5, [-60, -10.2], expect.closeTo(-60 + 360 / 2048, 5)]);
  await expectSameAsCommandLine(page, site, "drawn.json");
  const rows = await table(page);
  await expect(page.locator("#chart .bar")).toHaveCount(rows.length);
  await expect(page.locator("#summary")).toHaveText(/^\d+ rows in [\d.]+ m?s$/);

  const download = page.waitForEvent("download");
  await page.getByRole("button", { name: "Download CSV" }).click();
  expect(readFileSync(await (await download).path(), "utf8")).toBe(await commandLine(page, site, "drawn.json", "csv"));

  const withLoss = await picture(page);
  await page.getByLabel(`Show ${LOSS}`).uncheck();
  await expect(page.locator("#legend")).not.toContainText(LOSS);
  const withoutLoss = await picture(page);
  expect(withoutLoss === withLoss).toBe(false);
  await page.reload();
  expect(await table(page)).toEqual(rows);
  expect((await picture(page)) === withoutLoss).toBe(true);
});

test("keys alone can draw and ask", async ({ page, site }) => {
  await page.goto(`${site.url}/#view=11/-10.2/-60`);
  await expect(page.getByLabel("Raster SQL")).not.toBeEmpty();
  await page.getByRole("button", { name: "Draw a shape" }).press("Enter");
  for (const arrow of ["ArrowRight", "ArrowDown", "ArrowLeft"]) {
    const view = stateOf(page).get("view");
    await page.keyboard.press("Space");
    await page.keyboard.press(arrow);
    await expect.poll(() => stateOf(page).get("view")).not.toBe(view);
  }
  await page.keyboard.press("Space");
  await page.keyboard.press("Enter");
  expect(await saveZone(page, site)).toHaveLength(5);
  await expectSameAsCommandLine(page, site, "drawn.json");
});

test("a dropped file is the zone, as Windows saves it too", async ({ page, site }) => {
  const plots = readFileSync(join(site.folder, "plots.geojson"), "utf8");
  const drop = async (text: string, encoding: BufferEncoding = "utf8") => {
    const dataTransfer = await page.evaluateHandle(
      (bytes) => {
        const transfer = new DataTransfer();
        transfer.items.add(new File([new Uint8Array(bytes)], "zone.geojson"));
        return transfer;
      },
      [...Buffer.from(text, encoding)],
    );
    await page.dispatchEvent("#map", "drop", { dataTransfer });
  };
  await page.goto(site.url);
  await expect(page.getByLabel("Raster SQL")).not.toBeEmpty();
  for (const encoding of ["utf8", "utf16le"] as const) {
    await drop(`\uFEFF${plots.replaceAll("\n", "\r\n")}`, encoding);
    await expectSameAsCommandLine(page, site, "plots.geojson");
    await page.getByRole("button", { name: "Clear" }).click();
  }
  const sad69 = { ...JSON.parse(plots), crs: { type: "name", properties: { name: "EPSG:4618" } } };
  for (const [text, cause] of [
    [JSON.stringify(sad69), "not in WGS84"],
    ['{"type": "Point", "coordinates": [0, 0]}', "a Point"],
    ['{"type": "Polygon", "coordinates": [[[5e5, 8e6], [6e5, 8e6], [6e5, 9e6]]]}', "not longitude and latitude"],
    [plots.slice(0, 99), "not GeoJSON"],
  ] as const) {
    await drop(text);
    await expect(page.locator("#zone-error")).toContainText(cause);
  }
});

test("every example runs, and a point pull is drawn", async ({ page, site }) => {
  await page.goto(`${site.url}/#view=11/-10.2/-60`);
  const [menu, summary] = [page.getByLabel("Examples"), page.locator("#summary")];
  await expect(menu.locator("option")).toHaveCount(7);
  await page.getByRole("button", { name: "Run" }).click();
  for (let index = 1; index < 7; index++) {
    await page.getByLabel("Close the result").click();
    await menu.selectOption({ index });
    await expect(summary).toBeVisible();
    await expect(summary).toHaveText(/^[1-9]/);
  }
  const pull = async (limit: number) => {
    await run(page, `SELECT latitude, longitude FROM ${LOSS} ORDER BY sin(latitude * longitude * 1e6) LIMIT ${limit}`);
    await expect(summary).toContainText(`${limit} rows`);
    return picture(page);
  };
  expect((await pull(300)) === (await pull(600))).toBe(false);
});

test("an error is beside the query, and users' text stays text", async ({ page, site, problems }) => {
  const markup = "<img src=x onerror=alert(1)>";
  const [layer] = JSON.parse(readFileSync(join(site.folder, "environment.json"), "utf8"));
  const rows = [1, 10].map((value) => ({ value, meaning: `${markup}${value}` }));
  writeFileSync(join(site.folder, "odd.json"), JSON.stringify([{ ...layer, name: markup, raster_table: { rows } }]));
  await page.goto(await site.serve("--env", "odd.json"));
  await expect(page.locator("#legend")).toContainText(`${markup}10`);
  await page.getByRole("button", { name: "Run" }).click();
  expect((await table(page))[0]?.[0]).toBe(`${markup}1`);
  await expect(page.locator("#chart")).toContainText(`${markup}10`);
  await expect(page.locator("img")).toHaveCount(1);

  await run(page, "SELECT MAX(9007199254740993) AS exact FROM data");
  await expect(page.locator("#table td")).toHaveText(["9,007,199,254,740,993"]);
  await run(page, 'SELECT SUM("<b>nothing") FROM data');
  await expect(page.locator("#sql-error")).toContainText("<b>nothing");
  await expect(page.locator("#result")).toBeHidden();
  await expectRefusal(problems, 400);
});
