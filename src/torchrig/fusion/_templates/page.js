function show(body, open) {
  body.rows[1].hidden = !open;
  body.querySelector("button").setAttribute("aria-expanded", open);
}

function sortBy(heading) {
  const table = heading.closest("table");
  const cell = (body) => body.rows[0].cells[heading.cellIndex];
  const numeric = "value" in cell(table.tBodies[0]).dataset;
  const earlier = heading.getAttribute("aria-sort");
  const sign = (earlier ? earlier === "ascending" : numeric) ? -1 : 1;
  for (const cell of heading.parentNode.cells) cell.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const order = (a, b) => {
    if (!numeric) return sign * a.textContent.localeCompare(b.textContent);
    const [x, y] = [a.dataset.value, b.dataset.value];
    return x === "" || y === "" ? (x === "") - (y === "") : sign * (x - y); // A row with no value goes last.
  };
  table.append(...[...table.tBodies].sort((a, b) => order(cell(a), cell(b))));
}

document.addEventListener("click", ({ target }) => {
  const heading = target.closest(".rows th");
  const summary = target.closest(".summary");
  const link = target.closest("svg a, .savings a");
  if (heading) sortBy(heading);
  if (summary) show(summary.parentNode, summary.nextElementSibling.hidden);
  if (link) show(document.querySelector(link.getAttribute("href")), true);
});
