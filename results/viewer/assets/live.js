// Replaces the page's content when the runs have more to show.

const pause = 2000;
const main = document.querySelector("main");
const status = document.getElementById("link");

async function get(url) {
  const response = await fetch(url);
  if (!response.ok) {
    throw new Error(`${url}: ${response.status}`);
  }
  return response.text();
}

// New content would take away what the reader has typed, chosen or selected.
function busy() {
  const edited = (field) =>
    field.options ? field.selectedIndex > 0 && !field.selectedOptions[0].defaultSelected : field.value !== field.defaultValue;
  return (
    main.querySelector("form :focus:not(a), input:checked") !== null ||
    [...main.querySelectorAll("input, select")].some(edited) ||
    !getSelection().isCollapsed
  );
}

async function update() {
  if (document.hidden || (await get("/version")) === main.dataset.version || busy()) {
    return;
  }
  const next = new DOMParser().parseFromString(await get(location.href), "text/html").querySelector("main");
  if (busy()) {
    return;
  }
  const focused = main.querySelector("a:focus")?.href;
  const offsets = [...main.querySelectorAll(".scroll")].map((box) => box.scrollLeft);
  main.replaceChildren(...next.childNodes);
  main.dataset.version = next.dataset.version;
  main.querySelectorAll(".scroll").forEach((box, i) => (box.scrollLeft = offsets[i] ?? 0));
  [...main.querySelectorAll("a")].find((link) => link.href === focused)?.focus({ preventScroll: true });
}

async function follow() {
  try {
    await update();
    status.textContent = "";
  } catch {
    status.textContent = "The viewer is not answering.";
  }
  setTimeout(follow, pause);
}

if (main.dataset.version) {
  setTimeout(follow, pause);
}
