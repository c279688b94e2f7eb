// Prints what Khronos' validator says of a .glb, and what three.js makes of it at each of the camera's keys.
import { readFileSync } from "node:fs";
import validator from "gltf-validator";
import { AnimationMixer, LoopOnce, Vector3 } from "three";
import { GLTFLoader } from "three/addons/loaders/GLTFLoader.js";

const bytes = new Uint8Array(readFileSync(process.argv[2]));
const { issues } = await validator.validateBytes(bytes);
const { scene, animations, cameras } = await new GLTFLoader().parseAsync(bytes.buffer, "");
const mixer = new AnimationMixer(scene);
const action = mixer.clipAction(animations[0]).setLoop(LoopOnce).play();
action.clampWhenFinished = true;

function hand(mesh) {
  const joints = mesh.skeleton.bones.map((bone) => bone.getWorldPosition(new Vector3()));
  const vertex = (_, index) => mesh.localToWorld(mesh.getVertexPosition(index, new Vector3())).toArray();
  return {
    size: mesh.skeleton.bones[0].scale.x,
    joints: joints.map((joint) => joint.toArray()),
    projected: joints.map((joint) => joint.project(cameras[0]).toArray()),
    vertices: Array.from({ length: mesh.geometry.attributes.position.count }, vertex),
  };
}

const meshes = scene.getObjectsByProperty("isSkinnedMesh", true);
const byName = (value) => Object.fromEntries(meshes.map((mesh) => [mesh.userData.name, value(mesh)]));
const { times } = animations[0].tracks.find((track) => track.name === "camera.position");
const frames = Array.from(times, (time) => {
  mixer.setTime(time);
  scene.updateMatrixWorld(true);
  return { time, ...byName(hand) };
});
const faces = byName((mesh) => Array.from(mesh.geometry.index.array));
console.log(JSON.stringify({ issues: issues.messages, extras: scene.userData, faces, frames }));
