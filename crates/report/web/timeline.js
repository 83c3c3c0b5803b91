// The timeline: a row for each tenant, grouped by partition, above a strip that shows the whole run.

const [RAN, RAN_AHEAD, JOB, MISSED_JOB] = [0, 1, 2, 3];
const [ROW_HEIGHT, GROUP_HEIGHT, STRIP_ROW] = [44, 22, 9];
const NARROWEST_VIEW = 20;

/** Each timeline's view, which outlasts a change of theme. */
const timelineViews = new Map();

function unpackExcerpts(timeline) {
  return timeline.excerpts.map(({ from, until, marks: numbers }) => {
    const marks = [];
    for (let at = 0, start = from; at < numbers.length; at += 5) {
      const [row, shape, words, after, length] = numbers.slice(at, at + 5);
      start += after;
      marks.push({ row, shape, words: timeline.captions[words], from: start, until: start + length });
    }
    return { from, until, marks };
  });
}

/** Where each row and each partition's heading lies, from the top of the chart. */
function layOut(rows) {
  const layout = { tops: [], groups: [], height: 0 };
  for (const lane of new Set(rows.map((row) => row.lane))) {
    layout.groups.push({ top: layout.height, name: rows.find((row) => row.lane === lane).partition });
    layout.height += GROUP_HEIGHT;
    rows.forEach((row, index) => {
      if (row.lane !== lane) return;
      layout.tops[index] = layout.height;
      layout.height += ROW_HEIGHT;
    });
  }
  return layout;
}

/** The names of the partitions and the rows, as text that lies over the chart's left margin. */
function nameColumn(rows, layout) {
  const placed = (className, text, top) => {
    const name = element("div", className, element("span", "", text));
    name.title = text;
    name.style.top = `${top + 8}px`;
    return name;
  };
  const groups = layout.groups.map((group) => placed("partition", group.name, group.top));
  return element("div", "names", ...groups, ...rows.map((row, index) => placed("name", row.name, layout.tops[index])));
}

function drawMissMarker(ctx, x, top) {
  ctx.beginPath();
  ctx.moveTo(x - 4, top);
  ctx.lineTo(x + 4, top);
  ctx.lineTo(x, top + 7);
  ctx.fill();
}

class TimelineView {
  constructor(timeline) {
    this.timeline = timeline;
    this.excerpts = unpackExcerpts(timeline);
    this.layout = layOut(timeline.rows);
    this.end = Math.max(timeline.end, NARROWEST_VIEW);
    this.misses = this.findMisses();
  }

  /** In order of time: each miss that is kept in detail, and each bucket with misses of which none is. */
  findMisses() {
    const { rows, bucket } = this.timeline;
    const marks = this.excerpts.flatMap((excerpt) => excerpt.marks.filter((mark) => mark.shape === MISSED_JOB));
    // Excerpts can overlap.
    const kept = [...new Map(marks.map((it) => [`${it.row} ${it.from} ${it.until}`, { ...it, at: this.missedAt(it) }])).values()];
    const detailed = new Set(kept.map((miss) => Math.floor(miss.at / bucket)));
    const coarse = (rows[0]?.misses ?? []).flatMap((_, index) => {
      const [from, until] = [index * bucket, (index + 1) * bucket];
      const count = rows.reduce((sum, row) => sum + row.misses[index], 0);
      const isShown = detailed.has(index) || this.excerpts.some((it) => it.from <= from && Math.min(until, this.end) <= it.until);
      return count && !isShown ? [{ from, until, at: from + bucket / 2, count }] : [];
    });
    return [...kept, ...coarse].sort((a, b) => a.at - b.at);
  }

  missedAt(mark) {
    return Math.min(mark.until, mark.from + (this.timeline.rows[mark.row].deadline ?? Infinity));
  }

  /** The excerpts in view, unless the view is so wide that buckets are as fine as the screen. */
  detail() {
    const { min, max } = this.chart.scales.x;
    const inView = this.excerpts.filter((excerpt) => excerpt.until >= min && excerpt.from <= max);
    const marks = inView.map((it) => ({ ...it, marks: it.marks.filter((mark) => mark.until >= min && mark.from <= max) }));
    const crowded = marks.reduce((sum, it) => sum + it.marks.length, 0) > this.chart.width * 2;
    return crowded && max - min > this.timeline.bucket * 100 ? [] : marks;
  }

  drawBuckets(ctx, x, [min, max], row, top, height) {
    const { bucket, end } = this.timeline;
    const last = Math.min(row.busy.length - 1, Math.floor(max / bucket));
    const snap = (value) => Math.round(x(value) * uPlot.pxRatio) / uPlot.pxRatio;
    // Buckets narrower than a few pixels are averaged, or their edges would beat against the screen's.
    const stride = Math.max(1, Math.ceil(3 / (x(bucket) - x(0))));
    for (let index = Math.floor(min / bucket / stride) * stride; index <= last; index += stride) {
      const busy = row.busy.slice(index, index + stride);
      const share = Math.min(1, busy.reduce((sum, it) => sum + it) / busy.length / 1000);
      const [left, right] = [snap(Math.max(min, index * bucket)), snap(Math.min(max, end, (index + stride) * bucket))];
      ctx.fillRect(left, top + height * (1 - share), right - left, height * share);
    }
  }

  bucketMisses(row) {
    const { bucket, end } = this.timeline;
    return row.misses.flatMap((count, index) => (count ? [Math.min(end, (index + 0.5) * bucket)] : []));
  }

  drawMark(ctx, x, mark, origin) {
    const [row, top] = [this.timeline.rows[mark.row], origin + this.layout.tops[mark.row]];
    const [left, right] = [Math.max(-10, x(mark.from)), Math.min(this.chart.width + 10, x(mark.until))];
    const width = Math.max(0.4, right - left - (right - left > 4 ? 1 : 0));
    if (mark.shape === RAN || mark.shape === RAN_AHEAD) {
      ctx.fillStyle = colourOf(row.name);
      ctx.fillRect(left, top + 9, width, 22);
      ctx.fillStyle = COLOURS.ink;
      if (mark.shape === RAN_AHEAD) ctx.fillRect(left, top + 27, width, 4);
      return;
    }
    ctx.fillStyle = mark.shape === JOB ? COLOURS.muted : COLOURS.bad;
    ctx.fillRect(left, top + 36, width, 2);
    if (width > 3) ctx.fillRect(left, top + 33, 1.5, 8);
    if (mark.shape === MISSED_JOB) drawMissMarker(ctx, x(this.missedAt(mark)), top + 1);
  }

  draw(chart) {
    this.chart = chart;
    const { min, max } = chart.scales.x;
    const [origin, height] = [chart.bbox.top / uPlot.pxRatio, this.layout.height];
    this.shown = this.detail();
    const isDetailed = (at) => this.shown.some((it) => it.from <= at && at <= it.until);
    paint(chart, (ctx, x) => {
      ctx.beginPath();
      ctx.rect(x(min) - 4, origin, x(max) - x(min) + 8, height);
      ctx.clip();
      this.timeline.rows.forEach((row, index) => {
        const top = origin + this.layout.tops[index];
        Object.assign(ctx, { fillStyle: colourOf(row.name), globalAlpha: this.shown.length ? 0.4 : 0.85 });
        for (const gap of this.gaps(min, max)) this.drawBuckets(ctx, x, gap, row, top + 9, 22);
        Object.assign(ctx, { fillStyle: COLOURS.bad, globalAlpha: 1 });
        for (const at of this.bucketMisses(row)) if (!isDetailed(at)) drawMissMarker(ctx, x(at), top + 1);
      });
      const marks = this.shown.flatMap((it) => it.marks);
      for (const missed of [false, true]) {
        for (const mark of marks) if ((mark.shape === MISSED_JOB) === missed) this.drawMark(ctx, x, mark, origin);
      }
    });
    this.names.style.width = `${chart.bbox.left / uPlot.pxRatio - 10}px`;
    this.heading.textContent = `${duration(max - min)} from ${instant(min, (max - min) / 100)}`;
    this.status.textContent = this.missInWords();
    Object.assign(this.heading.dataset, { from: min, until: max });
    this.strip?.redraw(false);
  }

  /** The parts of the view that no excerpt covers. */
  gaps(min, max) {
    const gaps = [];
    let covered = min;
    for (const { from, until } of [...this.shown].sort((a, b) => a.from - b.from)) {
      if (from > covered) gaps.push([covered, from]);
      covered = Math.max(covered, until);
    }
    return covered < max ? [...gaps, [covered, max]] : gaps;
  }

  drawStrip(strip) {
    const origin = strip.bbox.top / uPlot.pxRatio;
    const height = strip.bbox.height / uPlot.pxRatio;
    const each = (height - 6) / this.timeline.rows.length;
    paint(strip, (ctx, x) => {
      ctx.fillStyle = COLOURS.muted;
      ctx.fillText("whole run", 0, origin + height / 2);
      this.timeline.rows.forEach((row, index) => {
        Object.assign(ctx, { fillStyle: colourOf(row.name), globalAlpha: 0.55 });
        this.drawBuckets(ctx, x, [0, this.end], row, origin + 6 + index * each, each - 1);
        Object.assign(ctx, { fillStyle: COLOURS.bad, globalAlpha: 1 });
        for (const at of this.bucketMisses(row)) ctx.fillRect(x(at) - 0.75, origin, 1.5, 4);
      });
      const { min, max } = this.chart.scales.x;
      Object.assign(ctx, { strokeStyle: COLOURS.ink, lineWidth: 1.5 });
      ctx.strokeRect(x(min), origin - 2, Math.max(2, x(max) - x(min)), height + 3);
    });
  }

  describe(chart, left, top) {
    const index = this.layout.tops.findIndex((rowTop) => rowTop <= top && top < rowTop + ROW_HEIGHT);
    if (index < 0) return "";
    const [row, at] = [this.timeline.rows[index], chart.posToVal(left, "x")];
    const near = chart.posToVal(left + 2, "x") - at;
    const excerpts = this.shown.filter((it) => it.from <= at && at <= it.until);
    if (!excerpts.length) {
      const bucket = Math.min(row.busy.length - 1, Math.floor(at / this.timeline.bucket));
      if (bucket < 0) return "";
      const misses = row.misses[bucket] ? `\nmisses: ${row.misses[bucket]}` : "";
      return `${row.name}\non the card for ${row.busy[bucket] / 10}% of these ${duration(this.timeline.bucket)}${misses}`;
    }
    const under = excerpts.flatMap((it) => it.marks).filter((it) => it.row === index && it.from - near <= at && at <= it.until + near);
    const line = (mark) => `${mark.shape < JOB ? "ran" : "job of"} ${duration(mark.until - mark.from)}, ${mark.words}`;
    return under.length ? [row.name, ...new Set(under.map(line))].slice(0, 5).join("\n") : "";
  }

  show(from, length) {
    const span = Math.min(this.end, Math.max(NARROWEST_VIEW, length));
    const min = Math.min(this.end - span, Math.max(0, from));
    this.stretch = [min, span];
    this.chart.setScale("x", { min, max: min + span });
  }

  /** Moves the view by that share of its length. */
  pan(share) {
    const [from, length] = this.stretch;
    this.show(from + share * length, length);
  }

  zoom(factor, around) {
    const [from, length] = this.stretch;
    const centre = around ?? from + length / 2;
    this.show(centre - (centre - from) * factor, length * factor);
  }

  showJob(arrived, latency) {
    const margin = Math.max(latency * 1.5, (this.shortestDeadline() ?? 0) * 4);
    this.show(arrived - margin, latency + 2 * margin);
  }

  selectJob(arrived, latency) {
    this.atMiss = this.misses.findIndex((miss) => Math.abs(miss.from - arrived) <= 1 && Math.abs(miss.until - arrived - latency) <= 2);
    this.showJob(arrived, latency);
  }

  revealJob(arrived, latency) {
    this.selectJob(arrived, latency);
    this.names.closest("figure").scrollIntoView({ block: "nearest" });
  }

  shortestDeadline() {
    const deadlines = this.timeline.rows.map((row) => row.deadline).filter((it) => it !== null);
    return deadlines.length ? Math.min(...deadlines) : null;
  }

  /** The miss that was last gone to, while it is in view. */
  currentMiss() {
    const [miss, [from, length] = []] = [this.misses[this.atMiss], this.stretch];
    return miss && miss.until >= from && miss.from <= from + length ? miss : null;
  }

  missInWords() {
    const miss = this.currentMiss();
    if (!miss) return "";
    if (miss.count) return `${miss.count} missed near ${instant(miss.at, this.timeline.bucket)}; no detail is kept`;
    return `${this.timeline.rows[miss.row].name} missed at ${instant(miss.at, 1e3)}`;
  }

  showMiss(index) {
    const miss = this.misses[index];
    if (!miss) return;
    this.atMiss = index;
    this.showJob(miss.from, miss.until - miss.from);
  }

  /** From the current miss, or else from the middle of the view; past the last comes the first. */
  stepToMiss(direction) {
    const middle = this.stretch[0] + this.stretch[1] / 2;
    const before = this.misses.findLastIndex((miss) => miss.at < middle);
    const next = this.currentMiss() ? this.atMiss + direction : before + Math.max(0, direction);
    this.showMiss((next + this.misses.length) % this.misses.length);
  }

  onWheel(event) {
    const sideways = event.shiftKey ? event.deltaY || event.deltaX : Math.abs(event.deltaX) > Math.abs(event.deltaY) && event.deltaX;
    if (event.ctrlKey || event.metaKey) this.zoom(event.deltaY > 0 ? 1.25 : 0.8, this.chart.posToVal(event.offsetX, "x"));
    else if (sideways) this.pan(sideways / this.chart.width);
    else return;
    event.preventDefault();
  }

  onKey(event) {
    const action = {
      ArrowLeft: () => this.pan(-0.2),
      ArrowRight: () => this.pan(0.2),
      Home: () => this.pan(-Infinity),
      End: () => this.pan(Infinity),
      "+": () => this.zoom(0.5),
      "=": () => this.zoom(0.5),
      "-": () => this.zoom(2),
      f: () => this.showMiss(0),
      n: () => this.stepToMiss(1),
      p: () => this.stepToMiss(-1),
    }[event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    action();
    event.preventDefault();
  }
}

function timeChartOptions(height, namesWidth, hooks, drag) {
  const scales = { x: { time: false, range: (_, min, max) => [min, max] }, y: { range: [0, 1] } };
  const blank = axis({ size: (chart) => Math.min(namesWidth + 12, chart.width / 3), values: () => [], grid: { show: false } });
  return { height, scales, hooks, series: [{}, { paths: () => null, points: { show: false } }], axes: [timeAxis(), blank], cursor: { drag } };
}

function drawTimeline(figure, { timeline: index, worst }) {
  if (!timelineViews.has(index)) timelineViews.set(index, new TimelineView(DATA.timelines[index]));
  const view = timelineViews.get(index);
  const { rows } = view.timeline;
  if (!rows.length) return;
  const missButtons = [button("First miss", () => view.showMiss(0)), button("Previous miss", () => view.stepToMiss(-1)), button("Next miss", () => view.stepToMiss(1))];
  const zoomButtons = [button("Zoom in", () => view.zoom(0.4)), button("Zoom out", () => view.zoom(2.5)), button("Whole run", () => view.show(0, view.end))];
  const head = caption(figure, "");
  view.heading = head.firstChild;
  view.status = element("output", "key");
  head.append(view.status, element("span", "buttons", ...(view.misses.length ? missButtons : []), ...zoomButtons));
  Object.assign(figure, { tabIndex: 0, onkeydown: (event) => view.onKey(event) });
  view.names = figure.appendChild(nameColumn(rows, view.layout));
  const namesWidth = Math.max(60, ...[...view.names.children].map((name) => name.offsetWidth + 1));

  const data = [[0, view.end], [0, 0]];
  const select = (chart) => {
    const { left, width } = chart.select;
    if (width < 3) return;
    view.show(chart.posToVal(left, "x"), chart.posToVal(left + width, "x") - chart.posToVal(left, "x"));
    chart.setSelect({ width: 0, height: 0 }, false);
  };
  const drag = { x: true, setScale: false };
  const options = timeChartOptions(view.layout.height + 36, namesWidth, { draw: [(chart) => view.draw(chart)], setSelect: [select] }, drag);
  view.chart = plot(figure, options, data, (...where) => view.describe(...where));
  view.chart.over.addEventListener("wheel", (event) => view.onWheel(event), { passive: false });

  const stripHeight = Math.min(110, Math.max(24, rows.length * STRIP_ROW) + 44);
  view.strip = plot(figure, timeChartOptions(stripHeight, namesWidth, { draw: [(strip) => view.drawStrip(strip)], setSelect: [select] }, drag), data, () => "");
  view.strip.over.addEventListener("click", (event) => {
    const { min, max } = view.chart.scales.x;
    view.show(view.strip.posToVal(event.offsetX, "x") - (max - min) / 2, max - min);
  });
  const key = "Bars: work on the card (underlined: ahead of the foreground). Lines: jobs, from arrival to end. Red: missed deadlines.";
  const sampled = view.excerpts[0].until < view.timeline.end ? " Detail is kept for the start and around misses; elsewhere, height shows the share of time." : "";
  const keys = `Drag or Ctrl-scroll to zoom. Keys: ← and → pan, + and − zoom${view.misses.length ? "; f, p and n go to the first, previous and next miss" : ""}.`;
  figure.append(element("p", "hint", `${key}${sampled}`), element("p", "hint", keys));

  if (view.stretch) view.show(...view.stretch);
  // Behind a backlog that grows without bound, the first miss says more than the worst.
  else if (worst && worst[1] < view.shortestDeadline() * 20) view.selectJob(...worst);
  else if (view.misses.length) view.showMiss(0);
  else if (view.timeline.memory.points.length > rows.length + 1) view.show(0, view.end);
  else view.show(view.excerpts[0].marks[0]?.from ?? 0, (view.shortestDeadline() ?? view.end) * 8);
}
