// The keys with the most traffic.

import { useApi } from "../api.js";
import * as format from "../format.js";
import { html } from "../html.js";
import { Caller, Sparkline, Tag, period, ranking } from "../parts.js";
import { Table } from "../table.js";
import { keyColumns, keyId, nodeFilter, placeColumns, trafficColumns } from "./columns.js";

/** @param {Overview | null} overview */
export const noTraffic = (overview) =>
  overview?.upstream.error
    ? "No key was used in this time: Redis is not available."
    : `No key was used in this time. Do your apps connect to the proxy, on ${overview?.listen}?`;

/** @param {HotKey} key @param {string} now */
export const busyFor = (key, now) => (key.since ? format.between(key.since, now) : "over 5m");

/** @param {HotReport | null} report @param {string} by @returns {import("./columns.js").Column<HotKey>[]} */
export function hotColumns(report, by) {
  /** @param {HotKey} key */
  const mix = (key) =>
    format
      .ranked(key.commands)
      .slice(0, 2)
      .map(([name, requests], _, all) =>
        all.length > 1 ? `${name} ${format.percent(requests, key.requests)}` : name,
      )
      .join(", ");
  /** @param {HotKey} key */
  const tags = ({ level, group }) => [
    level && html`<${Tag} kind=${level}>${level}<//>`,
    group && html`<${Tag}>${group.name}<//>`,
  ];
  return [
    ...keyColumns(tags),
    { title: "Trend", kind: "trend minor", cell: (key) => html`<${Sparkline} values=${key.history} />` },
    ...trafficColumns(report, by),
    { title: "Requests", value: (key) => key.requests, isHidden: true },
    { title: "May be more by", value: (key) => key.error, isHidden: true },
    { title: "Commands", kind: "text minor", value: (key) => mix(key) || null },
    {
      title: "Top caller",
      kind: "caller minor",
      value: (key) => key.clients[0] && format.client(key.clients[0]),
      cell: (key) =>
        html`<${Caller} client=${key.clients[0]} />${key.clients.length > 1 &&
          html`${" "}<span class="faint">+${key.clients.length - 1}</span>`}`,
    },
    {
      title: "Busy for",
      exported: "Busy since",
      kind: "number least",
      value: (key) => key.since ?? "",
      cell: (key) => busyFor(key, report?.at ?? ""),
    },
    { title: "Owner", value: (key) => key.group?.owner, isHidden: true },
  ];
}

/** @param {Page} page */
export function Hot({ params, overview }) {
  const { by, query, tools } = ranking(params);
  /** @type {import("../api.js").Asked<HotReport>} */
  const { data, error } = useApi("hot", { ...query, node: params.node });
  return html`<${Table}
    title="Hot keys"
    note=${period(data, params.at)}
    columns=${[...hotColumns(data, by), ...placeColumns(overview)]}
    rows=${data?.keys}
    id=${keyId}
    error=${error}
    empty=${params.node ? "No key of this node was used in this time." : noTraffic(overview)}
    tools=${[nodeFilter(params.node), tools]}
    filter=${params.q ?? ""}
  />`;
}
