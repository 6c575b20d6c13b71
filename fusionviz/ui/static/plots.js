// Draws the Plotly figures that the server has put into the page. Plotly is large, so it is fetched on first use.

import { colourOf, html } from "./dom.js";

let loading;
const drawn = new Set();

export async function drawPlots(page) {
  for (const plot of drawn) if (!plot.isConnected && drawn.delete(plot)) Plotly.purge(plot);
  const plots = page.root.querySelectorAll("[data-figure]");
  if (!plots.length) return;
  await (loading ??= new Promise((onload) => document.head.append(html("script", { src: new URL("plotly.js", import.meta.url), onload }))));
  const [ink, rule] = ["--ink", "--rule"].map((name) => colourOf(page.root, name));
  for (const plot of plots) {
    if (plot.drawnAs === ink + plot.dataset.figure || !plot.isConnected) continue;
    const isNew = !drawn.has(plot);
    drawn.add(plot);
    plot.drawnAs = ink + plot.dataset.figure;
    const { data, layout } = JSON.parse(plot.dataset.figure);
    const axis = { gridcolor: rule, zerolinecolor: rule, automargin: true };
    const font = { color: ink, family: getComputedStyle(page.root).fontFamily, size: 12 };
    const template = { layout: { font, paper_bgcolor: "transparent", plot_bgcolor: "transparent", xaxis: axis, yaxis: axis } };
    Plotly.react(plot, data, { ...layout, template, hovermode: "closest" }, { displayModeBar: false, responsive: true });
    if (isNew) plot.on("plotly_click", ({ points: [{ customdata }] }) => customdata && reveal(page, customdata, "schedules" in plot.dataset));
  }
}

/** A point's `customdata` starts with its kernel. In a figure of several schedules, the point's schedule follows. */
function reveal(page, [index, second], hasSchedules) {
  if (index !== null) page.send("show-kernel", { index, schedule: hasSchedules ? second : null });
}
