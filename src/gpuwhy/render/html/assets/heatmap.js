// A row for each GPU over time, in one hue from light to dark.

builders.heatmap = (figure, spec) => {
  const toolbar = add(figure, "div", "toolbar");
  const buttons = spec.layers.map((layer) => add(toolbar, "button", "", layer.title));
  const scale = add(toolbar, "span", "scale");
  const [lowest, , highest] = ["span", "i", "span"].map((tag) => add(scale, tag));
  const element = add(figure, "div", "plot");
  const rowHeight = spec.rows.length > 32 ? 13 : 22;
  const positions = spec.rows.map((_, at) => at);
  let [shown, isLinked] = [spec.shown_first, false];

  function draw() {
    const layer = spec.layers[shown];
    const step = (spec.end_s - spec.start_s) / layer.values[0].length;
    const room = Math.floor((element.clientWidth * 0.3) / 6.5);
    const labels = spec.rows.map((row) => (row.length > room ? `${row.slice(0, 3)}…${row.slice(4 - room)}` : row));
    const left = Math.max(LANE.left, 14 + 6.5 * Math.max(...labels.map((label) => label.length)));
    buttons.forEach((button, at) => (button.ariaPressed = String(at === shown)));
    [lowest.textContent, highest.textContent] = [figureOf(layer.low), withUnit(layer.high, layer.unit)];
    const cells = {
      type: "heatmap", z: layer.values, x0: spec.start_s + step / 2, dx: step, y: positions,
      zmin: layer.low, zmax: layer.high, ygap: rowHeight > 13 ? 2 : 1, showscale: false, hoverongaps: false,
      colorscale: [[0, colour("heat-low")], [0.5, colour("heat-middle")], [1, colour("heat-high")]],
      hovertemplate: `%{z:,.0f} ${plotlyText(layer.unit)}<extra></extra>`,
    };
    plot(element, [cells], {
      height: rowHeight * spec.rows.length + 4 + LANE.axis,
      margin: { l: left, r: LANE.right, t: 4, b: LANE.axis, autoexpand: false },
      xaxis: timeAxis(spec, element.clientWidth - left, true),
      yaxis: { range: [spec.rows.length - 0.5, -0.5], tickvals: positions, ticktext: labels.map(plotlyText), ticks: "",
        tickfont: { color: colour("soft") }, ticklabelstandoff: 6, fixedrange: true, showgrid: false, zeroline: false },
    });
    if (isLinked) return;
    isLinked = true;
    linkZoom(element, spec);
    element.on("plotly_click", ({ points }) => pickers.forEach((pick) => pick(points[0].y)));
  }

  buttons.forEach((button, at) => {
    button.onclick = () => {
      shown = at;
      draw();
    };
  });
  return draw;
};
