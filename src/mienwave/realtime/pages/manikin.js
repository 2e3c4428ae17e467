// Original figures for rating valence and arousal, modelled on the Self-Assessment Manikin.

function drawValence(level) {
  const polarity = 2 * level - 1;
  const negativity = Math.max(0, -polarity);
  const drawBrow = (side) =>
    `M${40 + side * 14} ${19 + 2 * negativity}Q${40 + side * 9.5} ${19 - 3 * Math.max(0, polarity)} ${40 + side * 5} ${19 - 3 * negativity}`;
  return `
    <path d="${drawBrow(-1)}${drawBrow(1)}M29 ${41 - 3 * polarity}Q40 ${41 + 11 * polarity} 51 ${41 - 3 * polarity}"/>
    <circle cx="31" cy="26" r="1.2"/><circle cx="49" cy="26" r="1.2"/>`;
}

function drawArousal(level) {
  const drawEye = (x) => level === 0
    ? `<path d="M${x - 5} 26q5 4 10 0"/>`
    : `<ellipse cx="${x}" cy="26" rx="5" ry="${0.6 + 5.4 * level}"/><circle cx="${x}" cy="26" r="0.6"/>`;
  const burst = Array.from({ length: 20 }, (_, point) => {
    const radius = (1.5 + 16 * level) * (point % 2 ? 0.45 : 1);
    const angle = (point * Math.PI) / 10;
    return `${40 + radius * Math.sin(angle)},${83 + radius * Math.cos(angle)}`;
  });
  return `${drawEye(31)}${drawEye(49)}<path d="M34 42h12"/><polygon class="burst" points="${burst.join(" ")}"/>`;
}

/** Return the SVG figure of `scale` ("valence" or "arousal") at `level`, from 0 to 1. */
export function createManikin(scale, level) {
  const template = document.createElement("template");
  template.innerHTML = `<svg viewBox="0 0 80 106" aria-hidden="true">
    <circle cx="40" cy="30" r="25"/><path d="M10 103V82q0-22 22-22h16q22 0 22 22v21z"/>
    ${{ valence: drawValence, arousal: drawArousal }[scale](level)}</svg>`;
  return template.content.firstChild;
}
