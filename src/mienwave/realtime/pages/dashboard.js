// The camera and EEG cards of the live page and the experimenter's page.

import { $, createBadge, createElement, getColour, getContactStatus, getFaceStatus, pollCamera, pollSocket } from "./common.js";

// The page is marked as stale after this time without a message.
const STALE_TIMEOUT_MS = 3000;
const FACE_LABELS = {
  good: "Face in view",
  none: "No face in view",
  small: "Face too small",
  edge: "Face cut off by the edge",
  dark: "Face too dark",
};

export const formatTime = (time) => `${Math.floor(time / 60)}:${String(Math.floor(time % 60)).padStart(2, "0")}`;

export function renderFaceStatus(signals) {
  const { state: feedState, face } = signals.video;
  return createBadge(getFaceStatus(signals).level, feedState === "live" ? FACE_LABELS[face] : `Camera ${feedState}`);
}

export function renderContactStatus(signals) {
  const { state: feedState, channels, contact } = signals.eeg;
  const { level, good } = getContactStatus(signals);
  const poorChannels = channels.filter((_, index) => !contact[index]);
  if (feedState !== "live") return createBadge(level, `Headset ${feedState}`);
  if (!good) return createBadge(level, poorChannels.length ? "No contact" : "Good contact");
  const names = poorChannels.length > 6 ? `${poorChannels.length} of ${channels.length}` : poorChannels.join(", ");
  return createBadge(level, `Poor contact on ${names}`);
}

/** Clear a canvas at device resolution, and return its context and its size in CSS pixels. */
export function resetCanvas(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  Object.assign(context, { font: "12px system-ui, sans-serif", textBaseline: "middle", lineJoin: "round" });
  return { context, width, height };
}

/** Draw a polyline with gaps at null values. */
export function drawLine(context, values, x, y) {
  context.beginPath();
  values.forEach((value, index) => {
    if (value === null) return;
    if ((values[index - 1] ?? null) !== null) return context.lineTo(x(index), y(value));
    context.moveTo(x(index), y(value));
    // An isolated value is drawn as a dot.
    if ((values[index + 1] ?? null) === null) context.arc(x(index), y(value), context.lineWidth, 0, 2 * Math.PI);
  });
  context.stroke();
}

function drawTraces(canvas, { channels, contact, traces }) {
  canvas.parentElement.style.minHeight = `${Math.max(170, channels.length * 12)}px`;
  const { context, width, height } = resetCanvas(canvas);
  const rowHeight = height / channels.length;
  const left = 26 + Math.max(...channels.map((name) => context.measureText(name).width));
  channels.forEach((name, index) => {
    const middle = (index + 0.5) * rowHeight;
    context.fillStyle = getColour(contact[index] ? "ok" : "error");
    context.fillText(contact[index] ? "●" : "×", 0, middle);
    context.fillStyle = getColour("muted");
    context.fillText(name, 16, middle);
    context.strokeStyle = getColour(contact[index] ? "accent" : "muted");
    const step = (width - left) / traces[index].length;
    const y = (microvolts) => middle - (Math.max(-100, Math.min(100, microvolts)) / 200) * rowHeight;
    drawLine(context, traces[index], (point) => left + point * step, y);
  });
}

export function createCard(title, body) {
  const status = createElement("span");
  const name = createElement("span", { className: "muted" });
  const heading = createElement("div", { className: "heading" }, createElement("h2", {}, title), status);
  const node = createElement("section", { className: "card", hidden: true }, heading, body);
  node.append(createElement("div", { className: "legend" }, name));
  return { node, status, name };
}

const NOTICES = {
  timeout: "mienwave is not responding. This page is out of date.",
  disconnected: "The connection to mienwave was lost: it crashed or was killed. This page is out of date.",
  ended: "mienwave has ended. You can close this page.",
};

/**
 * Update the elements "signals", "clock" and "notice", and pass each message to `onMessage`.
 * `onStateChange` receives the body's `data-run`: "current", "timeout", "disconnected", "ended" or
 * "failed". `extraCards` are inserted after the camera's card.
 */
export function pollSignals({ onMessage, buildRequest, onStateChange, extraCards = [] }) {
  const camera = createElement("canvas", { id: "camera", className: "camera", role: "img", ariaLabel: "The camera" });
  const traces = createElement("canvas", { role: "img", ariaLabel: "The EEG of the last four seconds" });
  const cards = {
    video: { ...createCard("Camera", camera), canvas: camera, renderStatus: renderFaceStatus, caption: "" },
    eeg: {
      ...createCard("EEG", createElement("div", { className: "plot" }, traces)),
      canvas: traces,
      renderStatus: renderContactStatus,
      caption: " · last 4 s, ±100 µV per row",
    },
  };
  $("signals").append(cards.video.node, ...extraCards, cards.eeg.node);
  pollCamera(camera);

  let watchdog;
  function setRunState(run, notice = NOTICES[run]) {
    clearTimeout(watchdog);
    document.body.dataset.run = run;
    Object.assign($("notice"), { hidden: !notice, textContent: notice });
    if (run === "current") watchdog = setTimeout(setRunState, STALE_TIMEOUT_MS, "timeout");
    else for (const { status } of Object.values(cards)) status.replaceChildren();
    onStateChange(run);
  }

  const socket = pollSocket("signals", (signals) => {
    const lost = [];
    for (const [kind, { node, canvas, status, name, renderStatus, caption }] of Object.entries(cards)) {
      const source = signals[kind];
      node.hidden = !source;
      if (!source) continue;
      status.replaceChildren(renderStatus(signals));
      name.textContent = source.name + caption + (source.unused ? " · not used by the model" : "");
      node.classList.toggle("unused", Boolean(source.unused));
      canvas.classList.toggle("stale", source.state !== "live");
      if (source.state === "lost") lost.push(`Reconnecting to ${source.name}: ${source.reason}`);
    }
    if (signals.eeg) drawTraces(traces, signals.eeg);
    $("clock").textContent = formatTime(signals.time);
    onMessage(signals);
    if (signals.error) setRunState("failed", `mienwave stopped with an error: ${signals.error}`);
    else if (signals.ended) setRunState("ended");
    else setRunState("current", lost.join("\n"));
  }, { intervalMs: 100, buildRequest });

  socket.onclose = () => ["ended", "failed"].includes(document.body.dataset.run) || setRunState("disconnected");
}
