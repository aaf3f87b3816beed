// What needs attention, the traffic over time, and the heads of the main tables.

import { useApi } from "../api.js";
import * as format from "../format.js";
import { html } from "../html.js";
import { Card, Facts, Share, Tag, Waiting, period } from "../parts.js";
import { link } from "../route.js";
import { Table } from "../table.js";
import { Timeline, useChart } from "../time.js";
import { nodeColumns, nodeId } from "./nodes.js";
import { Notes } from "./notes.js";
import { NO_BIG_KEYS, bigColumns } from "./big.js";
import { allBytes, keyId, only } from "./columns.js";
import { hotColumns, noTraffic } from "./hot.js";
import { STALL_COLUMNS, noStalls, stallId } from "./stalls.js";

const ROWS = 5;
const STALLS = 3;
const NODES = 3;

/** @param {Page} page */
export function Overview(page) {
  const { at } = page.params;
  /** @type {import("../api.js").Asked<Overview>} */
  const past = useApi(at ? "overview" : null, { at });
  const overview = at ? past.data : page.overview;
  const timeline = useChart(page);
  const charts = html`<${Charts} timeline=${timeline} traffic=${overview?.traffic} />`;
  if (!overview) return [charts, html`<section class="card"><${Waiting} error=${past.error} /></section>`];
  return html`${charts}
    <div class="pair">
      <div class="stack">
        <${Attention} overview=${overview} at=${at} canChange=${page.canChange} />
        <${HotHead} ...${page} />
      </div>
      <div class="stack">
        ${overview.is_cluster && html`<${NodesHead} at=${at} />`}
        <${StallsHead} at=${at} />
        <${BigHead} at=${at} />
        <${Upstream} overview=${overview} timeline=${timeline} />
      </div>
    </div>`;
}

/** @param {{timeline: ReturnType<typeof useChart>, traffic: Overview["traffic"] | undefined}} props */
function Charts({ timeline, traffic }) {
  const seconds = traffic?.seconds || 1;
  const p99 = traffic?.latency_p99_us;
  const charts = [
    {
      title: "Requests a second",
      figure: traffic && format.rate(traffic.requests / seconds),
      unit: format.compact,
      lines: [{ name: "requests_per_second", label: "Requests/s", color: "--accent" }],
    },
    {
      title: "Bytes a second",
      figure: traffic && format.bytes(allBytes(traffic) / seconds),
      unit: format.bytes,
      isBinary: true,
      lines: [
        { name: "bytes_out_per_second", label: "Out", color: "--second" },
        { name: "bytes_in_per_second", label: "In", color: "--accent" },
      ],
    },
    {
      title: "Latency",
      namesStall: true,
      figure: p99 != null ? html`<small>p99</small> ${format.latency(p99)}` : null,
      unit: format.latency,
      lines: [
        { name: "latency_p99_us", label: "p99", color: "--third" },
        { name: "latency_p50_us", label: "p50", color: "--accent" },
      ],
    },
    {
      title: "Errors a second",
      figure: traffic && format.rate(traffic.errors / seconds),
      unit: format.compact,
      lines: [{ name: "errors_per_second", label: "Errors/s", color: "--stall" }],
    },
  ];
  return html`<div class="charts">
    ${charts.map(({ title, figure, ...plot }) => {
      const legend =
        plot.lines.length > 1 &&
        plot.lines.map(
          ({ label, color }) =>
            html`<small><i class="dot" style=${{ background: `var(${color})` }} />${label}</small>`,
        );
      return html`<${Card}
        title=${html`${title} ${legend}`}
        tools=${html`<b class="figure">${figure ?? format.UNKNOWN}</b>`}
        ><${Timeline} timeline=${timeline} ...${plot}
      /><//>`;
    })}
  </div>`;
}

/** @param {{overview: Overview, at: string | undefined, canChange: boolean}} props */
function Attention({ overview: { attention, traffic, listen }, at, canChange }) {
  const calm = traffic.requests
    ? "No alert is firing, and Redis has not stalled in five minutes."
    : `No requests are coming through. Point your apps at ${listen}.`;
  return html`<${Card}
    title=${html`Needs attention <small>${at ? `at ${format.clock(at)}` : "now"}</small>`}
    kind="flush"
  >
    ${attention.length
      ? html`<${Notes} notes=${attention} canChange=${canChange} canSilence=${canChange && !at} />`
      : html`<div class="calm">
          <b>Nothing needs attention</b>
          <p>${calm}</p>
        </div>`}
  <//>`;
}

/** @param {PoolUse} pool @param {number} sent */
const poolUse = ({ requests, batches }, sent) =>
  `${format.percent(requests, sent)} of requests shared, ${(requests / (batches || 1)).toFixed(1)} to a batch`;

/** @param {CacheUse} cache @param {number} seconds */
const cacheUse = ({ reads, hits, hit_bytes }, seconds) =>
  `${format.percent(hits, reads)} hit rate, sparing it ${format.rate(hits / seconds)} requests and ${format.bytes(hit_bytes / seconds)} a second`;

/** @param {{overview: Overview, timeline: ReturnType<typeof useChart>}} props */
function Upstream({ overview: { upstream, clients, history, savings }, timeline }) {
  const { memory, max_memory: most, error } = upstream;
  const kept = history.error
    ? "not being kept"
    : history.oldest
      ? `since ${format.clock(history.oldest)}, ${format.bytes(history.bytes)}`
      : "just begun";
  /** @type {[string, View][]} */
  const rows = [
    ["Server", upstream.server ? `${upstream.server} at ${upstream.address}` : upstream.address],
    ["Trouble", error && html`<span class="hot">${error}</span>`],
    [
      "Memory",
      memory === null
        ? `Not known: ${upstream.unknown}`
        : most
          ? html`${format.bytes(memory)} of ${format.bytes(most)} <${Share} part=${memory} whole=${most} />`
          : `${format.bytes(memory)}, with no limit`,
    ],
    ["When full", most ? upstream.policy : null],
    ["Clients", format.count(clients)],
    ["Pool", savings.pool && poolUse(savings.pool, savings.requests - (savings.cache?.hits ?? 0))],
    ["Cache", savings.cache && cacheUse(savings.cache, savings.seconds || 1)],
    ["History", history.enabled ? kept : "off"],
  ];
  return html`<${Card}
    title="Redis"
    tools=${html`<${Tag} kind=${error ? "page" : "resolved"}>${error ? "not available" : "answering"}<//>`}
    kind="upstream"
  >
    <${Facts} rows=${rows} />
    <${Timeline}
      timeline=${timeline}
      lines=${[{ name: "memory", label: "Memory", color: "--fourth" }]}
      unit=${format.bytes}
      isBinary
      height=${112}
      empty="Its memory was not known in this time."
    />
  <//>`;
}

/** @param {string} view */
const more = (view) => html`<a href=${link(view)}>See all</a>`;

/** @param {Page} page */
function HotHead({ params: { at }, overview }) {
  /** @type {import("../api.js").Asked<HotReport>} */
  const { data, error } = useApi("hot", { at, limit: ROWS });
  const columns = only(hotColumns(data, "requests"), ["Key", "Trend", "Requests/s", "Share", "Top caller"]);
  return html`<${Table}
    title="Hot keys"
    note=${period(data, at)}
    columns=${columns}
    rows=${data?.keys}
    id=${keyId}
    error=${error}
    empty=${noTraffic(overview)}
    tools=${more("hot")}
    isBrief
  />`;
}

/** @param {{at: string | undefined}} props */
function BigHead({ at }) {
  /** @type {import("../api.js").Asked<BigReport>} */
  const { data, error } = useApi("big", { at, limit: ROWS });
  const columns = only(bigColumns(data?.at ?? ""), ["Key", "Size", "Elements", "Growth"]);
  return html`<${Table}
    title="Big keys"
    columns=${columns}
    rows=${data?.keys}
    id=${keyId}
    error=${error}
    empty=${NO_BIG_KEYS}
    tools=${more("big")}
    isBrief
  />`;
}

/** @param {{at: string | undefined}} props */
function NodesHead({ at }) {
  /** @type {import("../api.js").Asked<NodesReport>} */
  const { data, error } = useApi("nodes", { at });
  const busiest = data?.nodes.toSorted(
    (a, b) => Number(!a.error) - Number(!b.error) || b.requests - a.requests,
  );
  return html`<${Table}
    title="Nodes"
    columns=${only(nodeColumns(data, "requests"), ["Node", "Requests/s", "Share"])}
    rows=${busiest?.slice(0, NODES)}
    id=${nodeId}
    error=${error}
    empty="No node is known."
    tools=${more("nodes")}
    isBrief
  />`;
}

/** @param {{at: string | undefined}} props */
function StallsHead({ at }) {
  /** @type {import("../api.js").Asked<StallsReport>} */
  const { data, error } = useApi("stalls", { at, limit: STALLS });
  const columns = only(STALL_COLUMNS, ["When", "For", "Cause", "Caller"]);
  return html`<${Table}
    title=${at ? "Stalls around then" : "Latest stalls"}
    columns=${columns}
    rows=${data?.stalls}
    id=${stallId}
    error=${error}
    empty=${noStalls(data)}
    tools=${more("stalls")}
    isBrief
  />`;
}
