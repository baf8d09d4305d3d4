// Users' text only ever goes into textContent, so it is never read as markup.

const MOST_REMARKS = 20;

export const $ = (id) => document.getElementById(id);

export function element(tag, textContent = "", properties = {}) {
  return Object.assign(document.createElement(tag), { textContent, ...properties });
}

export function button(text, onclick) {
  return element("button", text, { type: "button", onclick });
}

export function showRemarks(list, remarks) {
  const items = remarks.slice(0, MOST_REMARKS);
  if (remarks.length > MOST_REMARKS) items.push(`And ${remarks.length - MOST_REMARKS} more.`);
  list.replaceChildren(...items.map((remark) => element("li", remark)));
}

// The typed text is kept only as long as its tab. The key and the languages are kept for good.
function stored(id, use) {
  try {
    return use(id === "text" ? sessionStorage : localStorage, `nmt ${location.pathname} ${id}`);
  } catch {
    return null; // The browser's settings forbid storage, or it is full.
  }
}

export function remember(id) {
  stored(id, (storage, name) => storage.setItem(name, $(id).value));
}

export function recalled(id) {
  return stored(id, (storage, name) => storage.getItem(name));
}
