// What the page says of a frame and of the dataset: [tone, text, and for a frame perhaps a note].

import { outbox } from "../outbox.js";

const SOLVE = "Press S to solve again.";
const UNWRITTEN = "The last solve was interrupted, or its dataset is gone.";

export function frameState({ frame, hand, stored }, overview) {
  if (outbox.pending.some(({ about }) => about === frame)) {
    const isHeld = outbox.problem && outbox.unsaved.some(({ about }) => about === frame);
    return isHeld ? ["bad", "Not saved"] : ["muted", "Saving…"];
  }
  const { standing, outcome } = stored;
  const note = {
    outdated: `Changed since the last solve. ${SOLVE}`,
    unwritten: `${UNWRITTEN} ${SOLVE}`,
  }[standing];
  if (!hand) return ["muted", "No hand", note];
  if (hand.marks.confirmed) {
    if (standing === "left_out") return ["bad", "Confirmed, but left out of the dataset", outcome];
    const doubt = hand.contradictions.length > 0 && "The solve leaves it out if no pose meets its marks.";
    return ["good", "Confirmed", standing === "written" ? "It is in the dataset." : doubt || note];
  }
  if (overview.drafts.includes(frame))
    return ["warn", "Draft, saved", "A solve uses it only once you confirm it."];
  if (standing === "left_out") return ["bad", "Left out of the dataset", `${outcome ?? ""} This is a guess.`];
  if (standing === "unwritten") return ["warn", "Not in the dataset", note];
  if (standing === "written") {
    const { frames, uncertainty_mm } = overview.solved ?? { frames: [], uncertainty_mm: [] };
    return [
      "muted",
      `Solved, uncertainty ${uncertainty_mm[frames.indexOf(frame)] ?? "?"} mm`,
      "As it is in the dataset.",
    ];
  }
  if (stored.is_proposed)
    return ["warn", "Proposed by the detector", note ?? "Mend what is wrong, then confirm."];
  return ["muted", "A guess", note ?? "Drag the joints that are wrong; the others follow."];
}

export function datasetState({ standing, out, written_to }, isInterrupted) {
  if (outbox.problem) return ["bad", outbox.problem];
  const { stage, share, headline, error } = outbox.status?.solving ?? {};
  if (stage) return ["muted", `${stage}… ${Math.round(100 * share)}%`];
  if (error) return ["bad", error];
  if (isInterrupted) return ["bad", `The solve was interrupted. ${SOLVE}`];
  if (standing === "unwritten") return ["bad", `${UNWRITTEN} ${SOLVE}`];
  if (standing === "outdated") return ["warn", `The dataset lacks your latest changes. ${SOLVE}`];
  if (standing === "unsolved") return ["muted", ""];
  if (written_to !== out) return ["good", `Up to date in ${written_to}. A solve here writes ${out}.`];
  return ["good", headline ?? "The dataset is up to date."];
}
