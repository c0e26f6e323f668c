// The front page: how the calibration is doing.

import { drawChart } from "./charts.js";
import { byId, call, count, counted, duration, element, fill, percent } from "./common.js";

const REFRESH_MILLISECONDS = 5000;
const SOON_MILLISECONDS = 500;
const NEEDS_A_LOG = "This needs a server with --log.";
const HEADLINES = {
  ok: ["good", "No alarm."],
  uncertain: ["unclear", "No alarm."],
  alarm: ["bad", "Alarm."],
  inconclusive: ["unclear", "Too early to tell."],
  reading: ["unclear", "Reading the records."],
  off: ["unclear", "Not monitored."],
};

let shown = null;

const capitalised = (text) => text[0].toUpperCase() + text.slice(1);

function banner(tone, headline, text) {
  return element("p", { className: `banner ${tone}` }, element("strong", {}, headline), " ", capitalised(text));
}

function figure(name, value, remark) {
  return element("div", { className: "panel" },
    element("dt", {}, name), element("dd", { className: "figure" }, value), element("dd", {}, remark));
}

const share = (value) => (value === null ? "–" : percent(value));

function backlogFigure(backlog) {
  if (!backlog) return figure("Waiting for review", "–", "There is no queue");
  const { escalations, audits, oldest_seconds: oldest } = backlog;
  const remark = `${counted(escalations, "escalation")}, ${counted(audits, "spot check")}. The oldest has waited ${duration(oldest)}.`;
  const waiting = escalations + audits;
  return figure("Waiting for review", count(waiting), waiting ? [remark, " ", element("a", { href: "review" }, "Review")] : "All caught up");
}

function show(overview) {
  const { guarantee, monitor, error } = overview;
  const since = overview.has_log ? "" : " since the server started";
  const [, promise, conditions] = guarantee.match(/^(.*?\.)(?: ([A-Z].*))?$/s) ?? [null, guarantee];
  byId("guarantee").textContent = promise;
  byId("conditions").textContent = conditions ?? "";
  fill(byId("remarks"),
    banner(...HEADLINES[monitor.status], monitor.explanation),
    monitor.drift && banner("unclear", "Drift.", monitor.drift),
    overview.refused_file && banner("bad", "The new calibration file was refused.", `the earlier one is still in use. ${overview.refused_file}`));
  fill(byId("figures"),
    figure("Answered automatically", share(overview.automated), `of ${counted(overview.decisions, "decision")}${since}`),
    figure("Error among checked rows", share(error?.share ?? null),
      error ? `${percent(error.lower)} to ${percent(error.upper)}, from ${counted(error.checked, "check")}` : "Nothing is checked yet"),
    backlogFigure(overview.backlog),
    figure("Timed out", share(overview.timed_out), overview.deadline ? `The deadline is ${overview.deadline} s` : "There is no deadline"));
  byId("calibration").textContent =
    `Calibration ${overview.calibration_id}, for the task ${overview.task}: ${overview.method}, on ${counted(overview.n, "row")}.`;
  byId("overview").hidden = false;
  drawCharts(overview);
}

function drawCharts({ timeline, error_limit: limit, has_log: hasLog }) {
  const errors = timeline.filter((period) => period.error !== null);
  drawChart(byId("error-chart"), errors.map(({ time, error, lower, upper }) => ({ time, share: error, lower, upper })), {
    title: "Error among checked rows",
    whenEmpty: hasLog ? "This appears once a spot check is reviewed, or an outcome is sent." : NEEDS_A_LOG,
    limit: limit && { share: limit, name: `limit ${percent(limit)}` },
  });
  const busy = hasLog ? timeline : [];
  drawChart(byId("automated-chart"), busy.map(({ time, automated }) => ({ time, share: automated })), {
    title: "Answered automatically",
    whenEmpty: hasLog ? "No decision has been recorded yet." : NEEDS_A_LOG,
  });
}

async function refresh() {
  try {
    if (!shown || !document.hidden) show((shown = await call("overview")));
    byId("notice").hidden = true;
  } catch (error) {
    Object.assign(byId("notice"), { textContent: error.message, hidden: false });
  }
  setTimeout(refresh, shown?.monitor.status === "reading" ? SOON_MILLISECONDS : REFRESH_MILLISECONDS);
}

addEventListener("resize", () => shown && drawCharts(shown));
refresh();
