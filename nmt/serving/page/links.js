// This module shows the two texts, and lights a word together with its counterpart.

import { $, element } from "./dom.js";

let links = []; // For each word of the translation: {target, source}, both of them elements.
let current = -1; // The link that the arrow keys are at.

export function showLinked(source, translation, alignment) {
  const sources = showWithSpans($("mirror"), source, alignment.map((a) => a.slice(0, 2)));
  const targets = showWithSpans($("translation"), translation, alignment.map((a) => a.slice(2)));
  links = alignment.map((a) => ({ source: sources.get(a[0]), target: targets.get(a[2]) }));
  current = -1;
}

// Offsets count code points, which a JavaScript string does not. The result has each span's
// element, by its start.
function showWithSpans(pane, text, spans) {
  const characters = Array.from(text);
  const elements = new Map();
  const parts = new DocumentFragment();
  let reached = 0;
  for (const [start, end] of spans.sort((a, b) => a[0] - b[0])) {
    if (start < reached) continue;
    elements.set(start, element("span", characters.slice(start, end).join("")));
    parts.append(characters.slice(reached, start).join(""), elements.get(start));
    reached = end;
  }
  parts.append(characters.slice(reached).join(""));
  pane.replaceChildren(parts);
  return elements;
}

function light(wanted) {
  document.querySelectorAll(".lit").forEach((word) => word.classList.remove("lit"));
  for (const link of wanted) {
    link.source?.classList.add("lit");
    link.target?.classList.add("lit");
  }
}

// This scrolls the word's pane alone. scrollIntoView would also move the page under the pointer.
function reveal(word) {
  if (!word) return;
  const pane = word.closest(".scrolls");
  const [inner, outer] = [word, pane].map((each) => each.getBoundingClientRect());
  if (inner.top < outer.top || inner.bottom > outer.bottom) {
    pane.scrollTop += inner.top - outer.top - outer.height / 2;
  }
}

function lightUnder(event) {
  const under = document.elementsFromPoint(event.clientX, event.clientY);
  const found = links.filter((link) => under.includes(link.source) || under.includes(link.target));
  current = -1;
  light(found);
  reveal(found[0]?.[event.currentTarget === $("text") ? "target" : "source"]);
}

function moveAlong(event) {
  const step = { ArrowRight: 1, ArrowLeft: -1 }[event.key];
  if (!step || !links.length || event.shiftKey) return;
  event.preventDefault();
  const forwards = getComputedStyle($("translation")).direction === "rtl" ? -step : step;
  current = Math.max(0, Math.min(links.length - 1, current + forwards));
  const { source, target } = links[current];
  light([links[current]]);
  [source, target].forEach(reveal);
  $("link").textContent = `${target.textContent}: ${source?.textContent ?? ""}`;
}

// A tap on one pane also makes the other lose the focus and the pointer, which must not undo it.
for (const id of ["text", "translation"]) {
  $(id).addEventListener("pointermove", lightUnder);
  $(id).addEventListener("pointerdown", lightUnder);
  $(id).addEventListener("pointerleave", (event) => event.pointerType === "mouse" && light([]));
}
$("translation").addEventListener("keydown", moveAlong);
$("translation").addEventListener("blur", () => current >= 0 && light([]));
