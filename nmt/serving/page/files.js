// Each file has a row of its own, which shows its progress and then its result.

import { call, explained, fetched, Problem } from "./api.js";
import { $, button, element, showRemarks } from "./dom.js";
import { withKey } from "./key.js";

const waitingForKey = new Set(); // Each of these functions tries a file again.

export function addFile(file, languages, mostBytes) {
  const row = element("li");
  $("file-rows").prepend(row);

  async function attempt() {
    waitingForKey.delete(attempt);
    const clock = showProgress(row, file);
    row.scrollIntoView({ block: "nearest" });
    try {
      if (file.size > mostBytes) {
        throw new Problem(`The server takes files of up to ${mostBytes / 1e6} MB. Divide this one.`);
      }
      showResult(row, file, languages, await translated(file, languages));
    } catch (problem) {
      const message = problem.kind === "key" ? "It waits for the API key." : problem.message;
      const named = message.includes(file.name) ? message : `${file.name}: ${message}`;
      row.replaceChildren(element("p", named, { className: "wrong" }));
      if (problem.kind === "key") waitingForKey.add(attempt);
      if (problem.kind === "passing") row.append(button("Try again", attempt));
    }
    clearInterval(clock);
  }
  attempt();
}

export function retryFilesWithKey() {
  [...waitingForKey].forEach((attempt) => attempt());
}

// The result is fetched at once, so its link outlives both the server and the server's copy.
async function translated(file, { source, target }) {
  const answer = await withKey((key) => {
    const body = new FormData();
    Object.entries({ source, target, api_key: key, file }).forEach((field) => body.append(...field));
    return call("translate_file", { method: "POST", body });
  });
  const { body, headers } = await fetched(`download_file/${answer.translatedFileUrl.split("/").pop()}`);
  const name = decodeURIComponent(headers.get("Content-Disposition").split("''").pop());
  return { ...answer, name, href: URL.createObjectURL(body) };
}

function showProgress(row, file) {
  const [seconds, start] = [element("span", "", { ariaHidden: "true" }), Date.now()];
  const status = element("p", `Translating ${file.name}… `);
  status.append(seconds);
  row.replaceChildren(status, element("progress", "", { ariaLabel: file.name }));
  return setInterval(() => (seconds.textContent = `${Math.round((Date.now() - start) / 1000)} s`), 1000);
}

function showResult(row, file, { targetName }, answer) {
  const { href, name, sentences, warnings = [], untranslated = [], flagged = [] } = answer;
  const [status, remarks] = [element("p"), element("ul", "", { className: "remarks" })];
  if (sentences) {
    const count = `${sentences.toLocaleString()} sentence${sentences > 1 ? "s" : ""}`;
    const link = element("a", `Download ${file.name} in ${targetName}`, { href, download: name });
    status.append(link, ` (${count}${flagged.length ? `, ${flagged.length} to check` : ""})`);
  } else {
    status.append(`Nothing in ${file.name} was translated.`);
  }
  showRemarks(remarks, [
    ...warnings,
    ...untranslated.map(({ place, reason }) => `Not translated, ${place}: ${reason}`),
    ...flagged.map(({ place, translation, flags }) => `${place}, “${translation}”: ${explained(flags)}`),
  ]);
  row.replaceChildren(status, remarks);
}
