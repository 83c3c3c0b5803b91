// Draws each chart that the page asks for.

const DRAWERS = {
  timeline: drawTimeline,
  causes: drawCauses,
  latency: drawLatency,
  progress: drawProgress,
  bandwidth: drawBandwidth,
  memory: drawMemory,
  scatter: drawScatter,
};

for (const { rows } of DATA.timelines) rows.forEach((row) => colourOf(row.name));
for (const figure of document.querySelectorAll("figure[data-chart]")) {
  const chart = DATA.charts[figure.dataset.chart];
  figure.className = chart.kind;
  DRAWERS[chart.kind](figure, chart);
}
