// Verdicts show at once, and are marked as unsaved until the server has them.

import { outbox } from "../outbox.js";
import { counted } from "./words.js";

const NOUNS = { accept: "the acceptance of", reject: "the rejection of", null: "the cleared verdict on" };

/** The verdict that a hand has, or will have when all is saved. */
export function verdictOf({ sample_id, verdict }) {
  const change = outbox.pending.findLast(({ body }) => sample_id in (body.verdicts ?? {}));
  return change ? change.body.verdicts[sample_id] : verdict;
}

/** Why a hand is out of the shards, or null. Accepting overrides the filters. */
export function causeOf(hand) {
  const verdict = verdictOf(hand);
  if (verdict === "reject") return "rejected_in_review";
  return verdict === "accept" && hand.valid && !hand.is_withheld ? null : hand.reason;
}

export const isUnsaved = ({ sample_id }) => outbox.unsaved.some(({ seen }) => sample_id in seen);

/** `hands` need a sample_id, a revision and a verdict. Null clears it. An undo goes back to the hand `about`. */
export function giveVerdict(hands, verdict, about) {
  const each = (value) => Object.fromEntries(hands.map((hand) => [hand.sample_id, value(hand)]));
  return outbox.give({
    label: `${NOUNS[verdict]} ${hands.length > 1 ? counted(hands.length, "hand") : hands[0].sample_id}`,
    path: "/api/verdicts",
    body: { verdicts: each(() => verdict) },
    inverse: { verdicts: each(verdictOf) },
    seen: each((hand) => hand.revision),
    about,
  });
}
