"use strict";
// An episode's graph. What a candidate reads lies to its left. Text reaches the page through `append` alone.

const NODE_HEIGHT = 36, ROW = 48, GAP = 34, LETTER = 7, LONGEST = 30, STAGE = [1060, 550];

function element(parent, tag, attributes = {}, ...children) {
  const made = document.createElementNS(parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  parent.append(made);
  return made;
}

function clipped(text) {
  return text.length <= LONGEST ? text : `${text.slice(0, 8)}…${text.slice(9 - LONGEST)}`;
}

/** The candidates in columns, each in an order that keeps edges short. An edge that closes a cycle sets no column. */
function columnsOf(shown, edges) {
  const reads = new Map(shown.map(node => [node, []])), readers = new Map(shown.map(node => [node, []]));
  for (const [reader, read] of edges) {
    reads.get(reader).push(read);
    readers.get(read).push(reader);
  }
  const level = new Map();
  const visit = node => {
    if (!level.has(node)) {
      level.set(node, -1);
      level.set(node, 1 + Math.max(-1, ...reads.get(node).map(visit)));
    }
    return level.get(node);
  };
  shown.forEach(visit);
  const last = Math.max(...level.values());
  for (const [rank, node] of shown.entries()) {
    if (reads.get(node).length) continue;
    // A source goes just before its first reader. With no edges at all, the candidates make a grid.
    const next = readers.get(node).map(reader => level.get(reader) - 1);
    level.set(node, next.length ? Math.min(...next) : edges.length ? last : rank % 8);
  }
  const columns = [];
  for (const node of shown) (columns[level.get(node)] ??= []).push(node);
  const filled = columns.filter(Boolean), height = new Map();
  const settle = column => column.forEach((node, rank) => height.set(node, rank - (column.length - 1) / 2));
  filled.forEach(settle);
  for (let sweep = 0; sweep < 6; sweep++) {
    for (const column of sweep % 2 ? filled : [...filled].reverse()) {
      const pull = new Map(column.map(node => {
        const near = [...reads.get(node), ...readers.get(node)];
        return [node, near.reduce((sum, other) => sum + height.get(other), 0) / (near.length || 1)];
      }));
      settle(column.sort((one, other) => pull.get(one) - pull.get(other)));
    }
  }
  return {columns: filled, height};
}

class Graph {
  /** `heading(node)` is the first line of a node's box. `onChoose(node, toggle)` is called by click or by key. */
  constructor(svg, recording, heading, onChoose) {
    const acting = recording.frames.flatMap(frame => frame.decisions.map(one => one.candidate));
    const changing = recording.frames.flatMap(frame => frame.values.map(([node]) => node));
    // Where each box spells out its operands, a constant needs no box of its own.
    const linked = [...recording.listed, ...recording.edges.flatMap(edge => edge.slice(0, 2))];
    const boxed = new Set([...linked.filter(node => !recording.inline || recording.nodes[node].definition), ...changing, ...acting]);
    const shown = [...boxed], edges = recording.edges.filter(([reader, read]) => boxed.has(reader) && boxed.has(read));
    const letters = new Map(shown.map(node => [node, clipped(heading(node)).length]));
    for (const [node, value] of recording.frames.flatMap(frame => frame.values)) {
      if (letters.has(node)) letters.set(node, Math.max(letters.get(node), clipped(value).length));
    }
    const {columns, height} = columnsOf(shown, edges);
    const tall = ROW * Math.max(...columns.map(column => column.length)) + (columns.length > 2 ? ROW : 0);
    const width = node => 14 + LETTER * Math.max(2, letters.get(node));
    const spans = columns.map(column => Math.max(...column.map(width)));
    const gap = Math.max(GAP, Math.min(5 * GAP, (STAGE[0] - spans.reduce((sum, span) => sum + span)) / columns.length));
    let left = 6;
    this.boxes = new Map();
    for (const [place, column] of columns.entries()) {
      for (const node of column) {
        const x = left + spans[place] / 2, y = tall / 2 + ROW * height.get(node);
        this.boxes.set(node, {x, y, half: width(node) / 2, place});
      }
      left += spans[place] + gap;
    }
    const wide = left - gap + 12, fit = Math.min(1, STAGE[1] / tall);
    svg.replaceChildren();
    svg.setAttribute("viewBox", `0 0 ${wide} ${tall}`);
    Object.assign(svg.style, {width: "100%", maxWidth: `${fit * wide}px`, minWidth: `calc(var(--least-scale) * ${wide}px)`});

    this.related = new Set(recording.edges.flatMap(([reader, read]) => [`${reader} ${read}`, `${read} ${reader}`]));
    this.hidden = recording.hidden;
    this.paths = new Map();
    for (const [place, [reader, read, relation]] of recording.edges.entries()) {
      if (!boxed.has(reader) || !boxed.has(read)) continue;
      this.paths.set(place, element(svg, "path", {class: "edge", d: this.curve(reader, read)}));
      element(this.paths.get(place), "title", {}, relation);
    }
    this.attention = element(svg, "g");
    for (const [node, box] of this.boxes) {
      box.group = element(svg, "g", {transform: `translate(${box.x} ${box.y})`, role: "button"});
      box.tip = element(box.group, "title");
      element(box.group, "rect", {x: -box.half, y: -NODE_HEIGHT / 2, width: 2 * box.half, height: NODE_HEIGHT, rx: 6});
      box.heading = element(box.group, "text", {}, clipped(heading(node)));
      box.value = element(box.group, "text", {class: "value", y: 12});
      element(box.group, "circle", {cx: box.half - 2, cy: 2 - NODE_HEIGHT / 2, r: 5});
      box.group.addEventListener("click", () => onChoose(node, true));
      box.group.addEventListener("keydown", event => {
        const order = [...this.boxes.keys()], step = {ArrowDown: 1, ArrowUp: -1, Enter: 0, " ": 0}[event.key];
        if (step === undefined) return;
        event.preventDefault();
        const next = order.at((order.indexOf(node) + step) % order.length);
        onChoose(next, step === 0);
        this.boxes.get(next).group.focus();
      });
    }
  }

  /** From the side of one box to that of the other. One that skips columns bows, so as to pass between their boxes. */
  curve(from, to) {
    const one = this.boxes.get(from), other = this.boxes.get(to), side = other.x < one.x ? -1 : 1;
    const start = one.x + side * one.half, end = other.x - side * other.half, middle = (start + end) / 2;
    const level = Math.abs(one.place - other.place) > 1 && Math.abs(one.y - other.y) < ROW;
    const bow = level ? -0.9 * ROW : 0, reach = level ? side * GAP : middle - start;
    return `M${start} ${one.y}C${start + reach} ${one.y + bow} ${end - reach} ${other.y + bow} ${end} ${other.y}`;
  }

  /** The box that matters most at this microstep. */
  central() {
    const groups = [...this.boxes.values()].map(box => box.group);
    return ["chosen", "wrong", "omitted", "rejected", "proposes", "node"]
      .map(look => groups.find(group => group.classList.contains(look))).find(Boolean);
  }

  /** `looks(node)` gives its classes, its value, and its tip. */
  show(now, looks, attention) {
    const gone = flips => (flips ?? []).filter(frame => frame <= now).length % 2 === 1;
    for (const [place, path] of this.paths) path.classList.toggle("gone", gone(this.hidden.edges[place]));
    for (const [node, box] of this.boxes) {
      const {classes, value, tip} = looks(node);
      box.group.setAttribute("class", ["node", ...classes, gone(this.hidden.nodes[node]) ? "gone" : ""].join(" "));
      box.group.setAttribute("aria-pressed", classes.includes("chosen"));
      box.group.setAttribute("tabindex", -1);
      box.heading.setAttribute("y", value ? -3 : 4);
      box.value.replaceChildren(clipped(value));
      box.tip.replaceChildren(tip);
    }
    this.central()?.setAttribute("tabindex", 0); // The graph is one stop for Tab.
    this.attention.replaceChildren();
    for (const [query, key, weight] of attention) {
      if (query === key || !this.boxes.has(query) || !this.boxes.has(key)) continue;
      // Each end of an edge has half of it. Attention off the true graph, from a wrong binding, is dotted.
      const dashes = this.related.has(`${query} ${key}`) ? "48 100" : "1 2";
      element(this.attention, "path", {
        class: "attention", d: this.curve(query, key), pathLength: 100, "stroke-dasharray": dashes,
        "stroke-width": 0.5 + 3 * weight, opacity: 0.1 + 0.55 * weight,
      });
    }
  }
}
