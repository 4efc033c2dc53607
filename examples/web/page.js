// The page's states: loading, ready, showing a photo or the camera, and trouble.
import { followCamera, openCamera } from "./camera.js";
import { Detector } from "./detector.js";
import { draw } from "./draw.js";

const MODEL = "hands.onnx";
const WORKERS = Math.min(navigator.hardwareConcurrency ?? 2, 4);
const LONGEST_SIDE = 2048; // of a photo, since phones refuse much larger canvases
const CAMERA_TROUBLE = {
  NotFoundError: ["No camera was found", "Plug one in and try again, or choose a photo."],
  NotAllowedError: [
    "The camera is blocked",
    "Allow it for this page in the browser's address bar, or choose a photo.",
  ],
  NotReadableError: ["The camera is busy", "Close the program that is using it, and try again."],
  SecurityError: ["The camera needs a secure page", "Open this page on localhost or over HTTPS."],
};

const $ = (id) => document.getElementById(id);
let job = new AbortController();
let isCameraOn = false;

function tell(state, title, detail = "") {
  document.body.dataset.state = state;
  $("title").textContent = title;
  $("detail").textContent = detail;
  $("summary").textContent = "";
}

function invite() {
  tell("ready", "Drop a photo here", "You can also paste one, or turn on the camera.");
}

function show({ bitmap, hands }, note) {
  document.body.dataset.state = "showing";
  draw($("view"), bitmap, hands, isCameraOn);
  const count = `${hands.length || "No"} ${hands.length === 1 ? "hand" : "hands"}`;
  $("summary").textContent = note ? `${count} · ${note}` : count;
  document.dispatchEvent(new CustomEvent("hands", { detail: hands }));
}

/** Ends whatever the page was doing. The signal aborts when the next job begins. */
function begin({ camera = false } = {}) {
  job.abort();
  job = new AbortController();
  isCameraOn = camera;
  $("camera").textContent = camera ? "Stop the camera" : "Use the camera";
  return job.signal;
}

async function load() {
  tell("loading", "Loading the model…", "This takes a moment the first time.");
  const response = await fetch(MODEL);
  if (!response.ok) {
    const command = `handrot onnx --model fast --web --output ${MODEL}`;
    throw new Error(`${MODEL} is missing. Write it in this page's folder with\n${command}`);
  }
  const model = await response.arrayBuffer();
  return Promise.all(Array.from({ length: WORKERS }, () => Detector.create(model)));
}

async function decode(file) {
  const bitmap = await createImageBitmap(file);
  const scale = LONGEST_SIDE / Math.max(bitmap.width, bitmap.height);
  if (scale >= 1) return bitmap;
  const smaller = await createImageBitmap(bitmap, {
    resizeWidth: Math.ceil(bitmap.width * scale),
    resizeHeight: Math.ceil(bitmap.height * scale),
    resizeQuality: "high",
  });
  bitmap.close();
  return smaller;
}

async function showPhoto(file) {
  if (!file || !(await loading)) return;
  const [detector] = await loading;
  const signal = begin();
  tell("loading", "Looking for hands…", file.name);
  const bitmap = await decode(file).catch(() => null);
  try {
    if (!bitmap) throw new Error("This browser cannot read it as a picture. Try a JPEG or a PNG.");
    const start = performance.now();
    const result = await detector.detect(bitmap);
    if (signal.aborted) return;
    show(result, `${Math.round(performance.now() - start)} ms`);
    addEventListener("resize", () => draw($("view"), result.bitmap, result.hands), { signal });
  } catch (error) {
    if (!signal.aborted) tell("trouble", "That file did not open", `${file.name}\n${error.message}`);
  }
}

async function showCamera() {
  const signal = begin({ camera: true });
  tell("loading", "Waiting for the camera…", "The browser may ask for your permission.");
  const times = [];
  let trouble = ["The camera stopped", "It was unplugged, or another program took it."];
  try {
    await followCamera(await openCamera(), await loading, signal, (result) => {
      if (times.push(performance.now()) > 30) times.shift();
      const rate = (1000 * (times.length - 1)) / (times.at(-1) - times[0]);
      show(result, times.length > 4 && `${Math.round(rate)} frames a second`);
    });
  } catch (error) {
    trouble = CAMERA_TROUBLE[error.name] ?? ["The camera did not start", error.message];
  }
  if (signal.aborted) return;
  begin();
  tell("trouble", ...trouble);
}

const loading = load().then(
  (detectors) => {
    $("choose").disabled = $("camera").disabled = false;
    invite();
    return detectors;
  },
  (error) => tell("trouble", "The model did not load", error.message),
);

$("choose").onclick = () => $("file").click();
$("file").onchange = ({ target }) => {
  showPhoto(target.files[0]);
  target.value = ""; // so that the same file can be chosen again
};
$("camera").onclick = () => {
  if (!isCameraOn) return showCamera();
  begin();
  invite();
};
document.onpaste = (event) => showPhoto(event.clipboardData.files[0]);
document.ondragover = (event) => {
  event.preventDefault();
  document.body.classList.add("dragging");
};
document.ondragleave = () => document.body.classList.remove("dragging");
document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.remove("dragging");
  showPhoto(event.dataTransfer.files[0]);
};
