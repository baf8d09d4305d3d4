// This module keeps the translation in step with the text and the languages.

import { call, explained, Problem } from "./api.js";
import { $, button, element, recalled, remember, showRemarks } from "./dom.js";
import { addFile, retryFilesWithKey } from "./files.js";
import { showKeyProblem, withKey } from "./key.js";
import { showLinked } from "./links.js";

const ALTERNATIVES = 3;
const NOTHING = { text: "", alternatives: [], alignment: [] };

let settings, languages;
let shown = NOTHING;
let best = NOTHING; // The server's own choice, which alone has an alignment and flags.
let isBusy = false; // While this is set, what is shown belongs to an earlier text or language.
let swapped = null; // After a swap: what was typed, and the translation that took its place.
let typingTimer, keyTimer, pending;

function nameOf(code) {
  return languages.find((language) => language.code === code)?.name ?? code;
}

function targetsOf(source) {
  const fitting = languages.filter((language) => source === "auto" || language.code === source);
  return [...new Set(fitting.flatMap((language) => language.targets))];
}

function fill(select, codes, wanted) {
  const options = codes.map((code) => new Option(nameOf(code), code));
  select.replaceChildren(...options.sort((a, b) => a.text.localeCompare(b.text)));
  if (codes.includes(wanted)) select.value = wanted;
}

function chooseLanguages(source, target) {
  $("source").value = source;
  fill($("target"), targetsOf(source), target);
  $("swap").disabled = !targetsOf($("target").value).includes(source);
  $("text").lang = $("mirror").lang = source === "auto" ? "" : source;
  ["source", "target"].forEach(remember);
}

function setBusy(value) {
  isBusy = value;
  $("translation").setAttribute("aria-busy", value);
  $("busy").hidden = !value;
  $("hint").hidden = value;
  $("alternatives").inert = value;
  $("copy").disabled = value || !shown.text;
  $("copy").textContent = "Copy";
}

function showProblem(problem, retry) {
  $("problem").replaceChildren();
  if (!problem) return;
  $("problem").append(element("p", problem.kind === "key" ? "The API key is needed above." : problem.message));
  if (problem.kind === "passing") $("problem").append(button("Try again", retry));
}

function show(result) {
  shown = result;
  const { text, alternatives, alignment, flagged = [] } = result;
  showLinked($("text").value, text, alignment);
  const remarkOn = ({ translation, flags }) =>
    (translation && translation !== text.trim() ? `“${translation}”: ` : "") + explained(flags);
  showRemarks($("remarks"), flagged.map(remarkOn));
  $("alternatives").hidden = !alternatives.length;
  $("alternatives").querySelector("ul").replaceChildren(...alternatives.map(alternativeItem));
  setBusy(false);
}

function alternativeItem(text, index) {
  const choice = button(text, () => {
    const alternatives = shown.alternatives.with(index, shown.text);
    show({ ...(text === best.text ? best : NOTHING), text, alternatives });
    $("translation").focus();
  });
  const item = element("li");
  item.append(Object.assign(choice, { dir: "auto", lang: $("translation").lang }));
  return item;
}

function excess() {
  return Array.from($("text").value).length - settings.charLimit;
}

// Give up the request under way, and mark what is shown as out of date.
function changed() {
  clearTimeout(typingTimer);
  pending?.abort();
  remember("text");
  showLinked($("text").value, shown.text, []);
  showRemarks($("remarks"), []);
  showProblem(null);
  const counts = [excess() + settings.charLimit, settings.charLimit];
  $("count").textContent = counts.map((count) => count.toLocaleString()).join(" / ");
  $("count").classList.toggle("wrong", excess() > 0);
  $("detected").textContent = "";
  setBusy(true);
}

function typed() {
  changed();
  const needsServer = $("text").value.trim() && excess() <= 0;
  typingTimer = setTimeout(translate, needsServer ? settings.frontendTimeout : 0);
}

async function translate() {
  changed();
  const { signal } = (pending = new AbortController());
  const [q, source, target] = [$("text").value, $("source").value, $("target").value];
  let found = NOTHING;
  try {
    if (excess() > 0) {
      const advice = settings.filesTranslation ? "Shorten it, or translate it as a file." : "Shorten it.";
      throw new Problem(`The text has over ${settings.charLimit.toLocaleString()} characters. ${advice}`);
    }
    if (q.trim()) {
      const fields = { q, source, target, alternatives: ALTERNATIVES, alignment: true };
      const headers = { "Content-Type": "application/json" };
      const answer = await withKey((api_key) =>
        call("translate", { method: "POST", headers, body: JSON.stringify({ ...fields, api_key }), signal }),
      );
      found = { ...answer, text: answer.translatedText };
    }
  } catch (problem) {
    if (!signal.aborted) showProblem(problem, translate);
  }
  if (signal.aborted) return;
  if (found.detectedLanguage) $("detected").textContent = `Detected: ${nameOf(found.detectedLanguage.language)}`;
  $("translation").lang = target;
  show((best = found));
}

// Only a current translation takes the text's place, and swapping back returns what was typed.
function swap() {
  const text = $("text").value;
  if (text === swapped?.translation) {
    $("text").value = swapped.text;
    swapped = null;
  } else if (shown.text && !isBusy) {
    $("text").value = shown.text;
    swapped = { text, translation: $("text").value };
  }
  chooseLanguages($("target").value, $("source").value);
  translate();
}

// The clipboard's own interface is missing where a page is served by plain HTTP.
function copy() {
  getSelection().selectAllChildren($("translation"));
  if (document.execCommand("copy")) $("copy").textContent = "Copied";
  getSelection().removeAllRanges();
}

function copyAsPlainText(event) {
  event.clipboardData.setData("text/plain", getSelection().getRangeAt(0).toString());
  event.preventDefault();
}

function keyTyped() {
  remember("key");
  showKeyProblem("");
  typed();
  clearTimeout(keyTimer);
  keyTimer = setTimeout(retryFilesWithKey, settings.frontendTimeout);
}

function filesChosen() {
  // A source that nobody chose must not overrule the language that the file states or is in.
  const source = $("source").length > 1 ? $("source").value : "auto";
  const target = $("target").value;
  for (const file of $("file").files) {
    addFile(file, { source, target, targetName: nameOf(target) }, settings.fileSizeLimit);
  }
  $("file").value = ""; // So that the same file can be chosen again.
}

async function start() {
  try {
    [settings, languages] = await Promise.all([call("frontend/settings"), call("languages")]);
  } catch (problem) {
    return showProblem(problem, start);
  }
  const sources = languages.filter((language) => language.targets.length).map(({ code }) => code);
  fill($("source"), sources);
  if (sources.length > 1) $("source").prepend(new Option("Detect the language", "auto"));
  const kept = [recalled("source"), recalled("target")];
  const isServed = [...$("source").options].some(({ value }) => value === kept[0]);
  chooseLanguages(...(isServed ? kept : [settings.language.source.code, settings.language.target.code]));
  $("key-field").hidden = !settings.keyRequired;
  $("key").value = recalled("key") ?? "";
  if (settings.keyRequired && !$("key").value && !$("text").value) $("key").focus();
  $("files").hidden = !settings.filesTranslation;
  $("file").accept = settings.supportedFilesFormat.join();
  $("formats").textContent = `Their markup is kept: ${settings.supportedFilesFormat.join(" ")}`;

  $("source").onchange = $("target").onchange = () => {
    swapped = null;
    chooseLanguages($("source").value, $("target").value);
    translate();
  };
  $("swap").onclick = swap;
  $("text").oninput = typed;
  $("text").onkeydown = (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) translate();
  };
  $("key").oninput = keyTyped;
  $("copy").onclick = copy;
  $("translation").addEventListener("copy", copyAsPlainText);
  $("file").onchange = filesChosen;
  translate();
}

// Until the server has answered, the text is only shown and kept.
$("text").value ||= recalled("text") ?? "";
$("text").oninput = () => {
  remember("text");
  showLinked($("text").value, "", []);
};
$("text").oninput();
start();
