// This module asks for the API key, and says at its field what is wrong with it.

import { Problem } from "./api.js";
import { $ } from "./dom.js";

export function showKeyProblem(message) {
  $("key-problem").textContent = message;
  $("key").setAttribute("aria-invalid", Boolean(message));
}

// Return what `request` returns when it is given the key.
export async function withKey(request) {
  const typedKey = () => ($("key-field").hidden ? "" : $("key").value.trim());
  const key = typedKey();
  try {
    if (!key && !$("key-field").hidden) throw new Problem("Enter your key to translate.", "key");
    return await request(key);
  } catch (problem) {
    if (problem.kind !== "key") throw problem;
    if (key !== typedKey()) return withKey(request);
    showKeyProblem(problem.message);
    $("key-field").scrollIntoView({ block: "nearest" });
    throw problem;
  }
}
