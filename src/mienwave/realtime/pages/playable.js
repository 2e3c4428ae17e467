// Test the clips in this browser, because the available decoders depend on browser and system.

/** Browsers play a clip silently, without an error, if they lack its audio decoder. */
function hasSound(video) {
  const tracks = video.audioTracks ?? video.captureStream?.().getAudioTracks();
  return video.mozHasAudio ?? (!tracks || tracks.length > 0);
}

/** Load a clip's first frame, and return its playback error, or undefined. */
async function findPlaybackError(url, sound) {
  // The query string keeps the browser from reusing this cached copy in the trial.
  const video = Object.assign(document.createElement("video"), { muted: true, preload: "auto", src: `${url}?check` });
  await new Promise((resolve) => (video.onloadeddata = video.onerror = resolve));
  try {
    if (video.error) return video.error.message || `media error ${video.error.code}`;
    if (!video.videoWidth) return "no decodable video";
    if (sound && !hasSound(video)) return "no decodable audio";
  } finally {
    video.removeAttribute("src");
    video.load();
  }
}

/** `clips` maps each URL to whether it has audio. Return the playback errors by URL. */
export async function findUnplayableClips(clips) {
  const causes = {};
  for (const [url, sound] of Object.entries(clips)) {
    const cause = await findPlaybackError(url, sound);
    if (cause) causes[url] = cause;
  }
  return causes;
}
