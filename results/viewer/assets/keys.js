// Shortcuts. Everything that they do can also be reached with Tab and Enter.

const all = (selector) => [...document.querySelectorAll(selector)];

function moveRow(by) {
  const rows = all("main tbody th a, main .node a, main [data-row]");
  const here = document.activeElement.closest("tr, .node, [data-row]");
  const index = rows.findIndex((row) => here?.contains(row));
  rows[index < 0 ? 0 : index + by]?.focus();
}

// Moves to the next link of the heat map in a direction, past the cells that have none.
function moveCell(cell, down, right) {
  const rows = cell.closest("tbody").rows;
  let [y, x] = [cell.parentElement.sectionRowIndex, cell.cellIndex];
  do {
    cell = rows[(y += down)]?.cells[(x += right)];
  } while (cell && !cell.querySelector("a"));
  cell?.querySelector("a").focus();
}

const arrows = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };

const shortcuts = {
  j: () => moveRow(1),
  k: () => moveRow(-1),
  "[": () => document.querySelector("a[rel=prev]")?.click(),
  "]": () => document.querySelector("a[rel=next]")?.click(),
  "/": () => document.querySelector("input[type=search]")?.focus(),
  t: () => document.getElementById("theme").click(),
};
all("header nav a").forEach((tab, i) => (shortcuts[i + 1] = () => tab.click()));

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input[type=search], select")) {
    return;
  }
  const cell = event.target.closest(".heat tbody :is(th, td)");
  if (cell && arrows[event.key]) {
    moveCell(cell, ...arrows[event.key]);
  } else if (shortcuts[event.key]) {
    shortcuts[event.key]();
  } else {
    return;
  }
  event.preventDefault();
});
