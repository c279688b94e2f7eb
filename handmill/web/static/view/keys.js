// The dataset browser's keys, under the lines of its help.
import { once } from "../controls.js";

export const keysOf = (actions) => ({
  Review: {
    "Accept, and go on": { a: once(actions.accept) },
    "Reject, and go on": { r: once(actions.reject) },
    "Clear the verdict": { u: once(actions.clearVerdict) },
    "Accept or reject the rest of the track": {
      "shift+a": once(actions.acceptTrack),
      "shift+r": once(actions.rejectTrack),
    },
    "Accept the rest of the page, and turn it": { "shift+Enter": once(actions.acceptPage) },
    "Undo a verdict": { z: once(actions.undo), "ctrl+z": once(actions.undo) },
    "Correct the joints": { e: once(actions.correct) },
  },
  Move: {
    Select: {
      ArrowLeft: actions.left,
      ArrowRight: actions.right,
      ArrowUp: actions.up,
      ArrowDown: actions.down,
    },
    "Previous page": { p: actions.previousPage, PageUp: actions.previousPage },
    "Next page": { n: actions.nextPage, PageDown: actions.nextPage },
    "First or last hand": { Home: actions.first, End: actions.last },
    "Play the track": { " ": actions.play },
    "Step through the track": { ",": actions.previousFrame, ".": actions.nextFrame },
    "Show only this hand's source": { s: actions.ownSource },
    "Find a source": { "/": actions.findSource },
  },
  Look: {
    "Mesh, keypoints": { m: actions.mesh, k: actions.keypoints },
    "Turn the mesh, or reset it": { 0: actions.turnBack, "[": actions.turnLeft, "]": actions.turnRight },
    "Smaller or larger tiles": { "-": actions.smaller, "+": actions.larger, "=": actions.larger },
    "This list": { "?": actions.help },
  },
});
