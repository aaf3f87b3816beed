// Everything that is known of one key, and what to do about it.

import { Advise, offerRule } from "../actions.js";
import { useApi } from "../api.js";
import * as format from "../format.js";
import { html } from "../html.js";
import { Caller, Card, Copy, Empty, Facts, Share, Tag, Waiting, When } from "../parts.js";
import { link } from "../route.js";
import { Table } from "../table.js";
import { Timeline, useChart, useSizes } from "../time.js";
import { growth, hedge, nextLevel } from "./big.js";
import { callerId } from "./callers.js";
import { allBytes } from "./columns.js";
import { busyFor } from "./hot.js";
import { Notes } from "./notes.js";
import { ruleColumns, ruleId } from "./rules.js";
import { STALL_COLUMNS, stallId } from "./stalls.js";

/** @type {Record<string, string>} */
const SOURCES = {
  request: "from a write",
  reply: "from a reply",
  length: "from a length that Redis returned",
  probe: "asked of Redis",
};

/** @param {Page} page */
export function Key(page) {
  const { params, canChange } = page;
  const { key = "", db = "0", at } = params;
  /** @type {import("../api.js").Asked<KeyReport>} */
  const { data: report, error } = useApi("key", { key, db, at });
  /** @type {import("../api.js").Asked<StallsReport>} */
  const { data: stalls } = useApi("stalls", { key, at, limit: 5 }, 3);
  const timeline = useChart(page, { key, db });
  const sizes = useSizes(timeline, { key, db });
  const { size, traffic, pattern, group } = report ?? {};
  const scope = pattern && { keys: [pattern], ...(db !== "0" && { db }) };
  const offered = [stalls?.stalls[0]?.advice, ...(report?.actions ?? [])].filter((advice) => advice != null);
  const advice = [
    ...new Map(offered.map((advice) => [advice.remedy?.command ?? advice.text, advice])).values(),
  ];
  const notes =
    page.overview?.attention.filter(
      (note) => note.kind && note.key === report?.key && String(note.db) === db,
    ) ?? [];
  /** @param {string} name @param {string} label @param {string} color */
  const line = (name, label, color) => [{ name, label, color }];
  const isCollection = sizes.chart?.series.elements.some((count) => count !== null);
  const sizeChart = isCollection
    ? { key: "elements", lines: line("elements", "Elements", "--fourth"), unit: format.compact }
    : { key: "bytes", lines: line("bytes", "Size", "--fourth"), unit: format.bytes, isBinary: true };
  return html` <div class="heading">
      <h1><bdi class="key">${report?.key ?? key}</bdi></h1>
      <div class="tools">
        <${Tag}>db ${db}<//>
        ${page.overview?.is_cluster &&
        report?.node &&
        html`<${Tag}>${report.node}${report.slot !== null && `, slot ${report.slot}`}<//>`}
        ${size?.type && html`<${Tag}>${size.type}<//>`}
        ${size?.level && html`<${Tag} kind=${size.level}>${size.level}<//>`}
        ${group && html`<${Tag}>${group.name}${group.owner && `, owned by ${group.owner}`}<//>`}
        <${Copy} text=${key}>Copy the name<//>
        ${canChange &&
        scope &&
        html`<button class="primary" onClick=${() => offerRule(scope)}>Add a temporary rule…</button>`}
      </div>
    </div>
    ${notes.length > 0 &&
    html`<${Card} title="Alerts about it now" kind="flush"
      ><${Notes}
        notes=${notes.map((note) => ({ ...note, advice: null }))}
        canChange=${canChange}
        canSilence=${canChange}
    /><//>`}
    <div class="charts three">
      <${Card}
        title="Requests a second"
        tools=${report &&
        traffic &&
        html`<b class="figure">${format.rate(traffic.requests / report.seconds)}</b>`}
      >
        <${Timeline}
          timeline=${timeline}
          lines=${line("requests_per_second", "Requests/s", "--accent")}
          unit=${format.compact}
        />
      <//>
      <${Card}
        title="Bytes a second"
        tools=${report &&
        traffic &&
        html`<b class="figure">${format.bytes(allBytes(traffic) / report.seconds)}</b>`}
      >
        <${Timeline}
          timeline=${timeline}
          lines=${line("bytes_per_second", "Bytes/s", "--second")}
          unit=${format.bytes}
          isBinary
        />
      <//>
      <${Card} title=${isCollection ? "Elements" : "Size"}>
        <${Timeline}
          timeline=${sizes}
          ...${sizeChart}
          empty="It was not among the biggest keys in this time."
        />
      <//>
    </div>
    ${!report
      ? html`<section class="card"><${Waiting} error=${error} /></section>`
      : html` <div class="pair">
            <${Card} title="What to do">
              ${advice.map((advice) => html`<${Advise} advice=${advice} canChange=${canChange} />`)}
              ${!advice.length && html`<${Empty}>Nothing: it is neither hot nor big.<//>`}
            <//>
            <${Card} title=${html`Size and use <small>${at && `at ${format.clock(report.at)}`}</small>`}
              ><${Size} report=${report} isPast=${Boolean(at)}
            /><//>
          </div>
          ${traffic && html`<${Users} traffic=${traffic} seconds=${report.seconds} />`}
          ${stalls?.stalls.length
            ? html`<${Table}
                title="Stalls that it caused"
                columns=${STALL_COLUMNS}
                rows=${stalls.stalls}
                id=${stallId}
              />`
            : null}
          ${report.rules.length
            ? html`<${Table}
                title="Rules on it"
                note="with their results on all keys"
                columns=${ruleColumns(report.at, report.paused_since !== null, canChange && !at)}
                rows=${report.rules}
                id=${ruleId}
                isBrief
              />`
            : null}`}`;
}

/** @param {{report: KeyReport, isPast: boolean}} props */
function Size({ report, isPast }) {
  const { size, traffic, at, exists, also_in } = report;
  /** @param {number | null | undefined} value @param {(value: number) => string} unit @param {Known | null | undefined} known */
  const measure = (value, unit, known) =>
    value != null &&
    known &&
    html`${hedge(known)}${unit(value)}
      <span class="faint">${known.certainty.replace("_", " ")}, ${SOURCES[known.source]}</span>`;
  /** @param {KeyUse | null | undefined} use */
  const used = (use) =>
    use && html`${use.command} by <${Caller} client=${use.client} />, ${format.between(use.at, at)} ago`;
  const missing = isPast
    ? "Not recorded: it was not among the biggest keys."
    : exists === false
      ? "It does not exist."
      : "Not known: traffic has not shown it to be big, and Redis could not be asked.";
  /** @type {[string, View][]} */
  const rows = [
    ["Size", size ? measure(size.bytes, format.bytes, size.bytes_known) : missing],
    ["Elements", measure(size?.elements, format.count, size?.elements_known)],
    [
      "Memory",
      size?.memory != null &&
        html`~${format.bytes(size.memory)} <span class="faint">as Redis estimates</span>`,
    ],
    ["Growth", size && ([growth(size), nextLevel(size)].filter(Boolean).join(", ") || null)],
    [
      "Expires",
      size?.expires_at
        ? `in ${format.between(at, size.expires_at)}`
        : size?.has_ttl === false && "never: it has no TTL",
    ],
    ["Big since", size?.level && html`<${When} at=${size.since} />`],
    [
      "Traffic",
      traffic
        ? `${format.percent(traffic.requests, report.requests)} of all requests, ${format.percent(traffic.writes, traffic.requests)} writes; this busy for ${busyFor(traffic, at)}`
        : "Not among the busiest keys.",
    ],
    ["Last read", used(size?.last_read)],
    ["Last write", used(size?.last_write)],
    [
      "Also in",
      also_in.length > 0 &&
        also_in.map((db) => html`<a href=${link("key", { key: report.key, db })}>db ${db}</a>${" "}`),
    ],
  ];
  return html`<${Facts} rows=${rows} />`;
}

/** @param {{traffic: HotKey, seconds: number}} props */
function Users({ traffic, seconds }) {
  /** @type {import("./columns.js").Column<{requests: number}>[]} */
  const shares = [
    {
      title: "Requests/s",
      kind: "number",
      value: (row) => row.requests / seconds,
      cell: (_, rate) => format.rate(rate),
    },
    {
      title: "Share",
      kind: "number gauge",
      value: (row) => row.requests / (traffic.requests || 1),
      cell: (_, share) => html`<${Share} part=${share} whole=${1} />`,
    },
  ];
  const commands = format.ranked(traffic.commands).map(([name, requests]) => ({ name, requests }));
  /** @param {{name: string}} command */
  const name = (command) => command.name;
  const caller = {
    title: "Caller",
    kind: "wide",
    value: format.client,
    cell: (/** @type {Client} */ client) => html`<${Caller} client=${client} />`,
  };
  const [note, empty] = [`over ${format.span(seconds)}`, "None was recorded."];
  return html`<div class="pair">
    <${Table}
      title="Callers"
      note=${note}
      columns=${[caller, ...shares]}
      rows=${traffic.clients}
      id=${callerId}
      empty=${empty}
    />
    <${Table}
      title="Commands"
      note=${note}
      columns=${[{ title: "Command", kind: "wide", value: name }, ...shares]}
      rows=${commands}
      id=${name}
      empty=${empty}
    />
  </div>`;
}
