"use strict";

const PAGE_SIZE = 50;
const [label, kind, search, count, more, correctNote] = ["label", "kind", "search", "count", "more", "correct-note"].map(
  (id) => document.getElementById(id),
);

// The text without the labels that are drawn into it.
function plainText(node) {
  if (node.nodeType === Node.TEXT_NODE) return node.data;
  return node.tagName === "SMALL" ? "" : Array.from(node.childNodes, plainText).join("");
}

const cases = Array.from(document.querySelectorAll("article.case"), (element) => ({
  element,
  kind: element.dataset.kind,
  labels: element.dataset.labels.split(" "),
  text: plainText(element.querySelector(".ner-text")).toLowerCase(),
}));

let limit = PAGE_SIZE;

function show(newLimit) {
  limit = newLimit;
  const query = search.value.trim().toLowerCase();
  let found = 0;
  for (const item of cases) {
    const matches =
      (kind.value ? item.kind === kind.value : item.kind !== "correct") &&
      (!label.value || item.labels.includes(label.value)) &&
      item.text.includes(query);
    if (matches) found += 1;
    item.element.hidden = !matches || found > limit;
  }
  count.value = found > limit ? `first ${limit} of ${found}` : `${found} found`;
  more.hidden = found <= limit;
  if (correctNote) correctNote.hidden = kind.value !== "correct";
}

document.getElementById("filters").addEventListener("input", () => show(PAGE_SIZE));
more.addEventListener("click", () => show(limit + 4 * PAGE_SIZE));

for (const button of document.querySelectorAll("button[data-label], button[data-kind]")) {
  button.addEventListener("click", () => {
    label.value = button.dataset.label ?? "";
    kind.value = button.dataset.kind ?? "";
    search.value = "";
    show(PAGE_SIZE);
    document.getElementById("cases").scrollIntoView();
  });
}

show(PAGE_SIZE);
