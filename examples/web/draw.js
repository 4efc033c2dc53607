// Hands drawn over a picture.

const BOX_COLOR = "#00e676";
const FINGER_COLORS = ["#ff5252", "#ffc400", "#76ff03", "#40c4ff", "#e040fb"];
const PALM_OUTLINE = [1, 0, 5, 9, 13, 17, 0];

/** `mirrored` flips the picture and its hands, as people expect of a camera that faces them. */
export function draw(canvas, bitmap, hands, mirrored) {
  // The canvas has the screen's resolution, so that lines are sharp on a picture of any size.
  const room = canvas.parentElement.getBoundingClientRect();
  const zoom = Math.min(room.width / bitmap.width, room.height / bitmap.height);
  const [width, height] = [bitmap.width * zoom, bitmap.height * zoom];
  canvas.width = Math.max(1, Math.round(width * devicePixelRatio));
  canvas.height = Math.max(1, Math.round(height * devicePixelRatio));
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  context.save();
  if (mirrored) context.transform(-1, 0, 0, 1, width, 0);
  context.drawImage(bitmap, 0, 0, width, height);
  context.restore();

  const place = ([x, y]) => [mirrored ? width - x * zoom : x * zoom, y * zoom];
  context.lineJoin = context.lineCap = "round";
  for (const hand of hands.toReversed()) {
    const length = Math.max(hand.box[2], hand.box[3]) * zoom;
    const thickness = Math.min(4, Math.max(1, length / 45));
    const at = (u, v) => place(inBox(hand.box, u, v));
    const corners = [at(-0.5, -0.5), at(0.5, -0.5), at(0.5, 0.5), at(-0.5, 0.5)];
    line(context, [...corners, corners[0]], BOX_COLOR, 1.5);
    line(context, [at(-0.1, -0.5), at(0, -0.59), at(0.1, -0.5)], BOX_COLOR, 1.5);
    if (hand.landmarks) skeleton(context, hand.landmarks.map(place), thickness);
    if (length > 40) caption(context, hand, corners, width);
  }
}

/** A point of a box, in shares of its sides from its centre. The fingers point towards -v. */
function inBox([x, y, width, height, degrees], u, v) {
  const [cos, sin] = [Math.cos, Math.sin].map((of) => of((degrees * Math.PI) / 180));
  return [x + u * width * cos - v * height * sin, y + u * width * sin + v * height * cos];
}

function line(context, points, color, thickness) {
  context.beginPath();
  for (const point of points) context.lineTo(...point);
  Object.assign(context, { strokeStyle: color, lineWidth: thickness });
  context.stroke();
}

function skeleton(context, points, thickness) {
  const palm = PALM_OUTLINE.map((index) => points[index]);
  line(context, palm, "#fffc", thickness);
  FINGER_COLORS.forEach((color, finger) => {
    line(context, points.slice(1 + 4 * finger, 5 + 4 * finger), color, thickness);
  });
  context.fillStyle = "#fff";
  for (const point of points) {
    context.beginPath();
    context.arc(...point, 0.9 * thickness, 0, 2 * Math.PI);
    context.fill();
  }
}

function caption(context, hand, corners, canvasWidth) {
  const text = `${hand.side ?? "hand"} ${Math.round(100 * hand.score)}%`;
  Object.assign(context, { font: "600 12px system-ui, sans-serif", textBaseline: "middle" });
  const width = context.measureText(text).width + 14;
  const middle = (corners[0][0] + corners[2][0]) / 2;
  const left = Math.max(2, Math.min(middle - width / 2, canvasWidth - width - 2));
  const top = Math.max(2, Math.min(...corners.map(([, y]) => y)) - 30);
  context.fillStyle = "#0a0c10cc";
  context.beginPath();
  context.roundRect(left, top, width, 20, 10);
  context.fill();
  context.fillStyle = "#fff";
  context.fillText(text, left + 7, top + 11);
}
