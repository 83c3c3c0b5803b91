// Opens the pages of `run`, `compare` and `plan` in headless Chromium, as a user would.
//
// Usage: node tests/browser/page.mjs PATH_TO_COTENANT [FOLDER_FOR_SCREENSHOTS]
// It needs `chromium` on PATH and the npm package playwright-core on NODE_PATH.

import assert from "node:assert/strict";
import { execFileSync, spawnSync } from "node:child_process";
import { mkdtempSync, rmSync, statSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { after, test } from "node:test";
import { pathToFileURL } from "node:url";

const { chromium } = createRequire(import.meta.url)("playwright-core");
const [program, screenshots] = process.argv.slice(2).map((path) => resolve(path));
const folder = mkdtempSync(join(tmpdir(), "cotenant-page-"));
const executablePath = execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim();
const browser = await chromium.launch({ executablePath });
after(async () => {
  await browser.close();
  rmSync(folder, { recursive: true });
});

const NAMES = ["<script>", `</script><img src=x onerror="window.hit=1"><!--`];

function scenario(duration, tenants) {
  writeFileSync(join(folder, "scenario.ron"), `Scenario(device: "rtx3070-laptop", duration: "${duration}", tenants: [${tenants}])`);
  return "scenario.ron";
}

/** A detector that misses deadlines to the floor of a job that cannot be cut. */
const clashing = (duration) => scenario(duration, `
  (name: ${JSON.stringify(NAMES[0])}, vram: "1GiB", arrivals: Every("33ms"), deadline: "33ms", work: Timed(solo: "13ms")),
  (name: ${JSON.stringify(NAMES[1])}, vram: "4GiB", arrivals: Backlogged, minimum_background_progress_pct: 20,
   work: Timed(solo: "90ms", memory_pct: 50))`);

function cotenant(...args) {
  const { status, stderr } = spawnSync(program, args, { cwd: folder, encoding: "utf8" });
  assert.ok(status === 0 || (status === 1 && args[0] !== "run"), stderr);
}

/** Opens the page that a command writes, hands it to `use`, and fails on any error or request. */
async function withPage(name, args, use) {
  const path = join(folder, `${name}.html`);
  cotenant(...args, "--html", path);
  const page = await browser.newPage({ viewport: { width: 1220, height: 900 } });
  const problems = [];
  page.on("console", (message) => problems.push(message.text()));
  page.on("pageerror", (error) => problems.push(error.stack));
  page.on("request", (request) => request.isNavigationRequest() || problems.push(`fetched ${request.url()}`));
  await page.goto(pathToFileURL(path).href);
  if (screenshots) await page.screenshot({ path: join(screenshots, `${name}.png`), fullPage: true });
  await use(page, statSync(path).size);
  for (const chart of await page.locator(".u-over").all()) await chart.hover();
  assert.deepEqual(problems, []);
  await page.close();
}

const settle = (page) => page.evaluate(() => new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done))));

/** The stretch that the timeline shows, in seconds, and its picture. */
async function view(page) {
  await settle(page);
  return page.locator("figure.timeline").evaluate((figure) => {
    const { from, until } = figure.querySelector("figcaption b").dataset;
    return { from: from / 1e6, length: (until - from) / 1e6, picture: figure.querySelector("canvas").toDataURL() };
  });
}

const press = (page, name) => page.getByRole("button", { name }).click();

test("the verdict comes first, names stay text and every chart is drawn", () =>
  withPage("run", ["run", clashing("5s")], async (page) => {
    assert.match(await page.locator("main > :first-child").innerText(), /^NOT OK\s+<script> missed \d+ of 152/);
    assert.deepEqual(await page.locator("td:first-child").allTextContents(), NAMES);
    assert.equal(await page.locator("img").count(), 0);
    assert.equal(await page.evaluate(() => window.hit), undefined);
    for (const kind of ["timeline", "latency", "progress", "bandwidth", "memory"]) {
      assert.ok(await page.locator(`figure.${kind} canvas`).count(), kind);
    }
    await page.locator("figure.memory .u-over").hover();
    assert.ok((await page.locator(".tooltip").innerText()).includes(`${NAMES[1]}: 4 GiB`));
  }));

test("the timeline zooms by dragging, by the wheel and by its buttons", () =>
  withPage("zoom", ["run", clashing("5s")], async (page) => {
    await press(page, "Whole run");
    const whole = await view(page);
    assert.deepEqual([whole.from, whole.length], [0, 5]);

    const { x, y, width } = await page.locator("figure.timeline .u-over").first().boundingBox();
    await page.mouse.move(x + width * 0.4, y + 30);
    await page.mouse.down();
    await page.mouse.move(x + width * 0.6, y + 30, { steps: 4 });
    await page.mouse.up();
    const dragged = await view(page);
    assert.ok(Math.abs(dragged.from - 2) < 0.02 && Math.abs(dragged.length - 1) < 0.02, `${dragged.from} ${dragged.length}`);
    assert.notEqual(dragged.picture, whole.picture);

    await page.keyboard.down("Control");
    await page.mouse.wheel(0, -100);
    await page.keyboard.up("Control");
    assert.ok((await view(page)).length < 0.9);

    await press(page, "Miss ▸");
    const miss = await view(page);
    await press(page, "Miss ▸");
    assert.ok(miss.length < 0.5 && (await view(page)).from > miss.from);
  }));

test("an hour stays under 5 MB and keeps detail around its last misses", () =>
  withPage("hour", ["run", clashing("3600s")], async (page, bytes) => {
    assert.ok(bytes < 5e6, `${bytes} bytes`);
    const strip = page.locator("figure.timeline .u-over").last();
    await strip.click({ position: { x: (await strip.boundingBox()).width * 0.95, y: 10 } });
    await press(page, "Miss ▸");
    const { from, length } = await view(page);
    assert.ok(from > 3400 && length < 1, `${from} ${length}`);
  }));

test("a comparison marks what differs", () => {
  for (const policy of ["native", "sliced"]) cotenant("run", clashing("2s"), "--policy", policy, "-o", `${policy}.json`);
  return withPage("compare", ["compare", "native.json", "sliced.json"], async (page) => {
    assert.match(await page.locator("tr.flagged").first().innerText(), /<script>/);
    assert.equal(await page.locator("figure.scatter canvas").count(), 2);
  });
});

test("a plan shows each way of sharing", () =>
  withPage("plan", ["plan", clashing("2s")], async (page) => {
    assert.ok((await page.locator("figure.timeline").count()) >= 3);
    assert.equal(await page.locator("img").count(), 0);
  }));

test("a run in which nothing ran still has a page", () =>
  withPage("empty", ["run", scenario("1ms", `(name: "a", joins: "500us", arrivals: At(["400us"]), work: Timed(solo: "1s"))`)], async (page) => {
    await press(page, "Zoom in");
  }));
