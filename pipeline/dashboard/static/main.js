// Asks the worker once a second while the page is in view, and at once when the user changes something.

import { showKey } from "./key.js";
import { showOverview, showUnknownTiles } from "./overview.js";
import { address, addressOf, element, select } from "./parts.js";
import { showStatus } from "./verdict.js";

const PERIOD = 1000;
let order = "accuracy";
let timer;
let latest = 0;

async function refresh() {
  clearTimeout(timer);
  const [turn, query] = [++latest, address()];
  query.set("order", order);
  // Not a bare relative address, which fetch refuses if the page's own has a password in it.
  const response = await fetch(`${location.origin}${location.pathname}api/state?${query}`, { signal: AbortSignal.timeout(10_000) }).catch(() => null);
  const state = response?.ok ? await response.json().catch(() => null) : null;
  if (turn !== latest) return;
  const refused = [401, 403].includes(response?.status); // asking again would make the browser prompt every second
  if (!document.hidden && !refused) timer = setTimeout(refresh, PERIOD);
  document.body.classList.toggle("stale", !state || Boolean(state.problem));
  if (!state) {
    showUnknownTiles();
    const again = Object.assign(element("button", "", "Sign in again"), { onclick: () => location.reload() });
    return showStatus("bad", ...(refused ? ["The worker refuses the token. ", again] : ["The worker does not answer; this is its last picture"]));
  }
  showOverview(state);
  showKey(state, query);
  if (!query.has("key") && !query.has("partition") && state.loaded && state.keys.rows.length) location.replace(addressOf(state.keys.rows[0]));
}

function followAddress() {
  select("#search").value = address().get("search") ?? "";
  refresh();
}

function markOrder() {
  for (const button of document.querySelectorAll("[data-orders]")) {
    const direction = order === "best" || order === "drift" ? "descending" : "ascending";
    button.parentElement.ariaSort = button.dataset.orders.split(" ").includes(order) ? direction : null;
  }
}

select("#keys thead").addEventListener("click", ({ target }) => {
  const orders = target.dataset.orders?.split(" ");
  if (!orders) return;
  order = orders[(orders.indexOf(order) + 1) % orders.length];
  markOrder();
  refresh();
});
// A row may be redrawn between the press and the release, which would lose a click.
for (const gesture of ["mousedown", "click"]) {
  select("#keys tbody").addEventListener(gesture, ({ target }) => {
    const row = target.closest("tr");
    if (!row) return;
    location.hash = row.dataset.address;
    // On a narrow screen the key lies below the list. The delay lets a press end on its own row.
    if (matchMedia("(max-width: 1000px)").matches) setTimeout(() => select("#key").scrollIntoView(), 200);
  });
}
document.addEventListener("click", ({ target }) => target.matches("a[href^='#']") && select("#key").scrollIntoView());
select("#search").addEventListener("input", ({ target }) => {
  const query = address();
  query.set("search", target.value);
  history.replaceState(null, "", `#${query}`);
  refresh();
});
addEventListener("hashchange", followAddress);
document.addEventListener("visibilitychange", refresh);
markOrder();
followAddress();
