// The participant's page. It renders the screens that the server sends, and reports events.

import { $, createBadge, createElement, delay, getContactStatus, getFaceStatus, openSocket, pollCamera, pollSocket } from "./common.js";
import { createManikin } from "./manikin.js";
import { findUnplayableClips } from "./playable.js";
import { CHIME_SECONDS, playApplause, playChime, unlockSound } from "./sound.js";

const FINAL_SCREENS = ["done", "declined", "stopped", "replaced", "lost"];
const MESSAGE_SCREENS = ["paused", "waiting", "review", ...FINAL_SCREENS];
// A new screen's button is disabled for this time, so that a double key press cannot reach it.
const BUTTON_DELAY_MS = 1000;
// The timeout of the browser's promises for sound and full screen, which may never settle.
const BROWSER_TIMEOUT_MS = 3000;

const socket = openSocket("participant");
const video = $("video");
let currentScreen = {};
let previewSockets = [];
let texts = {};

const sendMessage = (message) => socket.readyState === WebSocket.OPEN && socket.send(JSON.stringify(message));
const sendEvent = (event, value, id = currentScreen.id) => sendMessage({ id, event, value });

// The offset to the server's clock is estimated from the fastest recent round trip.
let roundTrips = [];
const sendPing = () => sendMessage({ ping: performance.now() });

function addRoundTrip({ ping: sent, timestamp }) {
  const now = performance.now();
  roundTrips = [...roundTrips.slice(-39), { durationMs: now - sent, offset: timestamp - (sent + now) / 2000 }];
  if (roundTrips.length < 8) sendPing();
}

function toServerTime(milliseconds) {
  const fastest = roundTrips.reduce((best, trip) => (trip.durationMs < best.durationMs ? trip : best));
  return milliseconds / 1000 + fastest.offset;
}

function showSections(...ids) {
  for (const section of document.querySelectorAll("section")) section.hidden = !ids.includes(section.id);
}

const formatText = (name, values = {}) => texts[name].replace(/\{(\w+)\}/g, (placeholder, key) => values[key] ?? placeholder);

function setTexts(newTexts) {
  texts = newTexts;
  document.documentElement.lang = texts.language;
  for (const node of document.querySelectorAll("[data-text]")) {
    Object.assign(node, { textContent: formatText(node.dataset.text), dir: "auto" });
  }
  for (const node of document.querySelectorAll("[data-label]")) node.ariaLabel = formatText(node.dataset.label);
}

function showMessage(name, detail = `${name}_detail`) {
  $("headline").textContent = texts[name];
  $("detail").textContent = texts[detail] ?? "";
  showSections("message");
}

const reportWindowState = () => sendMessage({ windowed: !document.fullscreenElement });

/** Request everything that requires a user gesture, and confirm the screen. */
async function confirmScreen() {
  const { id } = currentScreen;
  unlockSound();
  video.load(); // Safari allows autoplay only after the element was loaded in a user gesture.
  // If the browser denies full screen, the experiment runs in a window, which is recorded.
  await Promise.race([document.documentElement.requestFullscreen?.().catch(() => {}), delay(BROWSER_TIMEOUT_MS)]);
  reportWindowState();
  sendEvent("response", true, id);
}

/** Enable `button` after `wait` resolves, unless the screen has changed. */
async function enableButton(button, wait) {
  const { id } = currentScreen;
  await wait;
  if (currentScreen.id !== id) return false;
  button.disabled = false;
  button.focus();
  return true;
}

async function enableBeginButton(wait) {
  if (await enableButton($("begin"), wait)) $("check-hint").textContent = texts.begin_hint;
}

async function testSound() {
  const played = Promise.race([playChime().then(() => true), delay(1000 * CHIME_SECONDS + BROWSER_TIMEOUT_MS)]);
  enableBeginButton(played);
  sendEvent("sound", Boolean(await played));
}

const screens = {
  async consent({ id, clips }) {
    showMessage("loading");
    const causes = await findUnplayableClips(clips);
    if (currentScreen.id !== id) return;
    if (Object.keys(causes).length) {
      showMessage("unplayable");
      return sendEvent("unplayable", causes);
    }
    showSections("consent");
    $("consent").focus(); // Not a button: an accidental Enter must not count as consent.
  },

  check({ sound }) {
    const renderChecks = (signals) => {
      $("camera").hidden = !signals.video;
      const checks = [signals.video && getFaceStatus(signals), signals.eeg && getContactStatus(signals)];
      $("checks").replaceChildren(...checks.filter(Boolean).map(({ level, name, ...values }) =>
        createBadge(level, formatText(name, values), "li")));
    };
    previewSockets = [pollCamera($("camera")), pollSocket("signals", renderChecks, { intervalMs: 300 })];
    $("sound").hidden = !sound;
    $("check-hint").textContent = texts[sound ? "sound_hint" : "begin_hint"];
    if (sound) $("sound").focus();
    else enableBeginButton(delay(BUTTON_DELAY_MS));
  },

  ready({ again }) {
    $("retry-notice").hidden = !again;
    enableButton($("continue"), delay(BUTTON_DELAY_MS));
  },

  declined: ({ earlier }) => earlier && showMessage("declined", "declined_earlier"),

  clip({ id, url }) {
    if (document.hidden) return sendEvent("failed", "the page was hidden");
    // The cross covers the video until the paint that shows its first frame.
    showSections("clip", "cross");
    video.requestVideoFrameCallback((now, frame) => {
      if (currentScreen.id !== id || video.paused) return; // This also fires if autoplay is blocked.
      showSections("clip");
      sendEvent("shown", toServerTime(Math.max(now, frame.expectedDisplayTime)));
    });
    const reportError = (error) => sendEvent("unplayable", { [url]: error?.name === "NotAllowedError" ? "blocked" : error?.message ?? "" }, id);
    video.onended = (event) => {
      showSections("blank");
      sendEvent("ended", toServerTime(event.timeStamp), id);
    };
    video.onerror = () => reportError(video.error);
    // An error also pauses the clip and rejects play(), which must not mask the error.
    video.onpause = () => video.ended || video.error || sendEvent("failed", "the clip was paused", id);
    video.src = url;
    video.play().catch((error) => error.name === "AbortError" || video.error || reportError(error));
  },

  rating({ scale, choices }) {
    const anchors = ["low", "middle", "high"].map((end) => texts[`${scale}_${end}`]).filter((text) => text !== undefined);
    $("question").textContent = texts[scale];
    $("anchors").replaceChildren(...anchors.map((text) => createElement("span", {}, text)));
    $("choices").replaceChildren(...choices.map((choice, index) => createElement("label", {},
      createElement("input", { type: "radio", name: "choice", value: index, ariaLabel: choice }),
      anchors.length ? createManikin(scale, index / (choices.length - 1)) : createElement("span", {}, choice),
      index < 9 ? createElement("kbd", {}, index + 1) : "",
    )));
    $("confirm").disabled = true;
    $("rating").focus();
  },

  applause: ({ seconds }) => playApplause(seconds),

  rest({ finished, total }) {
    $("progress").firstElementChild.style.width = `${(100 * finished) / total}%`;
    $("count").textContent = formatText("rest_detail", { finished, total });
  },
};

function showScreen(next) {
  currentScreen = next;
  for (const preview of previewSockets.splice(0)) preview.close();
  if (video.hasAttribute("src")) {
    video.removeAttribute("src");
    video.load();
  }
  for (const button of document.querySelectorAll(".advance")) button.disabled = true;
  if (MESSAGE_SCREENS.includes(next.screen)) showMessage(next.screen);
  else showSections(next.screen);
  screens[next.screen]?.(next);
  Object.assign(document.body.dataset, { screen: next.screen, scale: next.scale ?? "" });
}

socket.onopen = () => {
  sendPing();
  setInterval(sendPing, 250);
};
socket.onmessage = ({ data }) => {
  const message = JSON.parse(data);
  if ("ping" in message) return addRoundTrip(message);
  if (!currentScreen.screen) setTexts(message.texts);
  showScreen(message);
};
socket.onclose = () => FINAL_SCREENS.includes(currentScreen.screen) || showScreen({ screen: "lost" });

$("agree").onclick = () => sendEvent("response", true);
$("decline").onclick = () => sendEvent("response", false);
$("sound").onclick = testSound;
$("begin").onclick = $("continue").onclick = confirmScreen;

const getCheckedInput = () => document.querySelector("#choices :checked");
$("form").onchange = () => ($("confirm").disabled = false);
$("form").onsubmit = (event) => {
  event.preventDefault();
  unlockSound(); // For the applause, if the page was reloaded since its last click.
  sendEvent("response", currentScreen.choices[getCheckedInput().value]);
};

document.addEventListener("keydown", (event) => {
  // Auto-repeat must not act on subsequent screens.
  if (event.repeat && !event.key.startsWith("Arrow")) return event.preventDefault();
  if (currentScreen.screen !== "rating" || event.altKey || event.ctrlKey || event.metaKey) return;
  const inputs = [...document.querySelectorAll("#choices input")];
  const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  // Use the physical key, because some layouts require Shift for digits.
  const digit = /^(?:Digit|Numpad)([1-9])$/.exec(event.code)?.[1];
  const nextIndex = getCheckedInput() ? inputs.indexOf(getCheckedInput()) + step : Math.floor((inputs.length - 1) / 2);
  if (event.key === "Enter") {
    if (getCheckedInput()) $("form").requestSubmit();
  } else if (step || digit) {
    const input = inputs[step ? nextIndex : digit - 1];
    input?.click();
    input?.focus();
  } else return;
  event.preventDefault();
});

document.addEventListener("visibilitychange", () => {
  if (document.hidden && currentScreen.screen === "clip") sendEvent("failed", "the page was hidden");
});
document.addEventListener("fullscreenchange", reportWindowState);
