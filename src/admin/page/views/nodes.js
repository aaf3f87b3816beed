// A Cluster's nodes, and the keys and hash tags that load them unevenly.

import { useApi } from "../api.js";
import * as format from "../format.js";
import { html } from "../html.js";
import { Card, Facts, KeyLink, Share, Tag, period, ranking } from "../parts.js";
import { link } from "../route.js";
import { Table } from "../table.js";

/** @param {NodeLoad} node */
const isPrimary = (node) => node.node === node.shard;

/** @param {NodeLoad} node */
export const nodeId = (node) => node.id ?? node.node;

/** @param {Contributor} one */
function contributor({ key, db, tag, keys }) {
  if (tag === null && keys === 1) return html`<${KeyLink} name=${key} db=${db} />`;
  const pattern = tag === null ? null : `{${tag}}`;
  return html`~${format.count(keys)} keys tagged${" "}
  ${pattern
    ? html`<a class="key" href=${link("hot", { q: pattern })}><bdi>${format.shorten(pattern, 48)}</bdi></a>`
    : html`like <${KeyLink} name=${key} db=${db} />`}`;
}

/** @param {View[]} items */
const inline = (items) => (items.length ? items.flatMap((item, place) => [place ? " · " : "", item]) : null);

/** @param {NodesReport | null} report @param {"requests" | "bytes"} by @returns {import("./columns.js").Column<NodeLoad>[]} */
export function nodeColumns(report, by) {
  const seconds = report?.seconds || 1;
  return [
    {
      title: "Node",
      kind: "wide",
      value: (node) => node.node,
      cell: (node, name) =>
        html`<div class="named">
          ${!isPrimary(node) && html`<span class="faint">↳</span>`}
          <a href=${link("hot", { node: node.shard })} title="Its hot keys">${name}</a>
          ${!isPrimary(node) && html`<${Tag}>replica<//>`} ${node.error && html`<${Tag} kind="page">down<//>`}
        </div>`,
    },
    { title: "Primary", value: (node) => node.shard, isHidden: true },
    {
      title: "Requests/s",
      kind: "number",
      value: (node) => node.requests / seconds,
      cell: (_, rate) => format.rate(rate),
    },
    {
      title: "Bytes/s",
      kind: "number minor",
      value: (node) => node.bytes / seconds,
      cell: (_, rate) => format.bytes(rate),
    },
    {
      title: "Share",
      exported: `Share of ${by}`,
      kind: "number gauge",
      value: (node) => node[by] / (report?.[by] || 1),
      cell: (_, share) => html`<${Share} part=${share} whole=${1} />`,
    },
    {
      title: "Memory",
      kind: "number minor",
      value: (node) => node.memory,
      cell: (_, bytes) => format.bytes(bytes),
    },
    {
      title: "Slots",
      kind: "number minor",
      value: (node) => (isPrimary(node) ? node.slots : null),
      cell: (_, count) => format.count(count),
    },
    {
      title: "Clients",
      kind: "number least",
      value: (node) => node.clients,
      cell: (_, count) => format.count(count),
    },
    { title: "Our port", kind: "number least", value: (node) => node.port },
  ];
}

/** @param {NodesReport | null} report @param {"requests" | "bytes"} by @param {NodeLoad} node */
function causes(report, by, node) {
  const shard = report?.nodes.filter((other) => other.shard === node.shard) ?? [];
  const whole = shard.reduce((sum, other) => sum + other[by], 0);
  const busiest = [...node.hash_tags, ...node.hot_keys].toSorted((a, b) => b[by] - a[by]).slice(0, 3);
  const hottest = busiest.map(
    (one) => html`${contributor(one)} ${format.percent(Math.min(one[by], whole), whole)}`,
  );
  const biggest = node.big_keys
    .slice(0, 3)
    .map(
      ({ key, db, bytes }) =>
        html`<${KeyLink} name=${key} db=${db} /> ${bytes !== null && format.bytes(bytes)}`,
    );
  if (!node.error && !hottest.length && !biggest.length) return null;
  const all = html`<a href=${link("big", { node: node.shard })}>all</a>`;
  /** @type {[string, View][]} */
  const rows = [
    ["Trouble", node.error && html`<span class="hot">${node.error}</span>`],
    ["Hottest", inline(hottest)],
    ["Biggest", inline(biggest.length ? [...biggest, all] : [])],
  ];
  return html`<${Facts} rows=${rows} />`;
}

/** @param {Page} page */
export function Nodes({ params }) {
  const { query, tools, ...ranked } = ranking(params);
  const by = ranked.by === "bytes" ? "bytes" : "requests";
  /** @type {import("../api.js").Asked<NodesReport>} */
  const { data, error } = useApi("nodes", query);
  const ratios = Object.entries(data?.skew ?? {}).filter(([, ratio]) => ratio !== null);
  const note = ratios.map(([measure, ratio]) => `${measure} ${ratio.toFixed(1)}×`).join(" · ");
  return html`${data?.skew &&
    html`<${Card}
      title=${html`Skew <small>${note && `the fullest shard against the average: ${note}`}</small>`}
    >
      ${data.findings.length
        ? data.findings.map((finding) => html`<p class="finding"><bdi>${finding}</bdi></p>`)
        : html`<p class="faint">No shard stands out.</p>`}
    <//>`}
    <${Table}
      title="Nodes"
      note=${period(data, params.at)}
      columns=${nodeColumns(data, by)}
      rows=${data?.nodes}
      id=${nodeId}
      error=${error}
      empty="No node is known. The overview says why."
      tools=${tools}
      filter=${params.q ?? ""}
      detail=${(/** @type {NodeLoad} */ node) => causes(data, by, node)}
    />`;
}
