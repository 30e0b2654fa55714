// What all charts share: the theme, the time axis and its zoom. Text from a log goes in by textContent or plotlyText.

const builders = {}; // by data-chart; each takes (figure, spec) and returns a function that draws it
const drawers = [];
const pickers = []; // called with a GPU's position when the reader picks one
let zoomed = null; // [from, to] in seconds, for every chart with a time axis

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const plotlyText = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const figureOf = (value) => value.toLocaleString("en-US", { maximumFractionDigits: Math.abs(value) < 100 ? 1 : 0 });
const withUnit = (value, unit) => figureOf(value) + (unit === "%" ? unit : ` ${unit}`);
// On a touch screen a drag must scroll the page; the buttons zoom.
const canDrag = () => !matchMedia("(hover: none) and (pointer: coarse)").matches;
const rangeOf = (spec) => zoomed ?? [spec.start_s, spec.end_s];

function translucent(hex, opacity) {
  const [red, green, blue] = [1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16));
  return `rgba(${red},${green},${blue},${opacity})`;
}

function add(parent, tag, className = "", text = "") {
  const child = parent.appendChild(document.createElement(tag));
  if (className) child.className = className;
  child.textContent = text;
  return child;
}

function plot(element, traces, layout) {
  const base = {
    width: element.clientWidth,
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    font: { family: getComputedStyle(document.body).fontFamily, size: 11, color: colour("faint") },
    hoverlabel: { bgcolor: colour("card"), bordercolor: colour("rule"), font: { color: colour("ink"), size: 12 } },
    showlegend: false,
    dragmode: canDrag() && "zoom",
  };
  element.style.height = `${layout.height}px`;
  Plotly.react(element, traces, { ...base, ...layout }, { displayModeBar: false, showTips: false, doubleClick: false });
}

const CLOCK_STEPS_S = [10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200];
const DAY_S = 86400;

function tickStep(least) {
  if (least > 5 && least <= DAY_S / 2) return CLOCK_STEPS_S.find((step) => step >= least);
  const unit = least > 5 ? DAY_S : 1;
  const power = 10 ** Math.floor(Math.log10(least / unit));
  return [1, 2, 5, 10].map((digit) => digit * power * unit).find((step) => step >= least);
}

// A time in the form that suits the chart's length, with the digits that `step` needs.
function timeLabel(seconds, spec, step) {
  const digitsFor = (size) => Math.min(9, Math.max(0, Math.ceil(-Math.log10(size) - 1e-9)));
  if (spec.start_unix_s != null) {
    const stamp = new Date((spec.start_unix_s + seconds) * 1e3).toISOString().replace("T", " ");
    return step >= DAY_S ? stamp.slice(0, 10) : stamp.slice(5, step >= 60 ? 16 : 19);
  }
  if (spec.end_s < 2) return `${(seconds * 1e3).toFixed(digitsFor(step * 1e3))} ms`;
  const digits = digitsFor(step);
  if (spec.end_s < 120) return `${seconds.toFixed(digits)} s`;
  const time = Number(seconds.toFixed(digits));
  const two = (value) => String(Math.floor(value)).padStart(2, "0");
  const second = (time % 60).toFixed(digits).padStart(digits ? digits + 3 : 2, "0");
  if (spec.end_s < 3600) return `${Math.floor(time / 60)}:${second}`;
  if (step >= DAY_S) return `${time / DAY_S} d`;
  if (step >= 3600) return `${time / 3600} h`;
  return `${Math.floor(time / 3600)}:${two((time / 60) % 60)}:${second}`;
}

function timeAxis(spec, width, labelled) {
  const [from, to] = rangeOf(spec);
  const step = tickStep((to - from) / Math.max(3, Math.floor(width / 100)));
  const shift = spec.start_unix_s ?? 0;
  const tickvals = [];
  for (let at = Math.ceil((from + shift) / step); at * step - shift < to - (to - from) * (22 / width); at++) {
    tickvals.push(at * step - shift);
  }
  const ticktext = tickvals.map((time) => timeLabel(time, spec, step));
  return { range: [from, to], tickvals, ticktext, showticklabels: labelled, showgrid: false, zeroline: false,
    ticks: labelled ? "outside" : "", ticklen: 4, tickcolor: colour("rule"), tickangle: 0 };
}

function zoomTo(spec, from, to) {
  const whole = spec.end_s - spec.start_s;
  const span = Math.max(to - from, whole * 1e-6);
  const first = Math.max(spec.start_s, Math.min(from, spec.end_s - span));
  zoomed = span < whole * 0.999 ? [first, first + span] : null;
  drawAll();
}

// Call once, after the first plot.
function linkZoom(element, spec) {
  element.on("plotly_relayout", (change) => {
    const [from, to] = change["xaxis.range"] ?? [change["xaxis.range[0]"], change["xaxis.range[1]"]];
    if (from !== undefined && to !== undefined) zoomTo(spec, from, to);
  });
  element.on("plotly_doubleclick", () => zoomTo(spec, spec.start_s, spec.end_s));
}

function drawAll() {
  drawers.forEach((draw) => draw());
}

async function unpackPlotly(packed) {
  const bytes = Uint8Array.from(atob(packed.textContent), (character) => character.charCodeAt(0));
  const source = await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
  add(document.body, "script", "", source);
}

async function start() {
  const root = document.documentElement;
  const packed = document.getElementById("packed-plotly");
  if (packed) await unpackPlotly(packed);
  for (const figure of document.querySelectorAll("[data-chart]")) {
    drawers.push(builders[figure.dataset.chart](figure, JSON.parse(figure.querySelector("script").textContent)));
  }
  drawAll();
  let width = root.clientWidth;
  addEventListener("resize", () => {
    if (width !== root.clientWidth) drawAll();
    width = root.clientWidth;
  });
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawAll);
  for (const event of ["beforeprint", "afterprint"]) {
    addEventListener(event, () => {
      root.classList.toggle("printing", event === "beforeprint");
      drawAll();
    });
  }
  root.dataset.drawn = "true";
}
