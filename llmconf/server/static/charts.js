// A share over time, as SVG.

import { element, fill, moment, percent } from "./common.js";

const MARGIN = { top: 8, right: 8, bottom: 24, left: 42 };
const TOPS = [0.02, 0.04, 0.08, 0.12, 0.16, 0.2, 0.4, 0.6, 0.8, 1]; // each divides into four round steps
const DAY = 86400;

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children.flat().filter(Boolean));
  return made;
}

function timeLabel(time, span) {
  const hours = { hour: "2-digit", minute: "2-digit" };
  const days = { day: "numeric", month: "short" };
  return new Date(1000 * time).toLocaleString("en-GB", span > 3 * DAY ? days : span > DAY / 2 ? { ...days, ...hours } : hours);
}

/** The first bands are very wide, and would flatten all that follows. So only the later ones set the scale. */
function topOf(points, limit) {
  const later = points.slice(Math.floor(points.length / 2));
  const shares = points.slice(Math.floor(points.length / 20)).map((point) => point.share);
  const highest = Math.max(1.3 * limit, ...shares, ...later.map((point) => 1.1 * (point.upper ?? 1)));
  return TOPS.find((top) => top >= highest) ?? 1;
}

/** Draw points of {time, share}, with a band if they have {lower, upper}, and a dashed `limit` of {share, name}. */
export function drawChart(container, points, { title, whenEmpty, limit }) {
  if (!points.length) return fill(container, element("p", {}, whenEmpty));
  const { clientWidth: width, clientHeight: height } = container;
  const [left, right, bottom] = [MARGIN.left, width - MARGIN.right, height - MARGIN.bottom];
  const [first, last] = [points[0], points.at(-1)];
  const span = last.time - first.time;
  const top = topOf(points, limit?.share ?? 0);
  const x = (time) => left + (right - left) * (span ? (time - first.time) / span : 0.5);
  const y = (share) => bottom - (bottom - MARGIN.top) * (share / top);
  const along = (name) => points.map((point) => `${x(point.time)},${y(name === "share" ? point.share : Math.min(point[name], top))}`);
  const level = (share, className) => shape("line", { class: className, x1: left, x2: right, y1: y(share), y2: y(share) });

  const grid = [0, 1, 2, 3, 4].flatMap((step) => [
    level((top * step) / 4, "grid"),
    shape("text", { x: left - 8, y: y((top * step) / 4) + 4, "text-anchor": "end" }, percent((top * step) / 4)),
  ]);
  const times = Object.entries(span ? { start: 0, middle: 0.5, end: 1 } : { middle: 0 }).map(([anchor, part]) => {
    const time = first.time + part * span;
    return shape("text", { x: x(time), y: height - 4, "text-anchor": anchor }, timeLabel(time, span));
  });
  const band = "upper" in last && (span
    ? shape("polygon", { class: "band", points: [...along("upper"), ...along("lower").reverse()].join(" ") })
    : shape("line", { class: "whisker", x1: x(last.time), x2: x(last.time), y1: y(last.lower), y2: y(last.upper) }));
  const spots = points.map((point) => shape("circle", { class: "spot", cx: x(point.time), cy: y(point.share), r: 5 },
    shape("title", {}, `${moment(point.time)}: ${percent(point.share)}`)));

  fill(container, shape("svg", { width, height, role: "img", "aria-label": `${title}, now ${percent(last.share)}` },
    grid, times, band,
    limit && level(limit.share, "limit"),
    shape("polyline", { class: "line", points: along("share").join(" ") }),
    shape("circle", { class: "latest", cx: x(last.time), cy: y(last.share), r: 3.5 }),
    limit && shape("text", { class: "limit-name", x: right, y: y(limit.share) + (last.share > limit.share ? 15 : -6), "text-anchor": "end" }, limit.name),
    spots));
}
