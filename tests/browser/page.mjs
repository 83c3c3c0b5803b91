// Opens the pages of `run`, `compare`, `plan`, `pack` and `validate` in headless Chromium, as a user would.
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
import { fileURLToPath, pathToFileURL } from "node:url";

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
  (name: ${JSON.stringify(NAMES[0])}, vram: "1GiB", arrivals: Every("33ms"), deadline: "33ms", work: Timed(solo: "13ms", pieces: 1)),
  (name: ${JSON.stringify(NAMES[1])}, vram: "4GiB", arrivals: Backlogged, minimum_background_progress_pct: 20,
   work: Timed(solo: "90ms", pieces: 1, memory_pct: 50))`);

function cotenant(...args) {
  const { status, stdout, stderr } = spawnSync(program, args, { cwd: folder, encoding: "utf8" });
  assert.ok(status === 0 || (status === 1 && args[0] !== "run"), stderr);
  return stdout;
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
  // Keeps what is written on each canvas, and where, until it is cleared.
  await page.addInitScript(() => {
    const context = CanvasRenderingContext2D.prototype;
    const { fillText, clearRect } = context;
    context.clearRect = function (...area) {
      this.canvas.words = [];
      clearRect.apply(this, area);
    };
    context.fillText = function (text, x, y) {
      (this.canvas.words ??= []).push({ text, y, colour: this.fillStyle });
      fillText.call(this, text, x, y);
    };
  });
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
const near = (got, wanted, within) => assert.ok(Math.abs(got - wanted) <= within, `${got} is not within ${within} of ${wanted}`);

/** What is written on the first canvas that `selector` finds. */
async function words(page, selector) {
  await settle(page);
  return page.locator(`${selector} canvas`).first().evaluate((canvas) => canvas.words);
}

/** Moves the pointer to that share of a chart's width. */
async function point(page, kind, share) {
  const chart = page.locator(`figure.${kind} .u-over`).first();
  await chart.scrollIntoViewIfNeeded();
  const { x, y, width } = await chart.boundingBox();
  await page.mouse.move(x + width * share, y + 30, { steps: 4 });
}

async function drag(page, kind, from, until) {
  await point(page, kind, from);
  await page.mouse.down();
  await point(page, kind, until);
  await page.mouse.up();
}

/** When the miss in view happened, in seconds. */
async function missInView(page) {
  const { from, length } = await view(page);
  const at = Number((await page.locator("figure.timeline output").innerText()).match(/missed (?:at|near) ([\d.]+) s/)[1]);
  assert.ok(from <= at && at <= from + length, `${at} is outside ${from} and ${length} more`);
  return at;
}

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

    await drag(page, "timeline", 0.4, 0.6);
    const dragged = await view(page);
    assert.ok(Math.abs(dragged.from - 2) < 0.02 && Math.abs(dragged.length - 1) < 0.02, `${dragged.from} ${dragged.length}`);
    assert.notEqual(dragged.picture, whole.picture);

    await page.keyboard.down("Control");
    await page.mouse.wheel(0, -100);
    await page.keyboard.up("Control");
    assert.ok((await view(page)).length < 0.9);
  }));

test("the buttons go to the first miss, and from there to every other", () => {
  const jobs = `arrivals: At([("1s", 3), "2s", ("3s", 3), ("4s", 5)]), deadline: "20ms", work: Timed(solo: "10ms")`;
  return withPage("misses", ["run", scenario("5s", `(name: "a", ${jobs})`)], async (page) => {
    const seen = [await missInView(page)];
    for (const name of ["First miss", "Next miss", "Next miss", "Next miss", "Previous miss"]) {
      await press(page, name);
      seen.push(await missInView(page));
    }
    assert.deepEqual(seen, [4.02, 1.02, 3.02, 4.02, 1.02, 4.02]);
  });
});

test("the keyboard pans, zooms and finds misses", () =>
  withPage("keys", ["run", clashing("5s")], async (page) => {
    const after = async (key) => (await page.keyboard.press(key), view(page));
    for (let tabs = 0; !(await page.locator("figure.timeline:focus").count()); tabs++) {
      assert.ok(tabs < 3, "Tab reaches the timeline");
      await page.keyboard.press("Tab");
    }
    const { from, length } = await after("Home");
    assert.equal(from, 0);
    near((await after("ArrowRight")).from, length / 5, 1e-6);
    near((await after("ArrowLeft")).from, 0, 1e-6);
    near((await after("End")).from, 5 - length, 1e-6);
    near((await after("+")).length, length / 2, 1e-6);
    near((await after("-")).length, length, 1e-6);
    await after("f");
    const first = await missInView(page);
    await after("n");
    assert.ok((await missInView(page)) > first);
    await after("p");
    assert.equal(await missInView(page), first);
  }));

const LONG_NAMES = ["front-door-camera-detector-left", "front-door-camera-detector-right"];
const cameras = () => scenario("10s", `
  (name: "${LONG_NAMES[0]}", vram: "1GiB", leaves: "4s", arrivals: Every("33ms"), deadline: "5s", work: Timed(solo: "2ms", memory_pct: 50)),
  (name: "${LONG_NAMES[1]}", vram: "2GiB", joins: "1s", arrivals: Every("33ms"), deadline: "33ms", work: Timed(solo: "2ms"))`);

test("long names are whole, and everything follows a change of theme", () =>
  withPage("names", ["run", cameras()], async (page) => {
    const names = page.locator("figure.timeline .name span");
    assert.deepEqual(await names.allInnerTexts(), LONG_NAMES);
    const chart = await page.locator("figure.timeline .u-over").first().boundingBox();
    for (const name of await names.all()) {
      const { x, width, height } = await name.boundingBox();
      assert.ok(x + width <= chart.x && height < 20, "it lies on one line, beside the chart");
    }
    const colours = async () => [
      await names.first().evaluate((name) => getComputedStyle(name).color),
      (await words(page, "figure.memory")).find((word) => word.text.startsWith("budget")).colour,
    ];
    assert.deepEqual(await colours(), ["rgb(27, 34, 48)", "#1b2230"]);
    await press(page, "Zoom in");
    const { from, length } = await view(page);
    await page.emulateMedia({ colorScheme: "dark" });
    await settle(page);
    assert.deepEqual(await colours(), ["rgb(230, 233, 239)", "#e6e9ef"]);
    assert.deepEqual(await names.allInnerTexts(), LONG_NAMES);
    for (const name of await names.all()) assert.ok(await name.isVisible());
    const dark = await view(page);
    assert.deepEqual([dark.from, dark.length], [from, length]);
  }));

test("the VRAM tooltip gives the time under the pointer, and the total", () =>
  withPage("vram", ["run", cameras()], async (page) => {
    await point(page, "memory", 0.3);
    const [time, ...lines] = (await page.locator(".tooltip").innerText()).split("\n");
    near(parseFloat(time), 3, 0.02);
    assert.deepEqual(lines, [`${LONG_NAMES[0]}: 1 GiB`, `${LONG_NAMES[1]}: 2 GiB`, "total: 3 GiB"]);
  }));

test("the bandwidth axis keeps its scale when zoomed to where there is no traffic", () =>
  withPage("bandwidth", ["run", cameras()], async (page) => {
    const labels = async (unit) => (await words(page, "figure.bandwidth")).map((word) => word.text).filter((text) => text.endsWith(unit));
    const whole = await labels(" GB/s");
    assert.ok(new Set(whole).size >= 3, `${whole}`);
    await drag(page, "bandwidth", 0.7, 0.8);
    near(parseFloat((await labels(" s"))[0]), 7, 0.2);
    assert.deepEqual(await labels(" GB/s"), whole);
  }));

test("a latency of 2 ms shows beside a deadline of 5 s", () =>
  withPage("latency", ["run", cameras()], async (page) => {
    const written = await words(page, "figure.latency");
    const [ten, hundred, thousand] = ["10 ms", "100 ms", "1 s"].map((text) => written.find((word) => word.text === text).y);
    near(ten - hundred, hundred - thousand, 1.5);
    assert.ok(ten - hundred > 25 && written.some((word) => word.text === "deadline 5 s"));
  }));

test("an hour stays under 5 MB and keeps detail around its last misses", () =>
  withPage("hour", ["run", clashing("3600s")], async (page, bytes) => {
    assert.ok(bytes < 5e6, `${bytes} bytes`);
    const strip = page.locator("figure.timeline .u-over").last();
    await strip.click({ position: { x: (await strip.boundingBox()).width * 0.95, y: 10 } });
    let [last, detailed] = [3400, 0];
    for (let step = 0; step < 12; step++) {
      await press(page, "Next miss");
      const at = await missInView(page);
      // It misses in every second, so a longer step has passed some over.
      assert.ok(at >= last - 1 && (step === 0 || at < last + 5), `${at} after ${last}`);
      [last, detailed] = [at, detailed + ((await view(page)).length < 1)];
    }
    assert.ok(detailed > 0);
  }));

test("a comparison marks what differs", () => {
  for (const policy of ["native", "sliced"]) cotenant("run", clashing("2s"), "--policy", policy, "-o", `${policy}.json`);
  return withPage("compare", ["compare", "native.json", "sliced.json"], async (page) => {
    assert.match(await page.locator("tr.flagged").first().innerText(), /<script>/);
    assert.equal(await page.locator("figure.scatter canvas").count(), 2);
  });
});

test("a comparison names its files, warns, draws both deadlines and gives a large change as a factor", () => {
  cotenant("run", "detector", "-o", "ours.json");
  cotenant("run", "detector", "--policy", "native", "--set", "detector.deadline=50ms", "-o", "<theirs>.json");
  return withPage("deadlines", ["compare", "ours.json", "<theirs>.json"], async (page) => {
    assert.match(await page.locator("main").innerText(), /A: ours\.json, .*sliced.*\s+B: <theirs>\.json, .*native/);
    assert.match(await page.locator(".warning").innerText(), /^A and B: .* is not calibrated/);
    const limits = (await words(page, "figure.latency")).map((word) => word.text).filter((text) => text.includes("deadline"));
    assert.deepEqual(limits.sort(), ["A: deadline 33 ms", "B: deadline 50 ms"]);
    const [, , a, b, change] = await page.locator("tr", { hasText: "latency_ms.p99" }).first().locator("td").allInnerTexts();
    assert.match(change, /^\d{3,}x higher$/);
    near(parseFloat(change), b / a, 1);
  });
});

test("a plan marks what it recommends, and says why a section can differ from the table", () =>
  withPage("recommended", ["plan", "detector-uncut", "--duration", "3s", "--set", `detector.arrivals=Every(period: "33ms", jitter: "1ms")`, "--seeds", "2"], async (page) => {
    assert.match(await page.locator(".verdict.major").innerText(), /Use a partition/);
    const chosen = page.locator("table").first().locator(".chosen");
    assert.deepEqual((await chosen.allInnerTexts()).slice(0, 2), ["partition (recommended)", "yes, best"]);
    assert.notEqual(await chosen.last().evaluate((cell) => getComputedStyle(cell).backgroundColor), "rgba(0, 0, 0, 0)");
    assert.match(await page.locator("h1").first().innerText(), /^Recommended: a partition/);
    const captions = await page.locator("h1 + .caption").allInnerTexts();
    assert.equal(captions.length, 4);
    for (const text of captions) assert.match(text, /from seed 1 with the work as written.* worst of 2 seeds and a range over the bandwidth/);
  }));

test("a validation starts with its worst case", () => {
  const args = ["validate", "--saved", resolve(fileURLToPath(import.meta.url), "../../../crates/study/src/validate/saved/rtx3070-laptop.json")];
  const { figures } = JSON.parse(cotenant(...args, "--json")).cards[0];
  const [worst] = figures.filter((it) => !it.fitted).sort((a, b) => Math.abs(b.error_pct) - Math.abs(a.error_pct));
  return withPage("validation", args, async (page) => {
    const verdict = await page.locator("main > :first-child").innerText();
    assert.ok(verdict.includes(`worst case is ${worst.case}`) && verdict.includes(`${worst.error_pct.toFixed(1)}%`), verdict);
    const cell = page.locator("td").first();
    assert.equal(await cell.innerText(), worst.case);
    assert.ok((await cell.boundingBox()).y < 400);
  });
});

test("a packing shows how full each card is, and with whom", () => {
  const camera = (name, ms) => `(name: ${JSON.stringify(name)}, vram: "2GiB", arrivals: Every("100ms"), deadline: "100ms", work: Timed(solo: "${ms}ms"))`;
  return withPage("pack", ["pack", scenario("1s", [camera(NAMES[1], 60), camera("b", 70), camera("c", 25)].join())], async (page) => {
    assert.match(await page.locator("main > :first-child").innerText(), /^OK\s+3 tenants keep their promises on 2 cards/);
    assert.match(await page.locator("tr").nth(1).innerText(), /85\.0%.*time: no other tenant fits/);
    const bar = page.locator("figure.shares .bar").first();
    near((await bar.locator("i").first().boundingBox()).width / (await bar.boundingBox()).width, 0.6, 0.01);
    await bar.locator("i").first().hover();
    assert.equal(await page.locator(".tooltip").innerText(), `${NAMES[1]}: 60.0%`);
    assert.equal(await page.locator("img").count(), 0);
  });
});

test("a plan shows each way of sharing", () =>
  withPage("plan", ["plan", clashing("2s")], async (page) => {
    assert.ok((await page.locator("figure.timeline").count()) >= 3);
    assert.equal(await page.locator("img").count(), 0);
  }));

test("a run in which nothing ran still has a page", () =>
  withPage("empty", ["run", scenario("1ms", `(name: "a", joins: "500us", arrivals: At(["400us"]), work: Timed(solo: "1s", pieces: 1))`)], async (page) => {
    await press(page, "Zoom in");
  }));
