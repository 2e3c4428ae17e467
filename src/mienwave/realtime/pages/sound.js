// Synthesis of the test sound and the applause.

const CLAPPER_COUNT = 24;
const CHIME_HZ = [523, 784]; // The left channel's note, then the right channel's.
export const CHIME_SECONDS = 1;

let audioContext;

/** Call in a user gesture: Safari mutes an AudioContext that was started outside one. */
export function unlockSound() {
  audioContext ??= new AudioContext();
  audioContext.resume().catch(() => {});
}

/** Play `seconds` of stereo audio. `fill(samples, rate, channel)` writes each channel. */
function playBuffer(seconds, fill) {
  unlockSound();
  const buffer = audioContext.createBuffer(2, Math.ceil(seconds * audioContext.sampleRate), audioContext.sampleRate);
  for (const channel of [0, 1]) fill(buffer.getChannelData(channel), audioContext.sampleRate, channel);
  const source = new AudioBufferSourceNode(audioContext, { buffer });
  source.connect(audioContext.destination);
  source.start();
  return new Promise((resolve) => (source.onended = resolve));
}

/** Resolves when the test sound ends, which never happens without an audio output. */
export const playChime = () => playBuffer(CHIME_SECONDS, (samples, rate, channel) => {
  const length = Math.floor(samples.length / 2);
  for (let index = 0; index < length; index++) {
    const envelope = Math.sin((Math.PI * index) / length);
    samples[channel * length + index] = 0.2 * envelope * Math.sin((2 * Math.PI * CHIME_HZ[channel] * index) / rate);
  }
});

const sampleUniform = (low, high) => low + Math.random() * (high - low);

/** Add one clapper's claps: decaying noise bursts through a two-pole resonator. */
function addClapper(samples, rate) {
  const [period, pitch, gain] = [sampleUniform(0.2, 0.32), sampleUniform(900, 2600), sampleUniform(0.3, 1)];
  const damping = Math.exp((-Math.PI * 900) / rate);
  const feedback = 2 * damping * Math.cos((2 * Math.PI * pitch) / rate);
  for (let time = sampleUniform(0, period); time * rate < samples.length; time += period * sampleUniform(0.9, 1.1)) {
    const first = Math.floor(time * rate);
    let [y1, y2] = [0, 0];
    for (let index = 0; index < 0.06 * rate && first + index < samples.length; index++) {
      const noise = sampleUniform(-1, 1) * Math.exp(-index / (0.01 * rate));
      [y1, y2] = [noise + feedback * y1 - damping ** 2 * y2, y1];
      samples[first + index] += gain * y1;
    }
  }
}

/** Mix clappers with random periods and pitches, normalise, and fade in and out. */
export const playApplause = (seconds) => playBuffer(seconds, (samples, rate) => {
  for (let clapper = 0; clapper < CLAPPER_COUNT / 2; clapper++) addClapper(samples, rate);
  const peak = samples.reduce((max, sample) => Math.max(max, Math.abs(sample)), 1e-9);
  for (let index = 0; index < samples.length; index++) {
    const fraction = index / samples.length;
    samples[index] *= (0.6 / peak) * Math.min(1, fraction / 0.08, (1 - fraction) / 0.35);
  }
});
