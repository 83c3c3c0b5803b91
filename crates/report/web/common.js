"use strict";
// What every chart uses. Words from a run reach the page only as text nodes or canvas text.

const DATA = JSON.parse(document.getElementById("data").textContent);
const FONT = "Inter, system-ui, sans-serif";
const theme = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
let COLOURS, PALETTE;

function readTheme() {
  COLOURS = Object.fromEntries(["ink", "muted", "line", "card", "good", "bad"].map((name) => [name, theme(name)]));
  PALETTE = theme("palette").split(",").map((colour) => colour.trim());
}

const colourNumbers = new Map();
/** A name has one colour throughout the page. */
function colourOf(name) {
  if (!colourNumbers.has(name)) colourNumbers.set(name, colourNumbers.size);
  return PALETTE[colourNumbers.get(name) % PALETTE.length];
}

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

function button(label, action) {
  const made = element("button", "", label);
  made.addEventListener("click", action);
  return made;
}

function swatch(colour) {
  const made = element("i");
  made.style.background = colour;
  return made;
}

/** Gives a figure its title, and a key of `[label, colour]` pairs. */
function caption(figure, title, keys = []) {
  const key = ([label, colour]) => element("span", "key", swatch(colour), label);
  return figure.appendChild(element("figcaption", "", element("b", "", title), ...keys.map(key)));
}

/** Says why a figure has no chart. */
function leaveBlank(figure, title, why) {
  caption(figure, title).append(element("span", "key", why));
}

const number = (value, digits = 3) => Number(value.toPrecision(digits)).toLocaleString("en", { maximumFractionDigits: 9 });

/** A length of time given in microseconds. */
function duration(micros) {
  const [size, unit] = [[6e7 * 3, "min"], [1e6, "s"], [1e3, "ms"]].find(([least]) => micros >= least) ?? [1, "µs"];
  return `${number(micros / (unit === "min" ? 6e7 : size))} ${unit}`;
}

/** An instant given in microseconds, precise enough to tell it from one `step` away. */
function instant(micros, step) {
  const decimals = Math.min(6, Math.max(0, Math.ceil(6 - Math.log10(step) - 1e-9)));
  return `${(micros / 1e6).toFixed(decimals)} s`;
}

const tooltip = document.body.appendChild(element("div", "tooltip"));
tooltip.hidden = true;

function showTooltip(event, text) {
  tooltip.hidden = !text;
  if (!text) return;
  tooltip.textContent = text;
  const left = Math.min(event.clientX + 14, document.documentElement.clientWidth - tooltip.offsetWidth - 8);
  tooltip.style.left = `${Math.max(0, left)}px`;
  tooltip.style.top = `${Math.min(event.clientY + 16, innerHeight - tooltip.offsetHeight - 8)}px`;
}

function axis(options = {}) {
  const grid = { stroke: COLOURS.line, width: 1 };
  return { stroke: COLOURS.muted, font: `12px ${FONT}`, labelFont: `12px ${FONT}`, grid, ticks: { show: false }, ...options };
}

const ROUND_STEPS = Array.from({ length: 13 }, (_, power) => [1, 2, 5].map((digit) => digit * 10 ** power)).flat();

function timeAxis() {
  const values = (_, ticks, __, ___, step) => ticks.map((tick) => instant(tick, step));
  return axis({ size: 28, space: 90, incrs: ROUND_STEPS, values });
}

/** Round values from `min` to `max` for a logarithmic axis, at most `most` of them. */
function logarithmicTicks(min, max, most) {
  const every = (stride) => ROUND_STEPS.filter((_, index) => index % stride === 0).map((step) => step / 1e4);
  const choices = [1, 3, 6, 12].map((stride) => every(stride).filter((tick) => min <= tick && tick <= max));
  return choices.find((ticks) => ticks.length <= most);
}

/** Undoes each chart that is on the page. */
const disposers = [];

/** A chart that fills its figure's width. `describe(chart, x, y)` gives the tooltip at a pixel. */
function plot(figure, options, data, describe) {
  const holder = figure.appendChild(element("div"));
  const cursor = { y: false, points: { show: false }, drag: { x: false }, ...options.cursor };
  const chart = new uPlot({ width: holder.clientWidth, legend: { show: false }, padding: [8, 28, 0, 0], ...options, cursor }, data, holder);
  const fit = () => holder.clientWidth !== chart.width && chart.setSize({ width: holder.clientWidth, height: options.height });
  const observer = new ResizeObserver(() => requestAnimationFrame(() => holder.isConnected && fit()));
  observer.observe(holder);
  disposers.push(() => observer.disconnect(), () => chart.destroy());
  chart.over.addEventListener("mousemove", (event) => showTooltip(event, describe(chart, event.offsetX, event.offsetY)));
  chart.over.addEventListener("mouseleave", (event) => showTooltip(event, ""));
  return chart;
}

/** Runs `draw(context, x, y)` in CSS pixels, where `x` and `y` place values on the chart's canvas. */
function paint(chart, draw) {
  const { ctx } = chart;
  const place = (scale) => (value) => chart.valToPos(value, scale, true) / uPlot.pxRatio;
  ctx.save();
  ctx.scale(uPlot.pxRatio, uPlot.pxRatio);
  Object.assign(ctx, { font: `12px ${FONT}`, textAlign: "left", textBaseline: "middle", lineWidth: 1 });
  draw(ctx, place("x"), place("y"));
  ctx.restore();
}

/** A dashed line across a chart at a limit, with its name. Those in odd `place`s are named on the right. */
function drawLimit(chart, { value, label, colour }, place) {
  paint(chart, (ctx, x, y) => {
    const [left, right] = [x(chart.scales.x.min), x(chart.scales.x.max)];
    Object.assign(ctx, { strokeStyle: colour, fillStyle: colour, lineWidth: 1.5 });
    ctx.setLineDash([5, 4]);
    ctx.beginPath();
    ctx.moveTo(left, y(value));
    ctx.lineTo(right, y(value));
    ctx.stroke();
    Object.assign(ctx, { strokeStyle: COLOURS.card, lineWidth: 4, lineJoin: "round" });
    ctx.setLineDash([]);
    ctx.textAlign = place % 2 ? "right" : "left";
    const at = [place % 2 ? right - 6 : left + 6, y(value) - 10];
    ctx.strokeText(label, ...at);
    ctx.fillText(label, ...at);
  });
}
