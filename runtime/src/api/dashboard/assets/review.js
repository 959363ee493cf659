// Comments on the lines of a diff. They are kept on this device until they have gone back as one reply.

/** @typedef {{path: string, place: string, code: string, text: string}} Comment */

function storageKey() {
  return `iop-comments-${document.querySelector("form.reply")?.id}`;
}

/** @returns {Comment[]} */
function comments() {
  return JSON.parse(localStorage.getItem(storageKey()) ?? "[]");
}

/** @param {HTMLElement} line @returns {Comment} */
function blankFor(line) {
  return {
    path: line.closest(".file")?.getAttribute("data-path") ?? "",
    place: line.dataset.place ?? "",
    code: line.querySelector("code")?.textContent ?? "",
    text: "",
  };
}

/** @param {Comment} a @param {Comment} b */
function isSameLine(a, b) {
  return a.path === b.path && a.place === b.place && a.code === b.code;
}

/** @param {Comment} comment */
function keep(comment) {
  const all = comments();
  const index = all.findIndex((other) => isSameLine(other, comment));
  all.splice(index < 0 ? all.length : index, 1, ...(comment.text.trim() ? [comment] : []));
  localStorage.setItem(storageKey(), JSON.stringify(all));
  showCount();
}

function showCount() {
  const count = comments().length;
  const label = document.getElementById("comment-count");
  const hint = document.querySelector(".diff") ? "Press a line's number to comment on it." : "";
  const counted = `${count} ${count === 1 ? "comment" : "comments"} on the diff will go with it.`;
  // A later change may no longer have a comment's line, where it could be deleted.
  const discard = Object.assign(document.createElement("button"), {
    type: "button",
    className: "plain",
    textContent: "Discard",
    onclick: forgetComments,
  });
  label?.replaceChildren(...(count ? [counted, discard] : [hint]));
}

/** @param {HTMLElement} line @param {string} text */
function editorFor(line, text) {
  const existing = line.nextElementSibling;
  if (existing instanceof HTMLTextAreaElement) return existing;
  const comment = blankFor(line);
  const editor = Object.assign(document.createElement("textarea"), {
    className: "comment",
    rows: 2,
    value: text,
    placeholder: "Your comment goes back with your reply",
    ariaLabel: `Your comment on ${comment.path}, ${comment.place}`,
  });
  editor.dataset.own = "";
  editor.addEventListener("input", () => keep({ ...comment, text: editor.value }));
  editor.addEventListener("keydown", ({ key }) => {
    if (key !== "Escape") return;
    line.querySelector("button")?.focus();
    if (!editor.value.trim()) editor.remove();
  });
  line.after(editor);
  return editor;
}

/** Shows the kept comments on a page that has just come. */
export function restoreComments() {
  for (const comment of comments()) {
    const [path, place] = [comment.path, comment.place].map(CSS.escape);
    const line = document.querySelector(`[data-path="${path}"] [data-place="${place}"]`);
    if (line instanceof HTMLElement && isSameLine(blankFor(line), comment)) editorFor(line, comment.text);
  }
  showCount();
}

/** @param {string} reply */
export function withComments(reply) {
  const quoted = comments().map(({ path, place, code, text }) => `${path}, ${place}:\n> ${code}\n${text.trim()}`);
  return [reply.trim(), ...(quoted.length ? ["Comments on your change:", ...quoted] : [])].join("\n\n").trim();
}

export function forgetComments() {
  localStorage.removeItem(storageKey());
  for (const editor of document.querySelectorAll("textarea.comment")) editor.remove();
  showCount();
}

document.addEventListener("click", ({ target }) => {
  if (target instanceof HTMLElement && target.matches(".line > button") && target.parentElement) {
    editorFor(target.parentElement, "").focus();
  }
});

document.addEventListener("keydown", (event) => {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!step || !(event.target instanceof HTMLButtonElement) || !event.target.matches(".line > button")) return;
  const buttons = [...(event.target.closest(".diff")?.querySelectorAll("button") ?? [])];
  buttons[buttons.indexOf(event.target) + step]?.focus();
  event.preventDefault();
});
