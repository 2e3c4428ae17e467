// The experimenter's page: monitor the signals, pause the run, and skip, review or redo trials.

import { $, createBadge, createElement, pollSocket } from "./common.js";
import { pollSignals, renderContactStatus, renderFaceStatus } from "./dashboard.js";

const SCREEN_LABELS = {
  consent: "Asking for consent",
  check: "Signal check",
  ready: "Waiting for the participant",
  waiting: "Waiting for a signal",
  paused: "Paused",
  blank: "Blank screen",
  cross: "Cross",
  clip: "Showing the clip",
  rating: "Rating",
  applause: "Applause",
  rest: "Rest",
  review: "Review the trials",
  done: "Finished",
  declined: "Consent declined",
  stopped: "Ended early",
};
const FINAL_SCREENS = ["done", "declined", "stopped"];
const CONNECTION_ERRORS = { timeout: "Not responding", disconnected: "Stopped unexpectedly", failed: "Stopped by an error" };
const MAX_OVERRUN_S = 0.5; // A larger deviation from a clip's duration indicates a playback stall.
const SOURCE_LABELS = { eeg: "EEG", video: "Video" };

const commands = [];
let overview;
let signals = {};
let renderedKey = "";

const formatPercent = (fraction) => `${Math.round(fraction * 100)}%`;
const formatEntries = (values) => Object.entries(values).map(([name, value]) => `${name}: ${value ?? "none"}`);

function renderRecordingStatus({ lost, contact, face, full_screen, overrun, take, needs_redo }) {
  const messages = Object.entries(lost).filter(([, seconds]) => seconds)
    .map(([kind, seconds]) => `${SOURCE_LABELS[kind]}: ${seconds} s lost`);
  if ((contact ?? 1) < 1) messages.push(`Good contact: ${formatPercent(contact)}`);
  if ((face ?? 1) < 1) messages.push(`Face in view: ${formatPercent(face)}`);
  if (Math.abs(overrun) > MAX_OVERRUN_S) messages.push(`Ran ${Math.abs(overrun)} s too ${overrun > 0 ? "long" : "short"}`);
  if (!full_screen) messages.push("Shown in a window");
  const badges = messages.map((message) => createBadge(needs_redo ? "error" : "warning", message));
  return [...(badges.length ? badges : [createBadge("ok", "Complete")]), take > 1 ? `Take ${take}` : ""];
}

function renderTrialRow(row) {
  const { trial, stimulus, finished, queued, available } = row;
  const [action, status] = finished
    ? [queued ? "Cancel redo" : "Redo", queued ? "Queued" : ""]
    : [queued ? "Skip" : "Restore", queued ? "" : "Skipped"];
  const button = createElement("button", {
    hidden: !available,
    ariaLabel: `${action} trial ${trial}`,
    onclick: () => commands.push({ command: queued ? "skip" : "redo", trial }),
  }, action);
  const ratingCell = finished ? [formatEntries(row.ratings).join(" · "),
    createElement("div", { className: "muted" }, formatEntries(row.online).join(" · "))] : [];
  const messages = [status && createBadge("", status), ...(finished ? renderRecordingStatus(row) : [])];
  const cells = [[trial], [stimulus], ratingCell, messages, [button]].map((parts) => createElement("td", {}, ...parts));
  const className = trial === overview.trial ? "running" : finished || queued ? "" : "skipped";
  return createElement("tr", { className }, ...cells);
}

function renderTrials({ trials, trial, total, accuracy }) {
  const key = JSON.stringify([trials, trial, accuracy]);
  if (key === renderedKey) return; // Rebuilding the rows would remove the keyboard focus.
  renderedKey = key;
  $("trials").replaceChildren(...trials.map(renderTrialRow));
  $("finished").textContent = `Finished trials: ${trials.filter((row) => row.finished).length} of ${total}`;
  const accuracies = Object.entries(accuracy).map(([method, fraction]) => `${method} ${formatPercent(fraction)}`);
  $("accuracy").textContent = accuracies.length ? `Online accuracy: ${accuracies.join(" · ")}` : "";
}

function renderChecklist({ screen, sound, changes }) {
  $("preflight").hidden = !["consent", "check"].includes(screen);
  const soundBadges = {
    null: createBadge("warning", "Test sound not played yet"),
    true: createBadge("ok", "Test sound played: ask if it was soundBadges"),
    false: createBadge("error", "The browser has no sound output"),
  };
  const items = [
    signals.eeg ? renderContactStatus(signals) : createBadge("", "No EEG is recorded"),
    signals.video ? renderFaceStatus(signals) : createBadge("", "No video is recorded"),
    screen === "check" && (sound.needed ? soundBadges[sound.played] : createBadge("", "No clip has sound")),
    ...formatEntries(changes).map((change) => createBadge("warning", `Changed since the last run, ${change}`)),
  ];
  $("checklist").replaceChildren(...items.filter(Boolean).map((item) => createElement("li", {}, item)));
}

function renderPageStatus({ page, windowed }) {
  if (!page) return createBadge("warning", "Participant’s page closed");
  return windowed ? createBadge("warning", "Participant’s page in a window") : createBadge("ok", "Participant’s page open");
}

function render() {
  if (!overview) return;
  const { subject, session, screen, trial, next, total, stimulus, predictions, paused, issues } = overview;
  const { run } = document.body.dataset;
  const isFinal = FINAL_SCREENS.includes(screen);
  const connectionError = isFinal && run !== "failed" ? "" : CONNECTION_ERRORS[run];
  const running = !isFinal && !connectionError;
  $("subject").textContent = `Subject ${subject}, session ${session}${signals.simulated ? " · simulated sources" : ""}`;
  $("screen").textContent = connectionError || SCREEN_LABELS[screen];
  $("trial").textContent = running && trial ? [`Trial ${trial} of ${total}`, stimulus, ...formatEntries(predictions)].join(" · ") : "";
  $("page").replaceChildren(running ? renderPageStatus(overview) : "");
  $("recording").replaceChildren(running && overview.recording
    ? createBadge("error", "Recording")
    : createBadge("", run === "timeout" && !isFinal ? "May not be recording" : "Not recording"));
  Object.assign($("issues"), { hidden: !issues.length, textContent: issues.join("\n") });
  renderChecklist(running ? overview : { ...overview, screen: "" });
  renderTrials(overview);

  for (const button of document.querySelectorAll("button")) button.disabled = !running;
  $("pause").textContent = paused ? "Resume" : trial ? "Pause after this trial" : "Pause";
  $("pause").classList.toggle("primary", paused);
  $("redo").disabled ||= !trial;
  $("skip").disabled ||= !(trial || (paused && issues.length && next));
  for (const id of ["pause", "redo", "skip", "stop"]) $(id).hidden = screen === "review";
  $("finish").hidden = screen !== "review";
}

$("pause").onclick = () => commands.push({ command: overview.paused ? "resume" : "pause" });
$("redo").onclick = () => commands.push({ command: "restart", trial: overview.trial });
$("skip").onclick = () => commands.push({ command: "skip", trial: overview.trial ?? overview.next });
$("finish").onclick = () => commands.push({ command: "finish" });
$("stop").onclick = () => {
  if (confirm("End the run? Finished trials are kept, and the same command resumes it.")) {
    commands.push({ command: "stop" });
  }
};

pollSignals({ onMessage: (message) => (signals = message), onStateChange: render });
pollSocket("overview", (message) => {
  overview = message;
  render();
}, { intervalMs: 150, buildRequest: () => ({ watching: true, ...commands.shift() }) });
