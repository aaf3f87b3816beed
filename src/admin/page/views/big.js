// The biggest keys, and big replies that no one key explains.

import { useApi } from "../api.js";
import * as format from "../format.js";
import { html } from "../html.js";
import { Caller, Choice, Tag, When } from "../parts.js";
import { Table } from "../table.js";
import { keyColumns, keyId, nodeFilter, placeColumns } from "./columns.js";

const TYPES = ["all", "string", "hash", "list", "set", "zset", "stream"];

export const NO_BIG_KEYS = "No key over 10 KB or 5,000 elements has shown in traffic.";

/** @param {Known | null} known */
export const hedge = (known) => ({ exact: "", at_least: "≥ ", estimated: "~" })[known?.certainty ?? "exact"];

/** Elements a second, or a string's bytes. @param {BigKey} key */
const pace = ({ growth }) => growth?.elements_per_second ?? growth?.bytes_per_second;

/** @param {BigKey} key */
export function growth(key) {
  const amount = pace(key);
  if (!amount) return amount === 0 ? "steady" : null;
  const unit = key.growth?.elements_per_second === null ? format.bytes : format.compact;
  return `${amount > 0 ? "+" : "−"}${unit(Math.abs(amount))}/s`;
}

/** @param {BigKey} key */
export const nextLevel = ({ growth }) =>
  growth?.next_level && `${growth.next_level} in ${format.span(growth.seconds_to_next_level ?? 0)}`;

/** @param {BigKey} key */
const lastUse = ({ last_read, last_write }) =>
  last_write && last_write.at >= (last_read?.at ?? "") ? last_write : last_read;

/** @param {string} now @returns {import("./columns.js").Column<BigKey>[]} */
export function bigColumns(now) {
  return [
    ...keyColumns((/** @type {BigKey} */ key) => html`<${Tag} kind=${key.level}>${key.level}<//>`),
    { title: "Level", value: (key) => key.level, isHidden: true },
    { title: "Type", kind: "word minor", value: (key) => key.type },
    {
      title: "Size",
      exported: "Bytes",
      kind: "number",
      value: (key) => key.bytes,
      cell: (key, bytes) => hedge(key.bytes_known) + format.bytes(bytes),
    },
    {
      title: "Elements",
      kind: "number minor",
      value: (key) => key.elements,
      cell: (key, count) => hedge(key.elements_known) + format.count(count),
    },
    {
      title: "Memory",
      kind: "number least",
      value: (key) => key.memory,
      cell: (_, bytes) => format.bytes(bytes),
    },
    {
      title: "Growth",
      exported: "Growth a second",
      kind: "number",
      value: pace,
      cell: (key, amount) =>
        html`<span class=${amount > 0 ? "warm" : "faint"} title=${nextLevel(key)}>${growth(key)}</span>`,
    },
    {
      title: "TTL",
      exported: "Expires",
      kind: "number minor",
      value: (key) => key.expires_at ?? (key.has_ttl === false ? "never" : null),
      cell: (key) => (key.expires_at ? format.between(now, key.expires_at) : "none"),
    },
    { title: "Last use", kind: "word least", value: (key) => lastUse(key)?.command },
    {
      title: "From",
      kind: "caller least",
      value: (key) => [lastUse(key)].map((use) => use && format.client(use.client))[0],
      cell: (key) => html`<${Caller} client=${lastUse(key)?.client} />`,
    },
    {
      title: "Big for",
      exported: "Big since",
      kind: "number least",
      value: (key) => key.since,
      cell: (key) => format.between(key.since, now),
    },
    { title: "Owner", value: (key) => key.group?.owner, isHidden: true },
  ];
}

/** @type {import("./columns.js").Column<BigReply>[]} */
const REPLY_COLUMNS = [
  { title: "Command", kind: "word", value: (reply) => reply.command },
  ...keyColumns(),
  {
    title: "Biggest",
    exported: "Bytes",
    kind: "number",
    value: (reply) => reply.bytes,
    cell: (_, bytes) => format.bytes(bytes),
  },
  {
    title: "Elements",
    kind: "number minor",
    value: (reply) => reply.elements,
    cell: (_, count) => format.count(count),
  },
  {
    title: "Times",
    kind: "number minor",
    value: (reply) => reply.count,
    cell: (_, count) => format.count(count),
  },
  {
    title: "Caller",
    kind: "caller minor",
    value: (reply) => format.client(reply.client),
    cell: (reply) => html`<${Caller} client=${reply.client} />`,
  },
  {
    title: "Last",
    kind: "time least",
    value: (reply) => reply.at,
    cell: (reply) => html`<${When} at=${reply.at} />`,
  },
];

/** @param {Page} page */
export function Big({ params: { at, node, q = "", type = "all" }, overview }) {
  /** @type {import("../api.js").Asked<BigReport>} */
  const { data, error } = useApi("big", { at, node, type: type === "all" ? null : type });
  const tools = html`<${Choice} label="Type" name="type" value=${type} options=${TYPES} />`;
  const note = `${at && data ? `at ${format.clock(data.at)} · ` : ""}≥ at least · ~ estimated · ${format.UNKNOWN} not known`;
  /** @param {BigReply} reply */
  const replyId = (reply) => JSON.stringify([reply.command, reply.client]);
  return html` <${Table}
      title="Big keys"
      note=${note}
      columns=${[...bigColumns(data?.at ?? ""), ...placeColumns(overview)]}
      rows=${data?.keys}
      id=${keyId}
      error=${error}
      empty=${NO_BIG_KEYS.replace("key", type === "all" ? "key" : type)}
      tools=${[nodeFilter(node), tools]}
      filter=${q}
    />
    ${data?.replies.length
      ? html`<${Table}
          title="Big replies"
          note="that no one big key explains"
          columns=${[...REPLY_COLUMNS, ...placeColumns(overview)]}
          rows=${data.replies}
          id=${replyId}
        />`
      : null}`;
}
