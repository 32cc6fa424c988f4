// Applies the chosen theme before the first paint, which is why this is not a module.
"use strict";
{
  const root = document.documentElement;
  root.dataset.theme = localStorage.getItem("theme") ?? "";
  addEventListener("DOMContentLoaded", () => {
    const button = document.getElementById("theme");
    button.hidden = false;
    button.addEventListener("click", () => {
      const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
      const next = (root.dataset.theme || system) === "dark" ? "light" : "dark";
      // Going back to the system's theme means following it again.
      root.dataset.theme = next === system ? "" : next;
      localStorage.setItem("theme", root.dataset.theme);
    });
  });
}
