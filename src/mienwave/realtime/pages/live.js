// The live page: the current prediction, and the scores of the last minute.

import { $, createBadge, createElement, getColour } from "./common.js";
import { createCard, drawLine, formatTime, pollSignals, resetCanvas } from "./dashboard.js";

const HISTORY_SECONDS = 60;
const MAX_AGE_S = 3; // An older prediction is marked as stale.
const MOVEMENT_SECONDS = 4;
const COLOURS = ["#a3aab7", "#f0c060", "#6aaef5", "#c49bf2", "#f58072", "#5fd3d0", "#8fcf6a", "#ee9fca"];
const EMOTIONS = ["neutral", "happiness", "sadness", "fear", "anger", "surprise", "disgust", "contempt"];

const panels = new Map();
const movementPlot = createElement("canvas", { id: "movements", role: "img", ariaLabel: "The face’s movements" });
const movementCard = createCard("Movements", createElement("div", { className: "plot" }, movementPlot));
let history = [];
let now = 0;

/** Return a colour per series. An emotion has the same colour in every chart. */
function getSeriesColours(names) {
  if (names.length === 1) return [getColour("accent")];
  const areEmotions = names.every((name) => EMOTIONS.includes(name));
  return names.map((name, index) => COLOURS[areEmotions ? EMOTIONS.indexOf(name) : index % COLOURS.length]);
}

function addPanel(title, names) {
  const label = createElement("span", { className: "muted" });
  const canvas = createElement("canvas", { role: "img", ariaLabel: `${title} over the last minute` });
  const legend = getSeriesColours(names).map((seriesColour, index) => {
    const key = createBadge("", names[index]);
    key.style.setProperty("--level", seriesColour);
    return key;
  });
  $("panels").append(
    createElement("section", { className: "card" },
      createElement("div", { className: "heading" }, createElement("h2", {}, title), label),
      createElement("div", { className: "plot" }, canvas),
      createElement("div", { className: "legend" }, ...legend)),
  );
  panels.set(title, { label, canvas, names });
}

/** Return axis limits at round numbers that enclose `values`. */
function roundLimits(values) {
  if (!values.length) return [0, 1];
  const [min, max] = [Math.min(...values), Math.max(...values)];
  const step = 10 ** Math.floor(Math.log10(max - min || Math.abs(max) || 1));
  return [Math.floor(min / step) * step, (Math.floor(max / step) + 1) * step];
}

function drawPanel(title, { label, canvas, names }) {
  const snapshots = history.map((displayState) => displayState.panels[title]);
  const series = names.map((name) => snapshots.map((panel) => panel?.values[name] ?? null));
  const validValues = series.flat().filter((value) => value !== null);
  const limits = snapshots.at(-1)?.limits;
  const [low, high] = limits ? [Math.min(limits[0], ...validValues), Math.max(limits[1], ...validValues)] : roundLimits(validValues);
  label.textContent = snapshots.at(-1)?.label ?? "no prediction";

  const { context, width, height } = resetCanvas(canvas);
  const y = (value) => 8 + (height - 32) * (1 - (value - low) / (high - low));
  const x = (index) => width - 2 - ((history.at(-1).time - history[index].time) / HISTORY_SECONDS) * (width - 32);
  Object.assign(context, { fillStyle: getColour("muted"), strokeStyle: getColour("line") });
  for (const tick of [low, (low + high) / 2, high]) {
    context.fillText(Number(tick.toPrecision(3)), 0, y(tick));
    drawLine(context, [tick, tick], (end) => (end ? width : 30), y);
  }
  context.fillText(`${HISTORY_SECONDS} s before`, 30, height - 8);
  context.textAlign = "right";
  context.fillText(formatTime(history.at(-1).time), width, height - 8);
  context.lineWidth = 2;
  getSeriesColours(names).forEach((seriesColour, index) => {
    context.strokeStyle = seriesColour;
    drawLine(context, series[index], x, y);
  });
}

function drawMovements({ ages, traces, blinks }) {
  const { context, width, height } = resetCanvas(movementPlot);
  const [left, rowHeight] = [84, height / Object.keys(traces).length];
  const x = (seconds) => width - (seconds / MOVEMENT_SECONDS) * (width - left);
  context.fillStyle = `${getColour("warning")}55`;
  for (const blink of blinks) context.fillRect(x(blink) - 4, 0, 8, height);
  Object.entries(traces).forEach(([name, values], index) => {
    const middle = (index + 0.5) * rowHeight;
    Object.assign(context, { fillStyle: getColour("muted"), strokeStyle: getColour("accent") });
    context.fillText(name.replace("_", " "), 0, middle);
    drawLine(context, values, (frame) => x(ages[frame]), (value) => middle - (Math.max(-2, Math.min(2, value)) / 4) * rowHeight);
  });
}

function showMovements({ movements, video }) {
  const { node, status, name } = movementCard;
  node.hidden = !video;
  if (!movements) return;
  const hasTraces = Boolean(movements.ages);
  const blinks = history.at(-1)?.blinks;
  node.classList.toggle("unused", !hasTraces);
  movementPlot.classList.toggle("stale", video.state !== "live");
  name.textContent = hasTraces
    ? `last ${MOVEMENT_SECONDS} s · bars are blinks`
    : "This model’s face network reads no movements. Train it again to see them.";
  if (!hasTraces) return;
  status.textContent = blinks ? `Blinks: ${blinks.count} in ${blinks.seconds} s observed` : "Blinks: not observed";
  drawMovements(movements);
}

function showPrediction(states) {
  const newStates = states.filter((displayState) => displayState.time > (history.at(-1)?.time ?? 0));
  if (!newStates.length) return;
  history = [...history, ...newStates].slice(-HISTORY_SECONDS - 1);
  const last = history.at(-1);
  $("prediction").dataset.time = last.time;
  $("emotion").textContent = last.headline;
  $("detail").textContent = last.detail;
  $("signal-statuses").replaceChildren(...last.signals.map(({ level, text }) => createBadge(level, text, "li")));
  for (const [title, { values }] of Object.entries(last.panels)) {
    if (!panels.has(title)) addPanel(title, Object.keys(values));
  }
  panels.forEach((panel, title) => drawPanel(title, panel));
}

/** Show the age of the displayed prediction if it is stale. */
function showAge(run) {
  const time = history.at(-1)?.time;
  const isLate = now - (time ?? now) > MAX_AGE_S;
  const current = run === "current" && !isLate;
  const age = run === "current" ? `${Math.floor(now - time)} s behind` : `Last prediction, at ${formatTime(time)}`;
  Object.assign($("age"), { hidden: current || !time, textContent: age });
  $("prediction").classList.toggle("outdated", !current);
  $("panels").classList.toggle("outdated", !current && run !== "ended");
  if (!time && run !== "current") $("emotion").textContent = "No prediction";
}

pollSignals({
  onMessage(signals) {
    now = signals.time;
    showPrediction(signals.states);
    showMovements(signals);
  },
  buildRequest: () => ({ after: history.at(-1)?.time ?? 0 }),
  onStateChange: showAge,
  extraCards: [movementCard.node],
});
