// The camera's frames, shared out among several detectors.

const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

export async function openCamera() {
  // Browsers leave mediaDevices out on a page that is not secure.
  if (!navigator.mediaDevices) throw new DOMException("", "SecurityError");
  return navigator.mediaDevices.getUserMedia({
    video: { facingMode: "user", width: { ideal: 640 }, height: { ideal: 480 } },
  });
}

/** Calls `show` with each frame and its hands, in order, until `signal` aborts or the camera ends. */
export async function followCamera(stream, detectors, signal, show) {
  const video = Object.assign(document.createElement("video"), { muted: true, playsInline: true });
  const close = () => stream.getTracks().forEach((track) => track.stop());
  const isOver = () => signal.aborted || !stream.active;
  let isFresh = false;
  let [taken, shown, nextTurn, latency] = [0, 0, 0, 0];

  function noteFrame() {
    isFresh = true;
    if (!isOver()) video.requestVideoFrameCallback(noteFrame);
  }

  async function work(detector) {
    while (!isOver()) {
      const start = performance.now();
      if (!isFresh || start < nextTurn) {
        await sleep(4);
        continue;
      }
      // Without turns the detectors fall into step, and frames are shown in bursts.
      [isFresh, nextTurn] = [false, start + (0.7 * latency) / detectors.length];
      const number = ++taken;
      const result = await detector.detect(await createImageBitmap(video));
      latency = performance.now() - start;
      if (number > shown && !isOver()) {
        shown = number;
        show(result);
      }
      result.bitmap.close();
    }
  }

  try {
    if (isOver()) return;
    signal.addEventListener("abort", close);
    video.srcObject = stream;
    video.requestVideoFrameCallback(noteFrame);
    await video.play();
    await Promise.all(detectors.map(work));
  } finally {
    close();
  }
}
