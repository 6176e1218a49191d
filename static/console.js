// The console's forms post to the JSON routes. On success, one marked data-reload loads the page
// again, and one with a data-done fills that text in from the answer.
htmx.on("htmx:afterRequest", ({ detail: { elt, xhr, successful } }) => {
  if (successful && elt.closest("[data-reload]")) return location.reload();
  const done = elt.querySelector("[data-done]");
  if (!done) return;
  const fill = (_, name) => JSON.parse(xhr.responseText)[name];
  done.textContent = successful ? done.dataset.done.replace(/{(\w+)}/g, fill) : "";
  if (successful) elt.querySelector("[data-problem]").textContent = "";
});

// The inbox's keys. None decides by itself: each moves the focus to where Enter will.
document.addEventListener("keydown", (event) => {
  const cards = [...document.querySelectorAll("[data-cards] .card")];
  const card = event.target.closest(".card");
  if (!cards.length || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "Escape" && card) {
    for (const details of card.querySelectorAll("details")) details.open = false;
    return card.focus();
  }
  if (event.target.matches("input, textarea, select")) return;
  const step = { j: 1, k: -1 }[event.key];
  const decision = { a: "approve", e: "edit", r: "explain" }[event.key];
  const target = step ? cards[card ? cards.indexOf(card) + step : 0] : card?.querySelector(`[data-decision=${decision}]`);
  if (!target) return;
  event.preventDefault();
  if (target.matches("details")) target.open = true;
  (target.matches("details") ? target.querySelector("input, textarea") : target).focus();
});
