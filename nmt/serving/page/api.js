// This module talks to the server, and puts its answers into the page's own words.

export const FLAGS = {
  structure: "A text stays in its own language, since its translation would break the file.",
  empty: "A sentence got no translation.",
  placeholders: "A placeholder may be missing or out of place.",
  cut_off: "The translation was cut off.",
  repetition: "The translation repeats itself.",
  numbers: "The numbers differ from those of the source.",
  unknown: "The model could not write a character or a word.",
  untranslated: "Some text seems to be copied, and not translated.",
  glossary: "A term of the glossary is missing.",
  ambiguous: "The memory has several translations of a sentence.",
  markup: "Some markup may be out of place.",
  length: "The translation is much longer or shorter than its source.",
  low_probability: "The model is unsure of the translation.",
};
const UNREACHABLE = "The server cannot be reached.";
// A proxy gives some of these too, with a page of its own in place of a message.
const BY_STATUS = {
  408: "The connection is too slow.",
  413: "This is more than the server takes at once. Divide it into parts.",
  429: "The server is busy. Wait a moment.",
  500: "The server could not translate this.",
  502: UNREACHABLE,
  503: UNREACHABLE,
  504: "The server took too long to answer.",
};

// `kind` is "key" if another API key would help, "passing" if waiting may, and otherwise "input".
export class Problem extends Error {
  constructor(message, kind = "input") {
    super(message);
    this.kind = kind;
  }
}

export function explained(flags) {
  return flags.map((flag) => FLAGS[flag] ?? flag).join(" ");
}

// Paths are relative, since a proxy may show the server under any address.
export async function fetched(path, options) {
  let response, body;
  try {
    response = await fetch(path, options);
    body = await response.blob();
  } catch {
    throw new Problem(UNREACHABLE, "passing");
  }
  if (response.ok) return { body, headers: response.headers };
  const { status } = response;
  if (status in BY_STATUS) throw new Problem(BY_STATUS[status], status === 413 ? "input" : "passing");
  const { error } = await parsed(body).catch(() => ({}));
  if (error === "Invalid API key") throw new Problem("The server does not know this key.", "key");
  if (status === 400 && error) throw new Problem(error);
  throw new Problem(`The server refused this, with status ${status}.`, "passing");
}

export async function call(path, options) {
  return parsed((await fetched(path, options)).body);
}

async function parsed(body) {
  try {
    return JSON.parse(await body.text());
  } catch {
    throw new Problem("The answer is not from the translation server. Reload the page.", "passing");
  }
}
