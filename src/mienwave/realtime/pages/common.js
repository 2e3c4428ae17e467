// Shared by all pages: DOM helpers, sockets, the camera view and the status of the sources.

export const $ = (id) => document.getElementById(id);

export const delay = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** Create an element. String children become text nodes. */
export function createElement(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

export const createBadge = (level, text, tag = "span") =>
  createElement(tag, { className: `badge ${level}` }, text);

/** Open a WebSocket. The relative URL inherits the token from the page's URL. */
export function openSocket(name) {
  const url = new URL(`socket/${name}`, location.href);
  url.protocol = "ws:";
  return Object.assign(new WebSocket(url), { binaryType: "arraybuffer" });
}

/** Request each message after the previous is handled, so that a slow page skips messages. */
export function pollSocket(name, onMessage, { intervalMs = 0, buildRequest = () => ({}) } = {}) {
  const socket = openSocket(name);
  const sendRequest = () => socket.readyState === WebSocket.OPEN && socket.send(JSON.stringify(buildRequest()));
  socket.onopen = sendRequest;
  socket.onmessage = async ({ data }) => {
    const message = typeof data === "string" ? JSON.parse(data) : data;
    if (message.ended) socket.onmessage = null; // An earlier response may still be in flight.
    await onMessage(message);
    if (intervalMs) setTimeout(sendRequest, intervalMs);
    else sendRequest();
  };
  return socket;
}

/** Draw camera frames. A message is five float64 (time, x, y, width, height) and a JPEG. */
export function pollCamera(canvas) {
  const context = canvas.getContext("2d");
  let after = -1;
  const drawFrame = async (message) => {
    if (!message.byteLength) return;
    const [time, x, y, width, height] = new Float64Array(message, 0, 5);
    after = time;
    const image = await createImageBitmap(new Blob([message.slice(40)], { type: "image/jpeg" }));
    if (canvas.width !== image.width || canvas.height !== image.height) {
      Object.assign(canvas, { width: image.width, height: image.height });
    }
    context.drawImage(image, 0, 0);
    image.close();
    if (width > 0) {
      context.strokeStyle = getColour("ok");
      context.lineWidth = canvas.width / 200;
      context.beginPath();
      context.roundRect(x, y, width, height, width / 12);
      context.stroke();
    }
    canvas.dispatchEvent(new CustomEvent("frame", { detail: time }));
  };
  return pollSocket("camera", drawFrame, { buildRequest: () => ({ after }) });
}

const theme = getComputedStyle(document.documentElement);
export const getColour = (name) => theme.getPropertyValue(`--${name}`);

// Both functions return a status level, the key of a text in the plan, and that text's values.

export function getFaceStatus({ video }) {
  if (video.state !== "live") return { level: video.state === "lost" ? "error" : "", name: "camera_waiting" };
  return { level: video.face === "good" ? "ok" : "warning", name: `face_${video.face}` };
}

export function getContactStatus({ eeg }) {
  if (eeg.state !== "live") return { level: eeg.state === "lost" ? "error" : "", name: "headset_waiting" };
  const [good, total] = [eeg.contact.filter(Boolean).length, eeg.contact.length];
  if (good === total) return { level: "ok", name: "contact_good" };
  return good ? { level: "warning", name: "contact_some", good, total } : { level: "error", name: "contact_none" };
}
