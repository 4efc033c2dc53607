// The model in a worker of its own.

export class Detector {
  #worker = new Worker(new URL("worker.js", import.meta.url), { type: "module" });
  #queue = Promise.resolve();

  /** `model` is the ArrayBuffer of a file that `handrot onnx` wrote. */
  static async create(model) {
    const detector = new Detector();
    await detector.#ask({ model });
    return detector;
  }

  /** Takes over an ImageBitmap, and resolves to `{bitmap, hands}`. Calls run in turn. */
  detect(bitmap) {
    const result = this.#queue.then(() => this.#ask({ bitmap }, bitmap));
    this.#queue = result.catch(() => {});
    return result;
  }

  #ask(question, ...transferred) {
    return new Promise((resolve, reject) => {
      const { port1, port2 } = new MessageChannel();
      port1.onmessage = ({ data }) => {
        port1.close();
        data.error ? reject(new Error(data.error)) : resolve(data);
      };
      this.#worker.onerror = () =>
        reject(new Error("onnxruntime-web did not load. Run `npm install` in this page's folder."));
      this.#worker.postMessage(question, [port2, ...transferred]);
    });
  }
}
