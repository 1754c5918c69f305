import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "@playwright/test";
import { expectRefusal, picture, stateOf, test } from "./kit";

test("filters change the map, hexagons tell their count, and the link keeps it all", async ({ page, site }) => {
  const records = readFileSync(join(site.folder, "birds.csv"), "utf8").trim().split("\n").slice(1);
  const total = page.locator("#total strong");
  const expectTotal = (keep: (cells: string[]) => boolean) =>
    expect(total).toHaveText(records.filter((line) => keep(line.split(","))).length.toLocaleString("en-GB"));
  await page.goto(site.url);
  await page.getByRole("radio", { name: "Explore points" }).check();
  await expectTotal(() => true);
  await expect(page.locator("#legend")).toContainText("Records in a pixel");
  const all = await picture(page);

  await page.getByLabel("species", { exact: true }).selectOption("Ramphastos toco");
  await expectTotal(([species]) => species === "Ramphastos toco");
  const toucans = await picture(page);
  await page.getByLabel("year from").fill("2015");
  await page.getByLabel("Last year").press("ArrowLeft");
  await expectTotal(([species, , year]) => species === "Ramphastos toco" && Number(year) >= 2015 && year !== "2024");
  const recent = await picture(page);
  await page.getByLabel("Hexagons").check();
  await expect(page.locator("#legend")).toContainText("Records in a hexagon");
  const hexagons = await picture(page);
  expect(new Set([all, toucans, recent, hexagons]).size).toBe(4);

  // A link rounds the view, so the pictures to compare are both of a link.
  const [count, state] = [await total.textContent(), stateOf(page)];
  await page.reload();
  await expect(total).toHaveText(count ?? "");
  await expect(page.getByLabel("year to")).toHaveValue("2023");
  await expect(page.getByLabel("Hexagons")).toBeChecked();
  expect(Object.fromEntries(stateOf(page))).toEqual(Object.fromEntries(state));
  const linked = await picture(page);
  await page.reload();
  await expect(total).toHaveText(count ?? "");
  expect((await picture(page)) === linked).toBe(true);
});

test("a hexagon's count on hover is the one that SQL gives", async ({ page, site, request }) => {
  await page.goto(`${site.url}/#job=points&mode=hexagons&view=4/-15.8/-47.9&f.year=2000,`);
  await expect(page.locator("#legend")).toContainText("hexagon");
  await picture(page);
  await page.locator("#map").hover();
  await expect(page.locator("#tooltip")).toBeVisible();
  const [count, cell = ""] = ((await page.locator("#tooltip").textContent()) ?? "").split("\n");
  const inCell = `h3(decimallatitude, decimallongitude, ${Number.parseInt(cell.charAt(1), 16)}) = '${cell}'`;
  const params = { q: `SELECT COUNT(*) AS n FROM birds WHERE year >= 2000 AND ${inCell}` };
  const [{ n }] = await (await request.get(`${site.url}/sql`, { params })).json();
  expect(count).toBe(`${n} records`);
});

test("a mistyped filter empties the map and says why", async ({ page, site, problems }) => {
  await page.goto(`${site.url}/#job=points&f.speceis=Ara+macao`);
  await expect(page.locator("#filter-error")).toContainText("speceis");
  await expect(page.locator("#legend")).toBeHidden();
  await expectRefusal(problems, 400);
  await page.getByRole("button", { name: "Reset" }).click();
  await expect(page.locator("#legend")).toBeVisible();
});
