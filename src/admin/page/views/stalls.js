// The times that Redis kept everyone waiting.

import { Advise } from "../actions.js";
import { useApi } from "../api.js";
import * as format from "../format.js";
import { html } from "../html.js";
import { Caller, KeyLink, Tag, When } from "../parts.js";
import { Table } from "../table.js";
import { placeColumns } from "./columns.js";

/** @param {Stall} stall */
export const stallId = (stall) => `${stall.at} ${stall.node}`;

/** @param {Stall} stall */
function culprit({ cause, evidence, command, key, db, at }) {
  const isGuess = evidence === "traffic" && cause !== "proxy";
  return html`<div class="named">
    ${cause !== "command" && html`<${Tag}>${format.words(cause)}<//>`}
    ${command && html`<b class="command">${command}</b>`}
    ${key !== null && html`<${KeyLink} name=${key} db=${db} at=${format.moment(format.seconds(at) - 1)} />`}
    ${isGuess && html`<${Tag}>probably<//>`}
  </div>`;
}

/** @param {Stall} stall */
function sender({ client, direct_client: direct }) {
  return client
    ? format.client(client)
    : direct && [direct.name, direct.addr ?? "local socket"].filter(Boolean).join("@");
}

/** @type {import("./columns.js").Column<Stall>[]} */
export const STALL_COLUMNS = [
  {
    title: "When",
    kind: "time",
    value: (stall) => stall.at,
    cell: (stall) => html`<${When} at=${stall.at} />`,
  },
  {
    title: "For",
    exported: "Milliseconds",
    kind: "number short",
    value: (stall) => stall.duration_ms,
    cell: (_, millis) => html`<span class=${millis > 100 && "hot"}>${format.latency(millis * 1000)}</span>`,
  },
  { title: "Cause", kind: "wide", value: (stall) => stall.cause, cell: culprit },
  { title: "Command", value: (stall) => stall.command, isHidden: true },
  { title: "Key", value: (stall) => stall.key, isHidden: true },
  {
    title: "Caller",
    kind: "caller minor",
    value: sender,
    cell: (stall, text) =>
      stall.client ? html`<${Caller} client=${stall.client} />` : html`<bdi>${text}</bdi>`,
  },
  {
    title: "Waited",
    exported: "Requests that waited",
    kind: "number short minor",
    value: (stall) => stall.delayed_requests,
    cell: (_, count) => format.count(count),
  },
  { title: "Explanation", value: (stall) => stall.explanation, isHidden: true },
];

/** @param {StallsReport | null} report */
export const noStalls = (report) =>
  `Redis has not kept everyone waiting for ${report?.threshold_ms} ms or more.`;

/** @param {Page} page */
export function Stalls({ params: { at, q = "" }, canChange, overview }) {
  /** @type {import("../api.js").Asked<StallsReport>} */
  const { data, error } = useApi("stalls", { at });
  /** A run of like stalls is explained once. @param {Stall} stall */
  const detail = (stall) => {
    const before = data?.stalls[data.stalls.indexOf(stall) - 1];
    if (
      before?.cause === stall.cause &&
      before.command === stall.command &&
      before.key === stall.key &&
      before.node === stall.node
    )
      return null;
    return html`<p>${stall.explanation}</p>
      ${stall.advice && html`<${Advise} advice=${stall.advice} canChange=${canChange} />`}`;
  };
  const note =
    data && `${data.threshold_ms} ms or more${at ? `, before and around ${format.clock(at)}` : ""}`;
  return html`<${Table}
    title="Stalls"
    note=${note}
    columns=${[...STALL_COLUMNS, ...placeColumns(overview)]}
    rows=${data?.stalls}
    id=${stallId}
    error=${error}
    empty=${noStalls(data)}
    filter=${q}
    detail=${detail}
  />`;
}
