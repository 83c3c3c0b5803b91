// Every chart but the timeline.

const largest = (values) => values.reduce((most, value) => Math.max(most, value), 0);
/** Shorter latencies are drawn as this, in milliseconds: a logarithmic axis has no zero. */
const LEAST_LATENCY = 0.001;
const valueAxis = (unit) => axis({ size: 78, values: (_, ticks) => ticks.map((tick) => (tick === null ? "" : `${number(tick, 6)}${unit}`)) });

function drawCauses(figure, { timeline, name, late, dropped, causes, worst }) {
  const counts = Object.entries({ late, dropped }).filter(([, count]) => count).map(([kind, count]) => `${number(count, 15)} ${kind}`);
  caption(figure, `${name}: the delay of ${counts.join(" and ")} ${late + dropped === 1 ? "job" : "jobs"}`);
  const total = (parts) => parts.reduce((sum, part) => sum + part.ms, 0);
  const bar = (parts, whole) => element("div", "bar", ...parts.map(({ words, behind, ms }) => {
    const part = swatch(colourOf(behind ?? words));
    part.style.width = `${(100 * ms) / whole}%`;
    part.title = `${words}: ${duration(ms * 1e3)}`;
    return part;
  }));
  const span = (text) => element("span", "", text);
  const causeRow = (cause) => [span(cause.words), bar([cause], causes[0].ms), span(`${((100 * cause.ms) / total(causes)).toFixed(1)}%`)];
  const longest = Math.max(...worst.map((job) => total(job.causes)));
  const jobRow = ({ job, arrived, latency, causes: parts }) => {
    const label = `job ${job} at ${instant(arrived, 1e3)}`;
    const link = timeline === null ? span(label) : button(label, () => timelineViews.get(timeline).revealJob(arrived, latency));
    return [link, bar(parts, longest), span(`took ${duration(latency)}`)];
  };
  figure.append(element("div", "bars", ...causes.filter((cause) => cause.ms >= total(causes) / 2000).slice(0, 8).flatMap(causeRow)));
  if (worst.length) figure.append(element("p", "hint", "The jobs that took longest"), element("div", "bars", ...worst.flatMap(jobRow)));
}

/** A line for each deadline. One that not all the curves share is named after its own, and has its colour. */
function deadlineLimits(curves, colour) {
  const deadlines = [...new Set(curves.map((curve) => curve.deadline))].filter((value) => value !== null);
  // The highest is drawn first, so that its line crosses no other's name.
  return deadlines.sort((a, b) => b - a).map((value) => {
    const owners = curves.filter((curve) => curve.deadline === value);
    const label = `deadline ${duration(value * 1e3)}`;
    if (owners.length === curves.length) return { value, label, colour: COLOURS.bad };
    return { value, label: `${owners.map((curve) => curve.label).join(", ")}: ${label}`, colour: colour(curves.indexOf(owners[0])) };
  });
}

/** Latency by percentile. Each further nine has the same room across, and each doubling the same room up. */
function drawLatency(figure, { timeline, name, curves }) {
  const finer = DATA.timelines[timeline]?.rows.find((row) => !row.shared && row.name === name)?.latency;
  const reach = Math.min(4, Math.max(1, Math.log10(Math.max(...curves.map((curve) => curve.jobs)))));
  const nines = (percentile) => (percentile >= 100 ? reach + 0.3 : -Math.log10(1 - percentile / 100));
  const table = ({ points }) => {
    const kept = (finer?.length ? finer : points).filter(([share]) => share >= 100 || nines(share) <= reach + 1e-6);
    return [kept.map(([share]) => nines(share)), kept.map(([, ms]) => Math.max(ms, LEAST_LATENCY))];
  };
  const data = uPlot.join(curves.map(table));
  const percentile = (at) => (at > reach + 0.1 ? "max" : at === 0 ? "min" : `p${number(100 - 100 / 10 ** at, 6)}`);
  const [{ label, dropped }] = curves;
  const colour = (index) => (label ? PALETTE[curves[index].run % PALETTE.length] : colourOf(name));
  const head = caption(figure, name, label ? curves.map((curve, index) => [curve.label, colour(index)]) : []);
  if (dropped && !label) head.append(element("span", "key", `without its ${number(dropped, 15)} dropped`));
  const coversAnother = (index) => data.slice(1, index + 1).some((other) => String(other) === String(data[index + 1]));
  const series = (_, index) => ({ stroke: colour(index), width: 2, dash: coversAnother(index) ? [6, 6] : [], spanGaps: true, points: { show: !finer } });
  const limits = deadlineLimits(curves, colour);
  const heights = [...data.slice(1).flat().filter(Boolean), ...limits.map((limit) => limit.value)];
  // Five times from end to end is the least that holds two round values.
  const max = largest(heights) * 1.25 * (largest(heights) / Math.min(...heights)) ** 0.12;
  const min = Math.min(Math.min(...heights) / 1.5, max / 5);
  const times = { splits: () => logarithmicTicks(min, max, 6), filter: (_, ticks) => ticks, values: (_, ticks) => ticks.map((ms) => duration(ms * 1e3)) };
  const splits = () => [...[50, 90, 99, 99.9, 99.99].map(nines).filter((at) => at <= reach - 0.2), reach + 0.3];
  const options = {
    height: 200,
    scales: { x: { time: false, range: [0, reach + 0.3] }, y: { distr: 3, range: () => [min, max] } },
    axes: [axis({ size: 28, splits, values: (_, ticks) => ticks.map(percentile) }), axis({ size: 62, ...times })],
    series: [{}, ...curves.map(series)],
    hooks: { draw: [(chart) => limits.forEach((limit, place) => drawLimit(chart, limit, place))] },
  };
  plot(figure, options, data, (chart, left) => {
    const at = chart.posToIdx(left);
    const line = (curve, index) => (data[index + 1][at] == null ? [] : [`${curve.label} ${number(data[index + 1][at], 4)} ms`.trim()]);
    return [percentile(data[0][at]), ...curves.flatMap(line)].join("\n");
  });
}

/** Lines over the whole run, each `{ name, values }`. The charts of one run zoom together. */
function drawOverTime(figure, { timeline, title, unit, times, lines, limits = [], marks = [], stacked = false, stepped = false }) {
  const colour = (line) => line.colour ?? colourOf(line.name);
  const heading = caption(figure, title, lines.map((line) => [line.name, colour(line)]));
  let below = times.map(() => 0);
  const heights = lines.map(({ values }) => (stacked ? (below = values.map((value, at) => value + below[at])) : values));
  const paths = stepped ? { paths: uPlot.paths.stepped({ align: 1 }) } : {};
  const series = (line) => ({ stroke: colour(line), width: stacked ? 0 : (line.width ?? 1.5), fill: stacked ? colour(line) : null, points: { show: false }, ...paths });
  // Zooming keeps the whole run's scale, so that a quiet stretch looks quiet.
  const top = largest([...heights.flat(), ...limits.map((limit) => limit.value)]) * (marks.length ? 1.3 : 1.15) || 1;
  const options = {
    height: 190,
    scales: { x: { time: false }, y: { range: () => [0, top] } },
    axes: [timeAxis(), valueAxis(unit)],
    // The top of a stack is drawn first, so that each layer below covers its own part.
    series: [{}, ...lines.map(series).reverse()],
    cursor: { drag: { x: true }, sync: { key: `run ${timeline}` } },
    hooks: { draw: [(chart) => drawMarks(chart, marks, top), (chart) => limits.forEach((limit, place) => drawLimit(chart, limit, place))] },
  };
  plot(figure, options, [times, ...heights.reverse()], (chart, left) => {
    const now = chart.posToVal(left, "x");
    const at = stepped ? Math.max(0, times.findLastIndex((time) => time <= now)) : chart.posToIdx(left);
    const line = ({ name, values }) => (values[at] === null ? [] : [`${name}: ${number(values[at], 4)}${unit}`]);
    const near = marks.filter(({ from, until }) => chart.valToPos(from, "x") - MARK_RADIUS <= left && left <= chart.valToPos(until, "x") + MARK_RADIUS);
    const total = stacked && lines.length > 1 ? line({ name: "total", values: below }) : [];
    return [instant(now, chart.posToVal(left + 1, "x") - now), ...lines.flatMap(line), ...total, ...near.slice(0, 4).map((mark) => mark.words)].join("\n");
  });
  return heading;
}

const MARK_RADIUS = 5;

/** A triangle at the top of a chart for each mark, with a bar for as long as it lasted. */
function drawMarks(chart, marks, top) {
  const { min, max } = chart.scales.x;
  paint(chart, (ctx, x, y) => {
    for (const { from, until, name } of marks.filter((mark) => min <= mark.from && mark.from <= max)) {
      Object.assign(ctx, { fillStyle: colourOf(name), strokeStyle: COLOURS.card });
      ctx.fillRect(x(from), y(top), x(Math.min(until, max)) - x(from), 3);
      ctx.beginPath();
      [[-1, 0], [1, 0], [0, 1.7]].forEach(([across, down]) => ctx.lineTo(x(from) + across * MARK_RADIUS, y(top) + down * MARK_RADIUS));
      ctx.closePath();
      ctx.stroke();
      ctx.fill();
    }
  });
}

/** The means of the `count` values up to each one; null until there are so many. */
function trailingMeans(values, count) {
  let sum = 0;
  return values.map((value, at) => {
    sum += value - (values[at - count] ?? 0);
    return at + 1 < count ? null : sum / count;
  });
}

const bucketEnds = ({ rows, bucket, end }) => [0, ...rows[0].work.map((_, index) => Math.min(end, (index + 1) * bucket))];

/** The least progress of the windows that were judged about then; null where none was. */
function judgedWindows(row, window, bucket) {
  let [last, age] = [null, 0];
  return row.least.map((least) => {
    [last, age] = least < 0 ? [last, age + bucket] : [(100 * least) / window, 0];
    return age <= window / 4 ? last : null;
  });
}

function drawProgress(figure, { timeline, tenants }) {
  const run = DATA.timelines[timeline];
  if (!run.rows.length || !run.end) return;
  const terms = (row) => tenants.find((tenant) => tenant.name === row.name) ?? { window: 1e6, floor: null };
  const floored = run.rows.filter((row) => terms(row).floor !== null);
  const sliding = (row) => {
    const means = trailingMeans(row.work, Math.max(1, Math.round(Math.min(terms(row).window, run.end / 4) / run.bucket)));
    const colour = `${colourOf(row.name)}${floored.length ? "66" : ""}`;
    return { name: row.name, colour, values: [null, ...means.map((mean) => (mean === null ? null : mean / 10))] };
  };
  const judged = (row) => {
    const values = [null, ...judgedWindows(row, terms(row).window, run.bucket)];
    return { name: `${row.name}, while its floor applies`, colour: colourOf(row.name), width: 2.5, values };
  };
  const floor = (row) => ({ value: terms(row).floor, label: `floor of ${row.name}, ${terms(row).floor}%`, colour: colourOf(row.name) });
  const lines = [...floored.map(judged), ...run.rows.map(sliding)];
  drawOverTime(figure, { timeline, title: "Progress in a sliding window", unit: "%", times: bucketEnds(run), lines, limits: floored.map(floor) });
}

function drawBandwidth(figure, { timeline }) {
  const run = DATA.timelines[timeline];
  const rows = run.rows.filter((row) => row.traffic.some(Boolean));
  if (!rows.length) return leaveBlank(figure, "Memory bandwidth", "No traffic is known for this work.");
  const count = Math.ceil(rows[0].traffic.length / 200);
  const line = (row) => ({ name: row.name, values: [null, ...trailingMeans(row.traffic, count)] });
  const title = `Memory bandwidth, over ${duration(count * run.bucket)} at a time`;
  const lines = rows.map(line).map(({ name, values }) => ({ name, values: values.map((value) => value ?? values[count]) }));
  drawOverTime(figure, { timeline, title, unit: " GB/s", times: bucketEnds(run), lines, stacked: true });
}

function drawMemory(figure, { timeline }) {
  const { rows, end, memory } = DATA.timelines[timeline];
  const points = [...memory.points, [end, ...memory.points.at(-1).slice(1)]];
  const column = (index) => points.map((point) => point[index] / 1024);
  const lines = [
    { name: "process contexts", colour: COLOURS.line, values: points.map(() => memory.contexts / 1024) },
    ...rows.map((row, index) => ({ name: row.name, values: column(index + 1) })),
    { name: "other programs", colour: COLOURS.muted, values: column(rows.length + 1) },
  ].filter((line) => line.values.some(Boolean));
  if (!lines.length) return leaveBlank(figure, "VRAM", "No tenant held any.");
  const limits = [{ value: memory.budget / 1024, label: `budget ${number(memory.budget / 1024)} GiB`, colour: COLOURS.ink }];
  const times = points.map(([at]) => at);
  const marks = memory.swaps.map(([row, from, until, mib]) => {
    const { name } = rows[row];
    return { from, until, name, words: `▼ ${name} swaps out ${number(mib / 1024)} GiB in ${duration(until - from)}` };
  });
  const heading = drawOverTime(figure, { timeline, title: "VRAM", unit: " GiB", times, lines, limits, marks, stacked: true, stepped: true });
  const shown = marks.length < memory.swapCount ? `, ${marks.length} of ${memory.swapCount} shown` : "";
  if (marks.length) heading.append(element("span", "key", `▼ a swap to the host${shown}`));
}

/** One value against another, with a band around equality; logarithmic if they span decades. */
function drawScatter(figure, { title, unit, axes, points: all, tolerance }) {
  const points = all.filter((point) => point.measured !== null && point.simulated !== null);
  if (!points.length) return;
  const values = points.flatMap((point) => [point.measured, point.simulated]);
  const [least, most] = [values.reduce((a, b) => Math.min(a, b)), values.reduce((a, b) => Math.max(a, b))];
  const logarithmic = least > 0 && most / least > 30;
  const [min, max] = logarithmic ? [least / 1.5, most * 1.5] : [Math.min(0, least), most * 1.12 || 1];
  const groups = [...new Set(points.map((point) => point.group))].filter(Boolean).slice(0, 16);
  caption(figure, title ?? "", [...groups.map((group) => [group, colourOf(group)]), [`within ${tolerance}%`, `${COLOURS.good}44`]]);
  const draw = (chart) => paint(chart, (ctx, x, y) => {
    const trace = (...corners) => {
      ctx.beginPath();
      corners.forEach(([across, up]) => ctx.lineTo(x(across), y(up)));
    };
    trace([min, min], [max, min], [max, max], [min, max]);
    ctx.clip();
    const [over, under] = [1 + tolerance / 100, Math.max(0.01, 1 - tolerance / 100)];
    Object.assign(ctx, { fillStyle: `${COLOURS.good}22`, strokeStyle: COLOURS.good });
    trace([min, min * over], [max, max * over], [max, max * under], [min, min * under]);
    ctx.fill();
    trace([min, min], [max, max]);
    ctx.stroke();
    for (const point of points) {
      Object.assign(ctx, { fillStyle: colourOf(point.group), strokeStyle: COLOURS.card });
      ctx.beginPath();
      ctx.arc(x(point.measured), y(point.simulated), 5, 0, 2 * Math.PI);
      ctx.fill();
      ctx.stroke();
    }
  });
  const scale = () => ({ time: false, distr: logarithmic ? 3 : 1, range: () => [min, max] });
  const named = (index, size) => ({ ...valueAxis(""), size, label: unit ? `${axes[index]}, ${unit}` : axes[index], labelSize: 20, ...(logarithmic && { splits: () => logarithmicTicks(min, max, 9), filter: (_, ticks) => ticks }) });
  const options = {
    height: title ? 320 : 460,
    scales: { x: scale(), y: scale() },
    axes: [named(0, 28), named(1, 56)],
    series: [{}, { paths: () => null, points: { show: false } }],
    cursor: { x: false },
    hooks: { draw: [draw] },
  };
  plot(figure, options, [[min, max], [min, max]], (chart, left, top) => {
    const near = (point) => Math.hypot(chart.valToPos(point.measured, "x") - left, chart.valToPos(point.simulated, "y") - top) < 9;
    const line = (point) => `${point.group} ${point.label}: ${axes[0]} ${number(point.measured, 4)}, ${axes[1]} ${number(point.simulated, 4)} ${unit}`;
    return points.filter(near).slice(0, 6).map(line).join("\n");
  });
}
