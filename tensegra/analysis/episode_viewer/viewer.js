
// The episode viewer. `record.py` makes the recordings: a frame for each microstep, and a last one for the end.

const recordings = JSON.parse(document.getElementById("recordings").textContent);
const part = id => document.getElementById(id);
let recording, graph, now, chosen;

const nameOf = node => recording.nodes[node].name;
const turningPoint = () => recording.blamed?.[0] ?? recording.first_error;
const lookOf = one => one.error ?? (one.verdict && one.verdict !== "admitted" ? "rejected" : "proposes");

/** A short definition in terms of other candidates fits in the graph. */
function heading(node) {
  const {name, definition} = recording.nodes[node];
  return definition && recording.inline ? `${name} = ${definition}` : name;
}

function table(parent, header, rows, looks = "") {
  // A column that no row fills is left out.
  const used = header.map((_, column) => rows.some(row => row.cells[column])), kept = cells => cells.filter((_, c) => used[c]);
  const made = element(parent, "table", {class: looks}), head = element(element(made, "thead"), "tr"), body = element(made, "tbody");
  for (const text of kept(header)) element(head, "th", {}, text);
  for (const {cells, look} of rows) {
    const row = element(body, "tr", {class: look ?? ""});
    kept(cells).forEach((text, column) => element(row, "td", {"data-column": kept(header)[column]}, text ?? ""));
  }
}

function bars(parent, title, entries) {
  element(parent, "h3", {}, title);
  const known = entries.map(([, value]) => value).filter(value => value !== null);
  const low = Math.min(0, ...known), high = Math.max(...known), span = (low >= 0 && high <= 1 ? 1 : high - low) || 1;
  const made = element(parent, "table");
  for (const [label, value] of entries) {
    const row = element(made, "tr");
    element(row, "td", {}, label);
    element(row, "td", {class: "number"}, value ?? "");
    element(element(row, "td", {class: "meter"}), "i").style.width = `${(100 * ((value ?? low) - low)) / span}%`;
  }
}

function valuesAt(microstep) {
  return new Map(recording.frames.slice(0, microstep + 1).flatMap(frame => frame.values).map(([node, ...texts]) => [node, texts]));
}

function showMoment(frame, values, flat) {
  const pane = part("moment"), say = (title, text) => (element(pane, "h3", {}, title), element(pane, "p", {}, text));
  const valueOf = node => values.get(node)?.[0];
  pane.replaceChildren();
  if (flat && values.size) say("State", [...values.values()].flat().join(" "));
  if (now === recording.frames.length - 1) return say("End", recording.metrics.join(", "));
  if (frame.returns.length) {
    say("Returns that arrive", frame.returns.map(([node, fate]) =>
      nameOf(node) + (valueOf(node) ? ` = ${valueOf(node)}` : "") + (fate && ` (${fate} on the way)`)).join("; "));
  }
  element(pane, "h3", {}, flat ? "Action" : "Proposals");
  const order = one => (one.error ? -1000 : 0) + recording.listed.indexOf(one.candidate);
  const rows = [...frame.decisions].sort((one, other) => order(one) - order(other)).map(one => ({
    look: lookOf(one),
    cells: [
      flat ? "" : nameOf(one.candidate), one.proposal || "nothing", one.readiness?.toFixed(2), one.verdict,
      one.error && one.oracle !== undefined && (one.oracle === one.proposal ? "the same" : one.oracle || "nothing yet"),
    ],
  }));
  if (rows.length) table(pane, ["Candidate", "Proposal", "Readiness", "Verdict", "Oracle"], rows, "cards");
  element(pane, "p", {class: "aside"}, `${rows.length ? "" : "None. "}Reward ${frame.reward}.${frame.stop ? " The episode stops." : ""}`);
  if (chosen !== null) {
    const read = frame.attention.filter(([query]) => query === chosen).map(([, key, weight]) => [nameOf(key), weight]);
    if (read.length) bars(pane, `What ${nameOf(chosen)} attends to`, read);
    else say(`What ${nameOf(chosen)} attends to`, "No attention of it is recorded at this microstep.");
  }
}

function show(microstep) {
  const last = recording.frames.length - 1;
  now = Math.max(0, Math.min(last, microstep));
  const frame = recording.frames[now], values = valuesAt(now), flat = graph === null;
  const acts = new Map(frame.decisions.map(one => [one.candidate, lookOf(one)])), returns = new Map(frame.returns);
  part("slider").value = now;
  part("position").value = now < last ? `microstep ${now} of 0–${last - 1}` : "the end";
  // A button that was really disabled would lose the focus, and with it the viewer's keys.
  part("back").setAttribute("aria-disabled", now === 0);
  part("forward").setAttribute("aria-disabled", now === last);
  showMoment(frame, values, flat);

  const listing = part("listing"), texts = node => values.get(node) ?? ["", ""], scrolled = listing.scrollTop;
  listing.replaceChildren();
  for (const [title, entries] of Object.entries(frame.bars)) bars(listing, title, entries);
  if (flat) return;
  const described = recording.listed.filter(node => recording.nodes[node].definition || texts(node)[1]);
  if (described.length) {
    element(listing, "h3", {}, "Candidates");
    table(listing, ["Name", "Definition", "Holds", "Hidden truth"], described.map(node => (
      {look: acts.get(node), cells: [nameOf(node), recording.nodes[node].definition, ...texts(node)]})));
    listing.scrollTop = scrolled;
  }
  graph.show(now, node => {
    const [value, flaw] = texts(node);
    const flags = {holds: value, flawed: flaw, returned: returns.has(node), tampered: returns.get(node), chosen: node === chosen};
    const classes = [acts.get(node) ?? "", ...Object.keys(flags).filter(flag => flags[flag])];
    return {classes, value, tip: [nameOf(node), recording.nodes[node].definition, value, flaw].filter(Boolean).join("\n")};
  }, part("show-attention").checked ? frame.attention.filter(([query]) => chosen === null || query === chosen) : []);
  if (chosen !== null || acts.size) reveal(graph.central());
}

function tellStory() {
  const story = part("story"), {blamed, first_error: first, finding} = recording;
  story.replaceChildren();
  if (recording.failed !== null) element(story, "b", {class: recording.failed ? "bad" : "good"}, recording.failed ? "Failed. " : "Succeeded. ");
  const found = Object.entries(finding).map(([name, value]) => `${name[0].toUpperCase()}${name.slice(1)}: ${value}. `);
  if (blamed) found.push(`The audit blames ${blamed.slice(1).map(nameOf).join(", ") || "the decision"} at microstep ${blamed[0]}. `);
  if (!recording.oracle) found.push(`This environment has no oracle, so ${blamed ? "only the audit judges a decision" : "no decision is judged"}.`);
  else if (first === null) found.push("The oracle finds no error.");
  else if (first !== blamed?.[0]) found.push(`The first error against the oracle is at microstep ${first}.`);
  story.append(...found);
}

function load(index) {
  recording = recordings[index];
  chosen = null;
  recording.inline = recording.edges.length > 0 && recording.edges.every(([reader, read]) => recording.nodes[reader].definition.includes(nameOf(read)));
  const flat = recording.nodes.length === 1, last = recording.frames.length - 1;
  const choose = (node, toggle) => ((chosen = toggle && chosen === node ? null : node), show(now));
  if (part("graph").contains(document.activeElement)) part("viewer").focus({preventScroll: true}); // Its boxes go.
  graph = flat ? null : new Graph(part("graph"), recording, heading, choose);
  part("stage").hidden = part("key").hidden = flat;
  part("attending").hidden = !recording.frames.some(frame => frame.attention.length);
  part("episode").selectedIndex = index;
  part("slider").max = last;
  part("to-error").setAttribute("aria-disabled", turningPoint() === null);
  part("marks").replaceChildren();
  for (const [microstep, frame] of recording.frames.entries()) {
    if (microstep === turningPoint() || frame.decisions.some(one => one.error === "wrong")) {
      element(part("marks"), "i").style.left = `${(100 * microstep) / last}%`;
    }
  }
  tellStory();
  show(turningPoint() ?? 0);
}

/** Scrolls the stage, and never the page. */
function reveal(node) {
  if (!node) return;
  const stage = part("stage"), box = node.getBoundingClientRect(), frame = stage.getBoundingClientRect();
  if (box.left >= frame.left && box.right <= frame.right && box.top >= frame.top && box.bottom <= frame.bottom) return;
  stage.scrollBy((box.left + box.right - frame.left - frame.right) / 2, (box.top + box.bottom - frame.top - frame.bottom) / 2);
}

// The address is `#episode=NAME&microstep=N`. Each episode that is picked is an entry in the history, and stepping
// changes that entry. An entry whose address is that of a section keeps the viewer's place as its state.

const place = () => new URLSearchParams({episode: recording.address, microstep: now}).toString();
const remember = () => history.state === place() || history.replaceState(place(), "", `#${place()}`);

function pick(index) {
  load(index);
  history.pushState(place(), "", `#${place()}`);
}

function followAddress() {
  const named = location.hash.startsWith("#episode="), arrived = history.state === null;
  const wanted = new URLSearchParams(named ? location.hash.slice(1) : history.state ?? "");
  const index = recordings.findIndex(one => one.address === wanted.get("episode"));
  if (index >= 0 || named || !recording) load(Math.max(0, index));
  if (index >= 0 && /^\d+$/.test(wanted.get("microstep"))) show(Number(wanted.get("microstep")));
  if (named && index < 0) part("story").prepend(`This page has no episode ${wanted.get("episode")}, so its first is shown. `);
  history.replaceState(place(), "");
  if (named && arrived) {
    part("episodes").scrollIntoView();
    part("episodes").focus();
  }
}

const another = step => pick((recordings.indexOf(recording) + step + recordings.length) % recordings.length);
const keys = {
  ArrowLeft: () => show(now - 1), ArrowRight: () => show(now + 1), Home: () => show(0), End: () => show(Infinity),
  e: () => show(recording.first_error ?? turningPoint() ?? now), n: () => another(1), p: () => another(-1),
  Escape: () => ((chosen = null), show(now)),
};

/** Keys are the viewer's while it has the focus or fills the window. Elsewhere they keep their usual meaning. */
function hasKeys() {
  const {top, bottom, height} = part("viewer").getBoundingClientRect(), seen = Math.min(bottom, innerHeight) - Math.max(top, 0);
  return seen > (part("episodes").contains(document.activeElement) ? 0 : Math.min(height, innerHeight) / 2);
}

const addresses = new Set();
for (const one of recordings) {
  const name = one.title.replace("episode ", "").match(/[\p{L}\p{N}_]+/gu)?.join("-") ?? "";
  addresses.add(one.address = addresses.has(name) ? `${name}.${addresses.size}` : name);
  const outcome = one.finding.fault ?? {true: "failed", false: "succeeded", null: one.metrics[0]}[one.failed];
  element(part("episode"), "option", {}, `${outcome} · ${one.title}`);
}
part("episode").addEventListener("change", event => pick(event.target.selectedIndex));
// Browsers limit how often the history may change, so a drag or a held key is remembered when it ends.
part("slider").addEventListener("input", event => show(Number(event.target.value)));
part("slider").addEventListener("change", remember);
part("show-attention").addEventListener("change", () => show(now));
for (const [button, key] of [["back", "ArrowLeft"], ["forward", "ArrowRight"], ["to-error", "e"]]) {
  part(button).addEventListener("click", () => (keys[key](), remember()));
}
document.addEventListener("keydown", event => {
  const act = keys[event.key.length === 1 ? event.key.toLowerCase() : event.key];
  if (!act || !hasKeys() || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  act();
  if (event.repeat) document.addEventListener("keyup", remember, {once: true});
  else remember();
});
addEventListener("popstate", followAddress);
followAddress();
