// Ribbons and tracks on one time axis, with a cursor that reads them all.

const LANE = { left: 46, right: 6, top: 4, plot: 92, bottom: 6, axis: 24 }; // as in charts.css

function lineTraces(line, isAlone) {
  const [name, width, dash] = {
    main: ["accent", 1.6, "solid"],
    second: ["second", 1.5, "2px,2px"],
    limit: ["soft", 1.1, "6px,4px"],
    level: ["soft", 1.1, "6px,4px"],
  }[line.role];
  const steps = (y, style, more) => ({ x: line.time_s, y, mode: "lines", line: { shape: "vh", ...style }, ...more });
  const mean = steps(line.values, { color: colour(name), width: line.lows ? width * 0.75 : width, dash });
  if (!line.lows) return [mean];
  const shade = translucent(colour(name), isAlone ? 0.2 : 0.14);
  return [{ ...envelope(line), mode: "lines", fill: "toself", fillcolor: shade, line: { color: shade, width: 1 } }, mean];
}

// The range of the readings as closed shapes, one for each stretch between gaps.
function envelope({ time_s, lows, highs }) {
  const [x, y] = [[], []];
  const corner = (time, value) => x.push(time) && y.push(value);
  for (let first = 0; first < time_s.length; ) {
    const gap = lows.indexOf(null, first);
    const end = gap < 0 ? time_s.length : gap;
    for (let at = first + 1; at < end; at++) corner(time_s[at - 1], highs[at]), corner(time_s[at], highs[at]);
    for (let at = end - 1; at > first; at--) corner(time_s[at], lows[at]), corner(time_s[at - 1], lows[at]);
    corner(null, null);
    first = end + 1;
  }
  return { x, y };
}

function valueAxis(track) {
  let [low, high] = [track.from_zero ? 0 : Infinity, track.top ?? -Infinity];
  for (const value of track.lines.flatMap((line) => [line.lows ?? [], line.highs ?? line.values]).flat()) {
    if (value !== null) [low, high] = [Math.min(low, value), Math.max(high, value)];
  }
  const room = Math.max((high - low) * 0.06, track.from_zero ? 0.1 : 4);
  const ticks = track.unit === "%" ? { tickvals: [0, 50, 100] } : { nticks: 4, tickformat: ",~r" };
  return { range: [low - (track.from_zero ? room / 3 : room), high + room], fixedrange: true, ...ticks,
    gridcolor: colour("rule"), zeroline: false, ticklabelstandoff: 6, ticklabeloverflow: "allow" };
}

function placeBands(holder, bands, spec, labelled) {
  const [from, to] = rangeOf(spec);
  const pixels = holder.clientWidth;
  holder.replaceChildren();
  for (const band of bands.filter((each) => each.end_s > from && each.start_s < to)) {
    const [left, right] = [Math.max(band.start_s, from), Math.min(band.end_s, to)];
    const element = add(holder, "span", `tone-${band.tone}`);
    element.style.cssText = `left:${(100 * (left - from)) / (to - from)}%;width:${(100 * (right - left)) / (to - from)}%`;
    if (!labelled) continue;
    element.title = band.label;
    // A few letters of a label only clutter.
    if ((pixels * (right - left)) / (to - from) > Math.min(100, 10 + 6.2 * band.label.length)) add(element, "i", "", band.label);
  }
}

function valueAt(line, time) {
  const at = line.time_s.findIndex((end) => end >= time);
  return at > 0 && line.values[at] !== null && line.values[at - 1] !== null ? at : null;
}

function buildRibbon(rows, ribbon, spec) {
  const row = add(rows, "div", "ribbon");
  const heading = add(row, "div", "heading");
  add(heading, "b", "", ribbon.title);
  const readout = add(heading, "output");
  const holder = add(row, "div", "bands");
  return {
    draw: () => placeBands(holder, ribbon.bands, spec, true),
    read(time) {
      const labels = ribbon.bands.filter((band) => time !== null && band.start_s <= time && time < band.end_s);
      readout.textContent = labels.map((band) => band.label).join(", ").slice(0, 60);
    },
  };
}

function buildTrack(rows, track, view, spec) {
  const row = add(rows, "div", "track");
  const heading = add(row, "div", "heading");
  add(add(heading, "b", "", `${track.title} `), "span", "", track.unit);
  const readouts = track.lines.map((line) => add(add(heading, "span", `key ${line.role}`, `${line.label} `), "output"));
  const lane = add(row, "div", "lane");
  const shading = view.ribbons
    .filter((ribbon) => ribbon.shades === "*" || ribbon.shades === track.title)
    .map((ribbon) => [add(lane, "div", `bands ${ribbon.shades === "*" ? "tint" : "hatch"}`), ribbon.bands]);
  const element = add(lane, "div", "plot");
  const isLast = track === view.tracks.at(-1);
  const bottom = isLast ? LANE.axis : LANE.bottom;
  let isLinked = false;
  return {
    draw() {
      shading.forEach(([holder, bands]) => placeBands(holder, bands, spec, false));
      const isAlone = !track.lines.some((line) => line.role === "second");
      plot(element, [...track.lines].reverse().flatMap((line) => lineTraces(line, isAlone)), {
        height: LANE.top + LANE.plot + bottom,
        margin: { l: LANE.left, r: LANE.right, t: LANE.top, b: bottom, autoexpand: false },
        xaxis: timeAxis(spec, element.clientWidth - LANE.left, isLast),
        yaxis: valueAxis(track),
        hovermode: false,
      });
      if (!isLinked) linkZoom(element, spec);
      isLinked = true;
    },
    read(time) {
      track.lines.forEach((line, position) => {
        const at = time === null || line.role === "level" ? null : valueAt(line, time);
        const spread = at && line.lows && line.lows[at] < line.highs[at];
        const range = spread ? ` (${figureOf(line.lows[at])} to ${figureOf(line.highs[at])})` : "";
        readouts[position].textContent = at ? withUnit(line.values[at], track.unit) + range : "";
      });
    },
  };
}

function addZoomButtons(toolbar, spec) {
  const moves = [
    ["\u2190", "Earlier", -0.5, 0.5],
    ["\u2192", "Later", 0.5, 1.5],
    ["+", "Zoom in", 0.25, 0.75],
    ["\u2212", "Zoom out", -0.5, 1.5],
    ["Reset", "Reset zoom", -1e7, 1e7],
  ];
  return moves.map(([text, name, first, last]) => {
    const button = add(toolbar, "button", "zoom", text);
    button.ariaLabel = button.title = name;
    button.onclick = () => {
      const [from, to] = rangeOf(spec);
      zoomTo(spec, from + first * (to - from), from + last * (to - from));
    };
    return button;
  });
}

function followPointer(rows, spec, hint, read) {
  const cursor = add(rows, "div", "cursor");
  const advice = canDrag() && rows.clientWidth > 600 ? "Drag to zoom, double-click to reset" : "";
  const show = (event) => {
    const x = event ? event.clientX - rows.getBoundingClientRect().left : -1;
    const share = (x - LANE.left) / (rows.clientWidth - LANE.left - LANE.right);
    const [from, to] = rangeOf(spec);
    const time = share >= 0 && share <= 1 ? from + share * (to - from) : null;
    cursor.hidden = time === null;
    cursor.style.left = `${x}px`;
    hint.textContent = time === null ? advice : timeLabel(time, spec, Math.min((to - from) / 200, 59));
    read(time);
  };
  rows.onpointermove = rows.onpointerdown = show;
  rows.onpointerleave = (event) => event.pointerType === "mouse" && show(null);
  show(null);
}

builders.timeline = (figure, spec) => {
  const toolbar = add(figure, "div", "toolbar");
  const select = spec.views.length > 1 ? add(toolbar, "select") : null;
  const hint = add(toolbar, "span", "hint");
  const buttons = addZoomButtons(toolbar, spec);
  const rows = add(figure, "div", "rows");
  let parts = [];

  function draw() {
    buttons.forEach((button) => (button.disabled = !zoomed && button.title !== "Zoom in"));
    parts.forEach((part) => part.draw());
  }

  function build(view) {
    rows.querySelectorAll(".plot").forEach((element) => Plotly.purge(element));
    rows.replaceChildren();
    parts = [
      ...view.ribbons.map((ribbon) => buildRibbon(rows, ribbon, spec)),
      ...view.tracks.map((track) => buildTrack(rows, track, view, spec)),
    ];
    followPointer(rows, spec, hint, (time) => parts.forEach((part) => part.read(time)));
  }

  function pick(position) {
    if (position >= spec.views.length) return;
    select.selectedIndex = position;
    build(spec.views[position]);
    draw();
  }

  if (select) {
    select.ariaLabel = "What the timeline shows";
    spec.views.forEach((view) => add(select, "option", "", view.name));
    select.onchange = () => pick(select.selectedIndex);
    pickers.push(pick);
  }
  build(spec.views[0]);
  return draw;
};
