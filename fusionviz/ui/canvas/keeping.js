// The tab's copy of its work. Session storage lasts through a reload, and no other tab or visitor can read it.

const PARTS = ["identity", "graph", "work"];

export function keptWork() {
  try {
    const kept = Object.fromEntries(PARTS.map((part) => [part, sessionStorage.getItem(`fusionviz.${part}`)]));
    return PARTS.every((part) => kept[part]) ? kept : null;
  } catch {
    return null; // Storage is switched off.
  }
}

/** A part that is null stays as it is. False if the browser has no room. */
export function keepWork(parcel) {
  try {
    // Taken away first, so that a failure never leaves one graph with another's work.
    sessionStorage.removeItem("fusionviz.identity");
    for (const part of ["graph", "work", "identity"]) if (parcel[part]) sessionStorage.setItem(`fusionviz.${part}`, parcel[part]);
    return true;
  } catch {
    return false;
  }
}
