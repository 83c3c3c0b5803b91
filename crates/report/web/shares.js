// Bars that show how full something is, and with what.

function drawShares(figure, { title, bars }) {
  caption(figure, title);
  const percent = (share) => `${(100 * share).toFixed(1)}%`;
  const row = ({ label, parts, total }) => {
    const sum = parts.reduce((sum, [, share]) => sum + share, 0);
    const piece = (name, share, colour) => {
      const made = swatch(colour);
      if (share >= 0.08) made.append(name);
      made.style.width = percent(share * Math.min(1, total / sum || 1));
      made.addEventListener("mousemove", (event) => showTooltip(event, `${name}: ${percent(share)}`));
      made.addEventListener("mouseleave", (event) => showTooltip(event, ""));
      return made;
    };
    const pieces = parts.flatMap(([name, share], index) => (share ? [piece(name, share, PALETTE[index % PALETTE.length])] : []));
    const overhead = total > sum + 0.002 ? [piece("contexts", total - sum, COLOURS.muted)] : [];
    return [element("span", "", label), element("div", "bar", ...pieces, ...overhead), element("span", "", percent(total))];
  };
  figure.append(element("div", "bars", ...bars.flatMap(row)));
}
