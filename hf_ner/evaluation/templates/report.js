"use strict";

const PAGE_SIZE = 50;
const [label, kind, search, count, more] = ["label", "kind", "search", "count", "more"].map((id) =>
  document.getElementById(id),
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
  const kinds = kind.value.split(" ");
  let found = 0;
  for (const item of cases) {
    const matches =
      kinds.includes(item.kind) &&
      (!label.value || item.labels.includes(label.value)) &&
      item.text.includes(query);
    if (matches) found += 1;
    item.element.hidden = !matches || found > limit;
  }
  count.value = found > limit ? `first ${limit} of ${found}` : `${found} found`;
  more.hidden = found <= limit;
  for (const element of document.querySelectorAll("[data-about]")) {
    element.hidden = !element.dataset.about.split(" ").includes(kinds[0]);
  }
}

document.getElementById("filters").addEventListener("input", () => show(PAGE_SIZE));
more.addEventListener("click", () => show(limit + 4 * PAGE_SIZE));

for (const button of document.querySelectorAll("button[data-label], button[data-kind]")) {
  button.addEventListener("click", () => {
    label.value = button.dataset.label ?? "";
    kind.value = button.dataset.kind ?? document.getElementById("all-errors").value;
    search.value = "";
    show(PAGE_SIZE);
    document.getElementById("cases").scrollIntoView();
  });
}

show(PAGE_SIZE);
