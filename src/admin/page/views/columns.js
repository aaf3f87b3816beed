// Columns that several tables have.

import * as format from "../format.js";
import { html } from "../html.js";
import { KeyLink, Share } from "../parts.js";
import { change } from "../route.js";

/** @template Row @typedef {import("../table.js").Column<Row>} Column */

/** @param {{key: string | null, db: number | null}} row */
export const keyId = ({ key, db }) => `${db} ${key}`;

/** @param {Traffic} row */
export const allBytes = (row) => row.bytes_in + row.bytes_out;

/** @template {{key: string | null, db: number | null}} Row @param {(row: Row) => View} [tags] @returns {Column<Row>[]} */
export function keyColumns(tags) {
  return [
    {
      title: "Key",
      kind: "wide",
      value: (row) => row.key,
      cell: (row, key) =>
        html`<div class="named"><${KeyLink} name=${key} db=${row.db} />${tags?.(row)}</div>`,
    },
    { title: "Database", value: (row) => row.db, isHidden: true },
  ];
}

/** Only a Cluster has these. @template {{node: string | null, slot: number | null}} Row @param {Overview | null} overview @returns {Column<Row>[]} */
export function placeColumns(overview) {
  if (!overview?.is_cluster) return [];
  return [
    {
      title: "Node",
      kind: "node minor",
      value: (row) => row.node,
      cell: (_, node) => html`<span title=${node}>${node}</span>`,
    },
    { title: "Slot", kind: "number short least", value: (row) => row.slot },
  ];
}

/** Shows that a table has only one node's keys, and ends that. @param {string | undefined} node */
export const nodeFilter = (node) =>
  node && html`<button onClick=${() => change({ node: null })} title="Show all nodes">On ${node} ✕</button>`;

/** The two rates, and the share of the one that is ranked by. @param {Period | null} report @param {string} by @returns {Column<Traffic & {sampled?: boolean}>[]} */
export function trafficColumns(report, by) {
  const seconds = report?.seconds || 1;
  const [part, whole] =
    by === "bytes"
      ? [allBytes, report?.bytes]
      : [(/** @type {Traffic} */ row) => row.requests, report?.requests];
  /** @param {{sampled?: boolean}} row */
  const about = (row) => (row.sampled ? "~" : "");
  return [
    {
      title: "Requests/s",
      kind: `number ${by === "bytes" ? "minor" : ""}`,
      value: (row) => row.requests / seconds,
      cell: (row, rate) => about(row) + format.rate(rate),
    },
    {
      title: "Bytes/s",
      kind: `number ${by === "bytes" ? "" : "minor"}`,
      value: (row) => allBytes(row) / seconds,
      cell: (row, rate) => about(row) + format.bytes(rate),
    },
    {
      title: "Share",
      exported: `Share of ${by}`,
      kind: "number gauge",
      value: (row) => part(row) / (whole || 1),
      cell: (_, share) => html`<${Share} part=${share} whole=${1} />`,
    },
  ];
}

/** @template Row @param {Column<Row>[]} columns @param {string[]} titles */
export const only = (columns, titles) => columns.filter(({ title }) => titles.includes(title));
