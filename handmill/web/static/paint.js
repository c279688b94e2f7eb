// A shaded mesh or a skeleton on a 2D canvas, without WebGL, which remote desktops often lack.
// Points are flat arrays of x, y, z in canvas pixels, with z away from the viewer.

import { PARENTS } from "./skeleton.js";

export const FINGER_COLOURS = ["#f0645a", "#fabe32", "#5ad76e", "#3cb4f0", "#c878eb"];
export const jointColour = (joint) => (joint ? FINGER_COLOURS[(joint - 1) >> 2] : "#e8eaee");

export const RIGHT = [70, 185, 255];
export const LEFT = [205, 135, 255]; // neither side may look like skin
const LIGHT = [-0.35, -0.5, -0.79];
const layer = document.createElement("canvas");

/** `faces` is flat too, and wound for a right hand. Only the mesh's bounding box is touched. */
export function paintMesh(context, vertices, faces, { isLeft = false, opacity = 1, colour } = {}) {
  if (!vertices.every(Number.isFinite)) return;
  const [[left, width], [top, height]] = [context.canvas.width, context.canvas.height].map((side, axis) => {
    const values = vertices.filter((_, at) => at % 3 === axis);
    const start = Math.max(0, Math.floor(Math.min(...values)));
    return [start, Math.min(side, Math.ceil(Math.max(...values))) - start];
  });
  if (width < 1 || height < 1) return;
  const image = new ImageData(width, height);
  const nearest = new Float32Array(width * height).fill(Infinity);
  const [shades, corner] = [shade(vertices, faces, isLeft), [left, top, 0]];
  const inBox = vertices.map((value, at) => value - corner[at % 3]);
  colour ??= isLeft ? LEFT : RIGHT;
  for (let face = 0; face < faces.length; face += 3)
    fillTriangle(image, nearest, inBox, shades, colour, faces[face], faces[face + 1], faces[face + 2]);
  Object.assign(layer, { width, height }).getContext("2d").putImageData(image, 0, 0);
  context.globalAlpha = opacity;
  context.drawImage(layer, left, top);
  context.globalAlpha = 1;
}

/** `joints` is a list of [x, y]; those that are null are left out. */
export function paintSkeleton(context, joints, thickness, selected = null) {
  Object.assign(context, { lineWidth: thickness, lineCap: "round" });
  joints.forEach((point, joint) => {
    const parent = joints[PARENTS[joint]];
    if (!point || !parent) return;
    context.strokeStyle = jointColour(joint);
    context.beginPath();
    context.moveTo(parent[0], parent[1]);
    context.lineTo(point[0], point[1]);
    context.stroke();
  });
  context.fillStyle = "#fff";
  joints.forEach((point, joint) => {
    if (!point) return;
    context.beginPath();
    context.arc(point[0], point[1], thickness * (joint === selected ? 2.6 : 1), 0, 2 * Math.PI);
    context.fill();
  });
}

function shade(vertices, faces, isLeft) {
  const normals = new Float32Array(vertices.length);
  for (let face = 0; face < faces.length; face += 3) {
    const a = 3 * faces[face],
      b = 3 * faces[face + 1],
      c = 3 * faces[face + 2];
    for (let axis = 0; axis < 3; axis++) {
      const u = (axis + 1) % 3,
        v = (axis + 2) % 3;
      const cross =
        (vertices[b + u] - vertices[a + u]) * (vertices[c + v] - vertices[a + v]) -
        (vertices[b + v] - vertices[a + v]) * (vertices[c + u] - vertices[a + u]);
      normals[a + axis] += cross;
      normals[b + axis] += cross;
      normals[c + axis] += cross;
    }
  }
  const shades = new Float32Array(vertices.length / 3);
  for (let vertex = 0; vertex < shades.length; vertex++) {
    const x = normals[3 * vertex],
      y = normals[3 * vertex + 1],
      z = normals[3 * vertex + 2];
    const length = (Math.sqrt(x * x + y * y + z * z) || 1) * (isLeft ? -1 : 1);
    const lit = Math.max(0, (x * LIGHT[0] + y * LIGHT[1] + z * LIGHT[2]) / length);
    shades[vertex] = 0.28 + 0.5 * lit + 0.2 * Math.abs(z / length) + 0.1 * lit ** 12;
  }
  return shades;
}

function fillTriangle({ data, width, height }, nearest, points, shades, colour, a, b, c) {
  const ax = points[3 * a],
    ay = points[3 * a + 1],
    az = points[3 * a + 2];
  const bx = points[3 * b] - ax,
    by = points[3 * b + 1] - ay,
    bz = points[3 * b + 2] - az;
  const cx = points[3 * c] - ax,
    cy = points[3 * c + 1] - ay,
    cz = points[3 * c + 2] - az;
  const area = bx * cy - by * cx;
  const left = Math.max(0, Math.ceil(ax + Math.min(0, bx, cx) - 0.5));
  const right = Math.min(width, ax + Math.max(0, bx, cx) - 0.5 + 1e-3);
  const top = Math.max(0, Math.ceil(ay + Math.min(0, by, cy) - 0.5));
  const bottom = Math.min(height, ay + Math.max(0, by, cy) - 0.5 + 1e-3);
  for (let y = top; area && y < bottom; y++) {
    for (let x = left; x < right; x++) {
      const dx = x + 0.5 - ax,
        dy = y + 0.5 - ay,
        pixel = y * width + x;
      const ofB = (dx * cy - dy * cx) / area,
        ofC = (bx * dy - by * dx) / area;
      const z = az + ofB * bz + ofC * cz;
      if (ofB < -1e-4 || ofC < -1e-4 || ofB + ofC > 1 + 1e-4 || z >= nearest[pixel]) continue;
      nearest[pixel] = z;
      const lit = shades[a] * (1 - ofB - ofC) + shades[b] * ofB + shades[c] * ofC;
      for (let channel = 0; channel < 3; channel++) data[4 * pixel + channel] = colour[channel] * lit;
      data[4 * pixel + 3] = 255;
    }
  }
}
