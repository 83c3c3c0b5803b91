// Draws each chart that the page asks for.

const DRAWERS = {
  timeline: drawTimeline,
  causes: drawCauses,
  latency: drawLatency,
  progress: drawProgress,
  bandwidth: drawBandwidth,
  memory: drawMemory,
  scatter: drawScatter,
  shares: drawShares,
};

const figures = document.querySelectorAll("figure[data-chart]");

/** A canvas keeps the colours that it was drawn in, so a change of theme draws everything again. */
function drawAll() {
  readTheme();
  for (const { rows } of DATA.timelines) rows.forEach((row) => colourOf(row.name));
  // The page keeps its length meanwhile, and so its place.
  document.body.style.minHeight = `${document.body.offsetHeight}px`;
  for (const dispose of disposers.splice(0)) dispose();
  for (const figure of figures) {
    const chart = DATA.charts[figure.dataset.chart];
    figure.className = chart.kind;
    figure.replaceChildren();
    DRAWERS[chart.kind](figure, chart);
  }
  requestAnimationFrame(() => document.body.style.removeProperty("min-height"));
}

drawAll();
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawAll);
