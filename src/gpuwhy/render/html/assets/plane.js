// Samples on a plane of two percentages, over the regions that a rule divides it into.

builders.plane = (figure, spec) => {
  const element = add(figure, "div", "plot");
  const toneOf = (region) => {
    const probe = add(figure, "span", `tone-${region.tone}`);
    const tone = getComputedStyle(probe).getPropertyValue("--tone").trim();
    probe.remove();
    return tone;
  };
  const outward = (value) => ({ 0: -6, 100: 106 })[value] ?? value; // so that a dot at an edge stays whole
  const axis = (text) => ({ title: { text: plotlyText(text), standoff: 6, font: { size: 12 } }, range: [-6, 106],
    tickvals: [0, 25, 50, 75, 100], ticksuffix: "%", fixedrange: true, showgrid: false, zeroline: false });
  const largest = Math.max(...spec.shares);

  return () => {
    const dots = {
      x: spec.x, y: spec.y, customdata: spec.shares, mode: "markers", cliponaxis: false,
      marker: { size: spec.shares.map((share) => 4 + 13 * Math.sqrt(share / largest)), color: colour("ink"),
        opacity: 0.6, line: { color: colour("card"), width: 0.7 } },
      hovertemplate: "%{x}%, %{y}%: %{customdata:.1%} of the time<extra></extra>",
    };
    const shapes = spec.regions.map((region) => ({
      type: "rect", layer: "below", fillcolor: translucent(toneOf(region), 0.16), line: { color: colour("card"), width: 2 },
      x0: outward(region.x[0]), x1: outward(region.x[1]), y0: outward(region.y[0]), y1: outward(region.y[1]),
    }));
    const annotations = spec.regions.map((region) => ({
      text: plotlyText(region.label), x: outward(region.x[0]), y: outward(region.y[1]), xanchor: "left", yanchor: "top",
      xshift: 3, yshift: -2, showarrow: false, font: { color: colour("soft"), size: 11 },
      textangle: region.x[1] - region.x[0] < 10 ? -90 : 0,
    }));
    plot(element, [dots], {
      height: 290, margin: { l: 54, r: 4, t: 2, b: 40, autoexpand: false }, shapes, annotations,
      xaxis: axis(spec.x_title), yaxis: axis(spec.y_title), hovermode: "closest", dragmode: false,
    });
  };
};
