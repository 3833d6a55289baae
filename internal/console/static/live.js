// Keeps a page current by fetching it again. The server renders the page, and this script only moves nodes.

const refreshEvery = 1500;
const answerWithin = 10000;
// An agent chooses when its request appears and how long its card is, and so could
// bring its own button under the pointer. A button that has just moved is disabled for this long.
const settleFor = 800;

/** @type {number | undefined} */
let settling;

const buttons = () => [...document.querySelectorAll(".decide button")];
const places = () => buttons().map((b) => `${b.closest("form")?.action} ${b.getBoundingClientRect().top}`).join();

function holdButtons() {
  for (const b of buttons()) b.setAttribute("aria-disabled", "true");
  clearTimeout(settling);
  settling = setTimeout(() => buttons().forEach((b) => b.removeAttribute("aria-disabled")), settleFor);
}

document.addEventListener("submit", (event) => {
  if (event.submitter?.hasAttribute("aria-disabled")) event.preventDefault();
  else holdButtons(); // Ignore the second click of a double click.
});

/** @param {Node | undefined} node */
const idOf = (node) => (node instanceof Element ? node.id : "");

/**
 * Makes old look like fresh, and keeps the nodes that it can, with their focus and
 * their selected options. An element with an id is never reused for another id.
 * @param {ChildNode} old
 * @param {ChildNode} fresh
 */
function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (!old.cloneNode().isEqualNode(fresh.cloneNode())) return old.replaceWith(fresh);
  const wanted = [...fresh.childNodes];
  wanted.forEach((node, i) => {
    const left = [...old.childNodes].slice(i);
    const at = idOf(node) ? left.findIndex((n) => idOf(n) === idOf(node)) : 0;
    for (const gone of left.slice(0, Math.max(at, 0))) gone.remove();
    const have = left[at];
    if (have && idOf(have) === idOf(node)) morph(have, node);
    else old.insertBefore(node, old.childNodes[i] ?? null);
  });
  for (const gone of [...old.childNodes].slice(wanted.length)) gone.remove();
}

/**
 * Keeps a placeholder for each request that is no longer listed. Otherwise the next request, which may look
 * the same, would slide into the place that the approver is reading. The placeholders are dropped once
 * the page is hidden or no request is left.
 * @param {Document} page
 */
function keepPlaces(page) {
  const list = page.getElementById("requests");
  if (!list || document.hidden || !(page.querySelector(".request") ?? document.querySelector(".request:not(.gone)"))) return;
  /** @type {Element | null} */
  let previous = null;
  for (const shown of document.querySelectorAll(".request")) {
    const listed = page.getElementById(shown.id);
    if (!listed) shown.classList.add("gone");
    const card = listed ?? page.importNode(shown, true);
    if (!listed && previous) previous.after(card);
    else if (!listed) list.prepend(card);
    previous = card;
  }
}

/** @param {Document | null} page */
function show(page) {
  const stale = document.getElementById("stale");
  const main = document.querySelector("main");
  const fresh = page?.querySelector("main");
  const problem = page?.getElementById("problem");
  if (!stale || !main) return;
  const before = places();
  // Keep the last good content in place of an error, unless the page already shows an error.
  if (page && fresh && (!problem || document.getElementById("problem"))) {
    stale.hidden = true;
    keepPlaces(page);
    morph(main, fresh);
    document.title = page.title;
  } else {
    const text = `This page is out of date. ${problem?.textContent ?? "The console, or the CA, does not answer. If the console has stopped, start it again and open its new address."}`;
    if (stale.textContent !== text) stale.textContent = text; // A screen reader announces every assignment.
    stale.hidden = false;
  }
  if (places() !== before) holdButtons();
}

// XMLHttpRequest parses the page itself, so no text is ever made into markup here.
function refresh() {
  const request = new XMLHttpRequest();
  request.open("GET", location.href);
  request.timeout = answerWithin;
  request.responseType = "document";
  request.onloadend = () => {
    setTimeout(refresh, refreshEvery);
    show(request.responseXML);
  };
  request.send();
}

holdButtons(); // After a decision, the next request's buttons are where the last one's were.
setTimeout(refresh, refreshEvery);
