// Runs the model off the page's thread. It takes an ImageBitmap, and gives it back with its hands.
import * as ort from "./node_modules/onnxruntime-web/dist/ort.wasm.bundle.min.mjs";

// Threads need headers that a plain static server does not send. The page runs several workers.
ort.env.wasm.numThreads = 1;

const context = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
let session;

function toTensor(bitmap) {
  const { width, height } = bitmap;
  Object.assign(context.canvas, { width, height });
  context.fillStyle = "#737373"; // the model's grey, behind whatever is transparent
  context.fillRect(0, 0, width, height);
  context.drawImage(bitmap, 0, 0);
  const rgba = context.getImageData(0, 0, width, height).data;
  const rgb = new Uint8Array(width * height * 3);
  for (let from = 0, to = 0; to < rgb.length; from += 4, to += 3) {
    rgb[to] = rgba[from];
    rgb[to + 1] = rgba[from + 1];
    rgb[to + 2] = rgba[from + 2];
  }
  return new ort.Tensor(rgb, [height, width, 3]);
}

async function detect(bitmap) {
  const { boxes, scores, landmarks, right } = await session.run({ image: toTensor(bitmap) });
  const row = (tensor, index, length) => [...tensor.data.slice(index * length, (index + 1) * length)];
  return Array.from(scores.data, (score, hand) => ({
    score,
    box: row(boxes, hand, 5),
    // A model written with --no-landmarks has neither of these.
    landmarks: landmarks && Array.from({ length: 21 }, (_, i) => row(landmarks, hand * 21 + i, 2)),
    side: right && (right.data[hand] > 0.5 ? "right" : "left"),
  }));
}

onmessage = async ({ data: { model, bitmap }, ports: [reply] }) => {
  try {
    if (model) {
      session = await ort.InferenceSession.create(model);
      reply.postMessage({});
    } else {
      reply.postMessage({ bitmap, hands: await detect(bitmap) }, [bitmap]);
    }
  } catch (error) {
    reply.postMessage({ error: error.message ?? String(error) });
  }
};
