// The dataset browser's keys, under the lines of its help.

export const keysOf = (actions) => ({
  Review: {
    "Accept, and go on": { a: actions.accept },
    "Reject, and go on": { r: actions.reject },
    "Clear the verdict": { u: actions.clearVerdict },
    "Accept or reject the rest of the track": {
      "shift+a": actions.acceptTrack,
      "shift+r": actions.rejectTrack,
    },
    "Accept the rest of the page, and turn it": { "shift+Enter": actions.acceptPage },
    Undo: { z: actions.undo, "ctrl+z": actions.undo },
    Redo: { y: actions.redo, "ctrl+shift+z": actions.redo },
    "Correct the joints": { e: actions.correct },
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
