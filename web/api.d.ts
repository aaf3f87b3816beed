// The parts of the API's replies that the page reads. docs/api.md explains each field.

type View = import("preact").ComponentChildren;
type Params = Record<string, string | number | null | undefined>;
type Level = "large" | "big" | "critical";
type RuleFields = Record<string, string | number | boolean | string[]>;

/** What every view is given. */
interface Page {
  params: Record<string, string>;
  overview: Overview | null;
  canChange: boolean;
}

interface Client {
  addr: string;
  name: string | null;
  library: string | null;
  library_version: string | null;
  user: string;
}
interface Share extends Client {
  requests: number;
}
interface Group {
  name: string;
  owner: string | null;
}
interface Advice {
  text: string;
  remedy: { purpose: string; rule: RuleFields; command: string } | null;
}
interface Period {
  at: string;
  seconds: number;
  requests: number;
  bytes: number;
}
interface Traffic {
  requests: number;
  bytes_in: number;
  bytes_out: number;
}
interface Known {
  certainty: "exact" | "at_least" | "estimated";
  source: string;
}
interface KeyUse {
  at: string;
  command: string;
  client: Client;
}

interface HotKey extends Traffic {
  node: string | null;
  slot: number | null;
  key: string;
  db: number;
  group: Group | null;
  level: Level | null;
  error: number;
  writes: number;
  commands: Record<string, number>;
  clients: Share[];
  since: string | null;
  history: number[];
}
interface HotReport extends Period {
  keys: HotKey[];
}

interface BigKey {
  node: string | null;
  slot: number | null;
  key: string;
  db: number;
  group: Group | null;
  type: string | null;
  level: Level | null;
  bytes: number | null;
  elements: number | null;
  memory: number | null;
  bytes_known: Known | null;
  elements_known: Known | null;
  since: string;
  has_ttl: boolean | null;
  expires_at: string | null;
  growth: {
    elements_per_second: number | null;
    bytes_per_second: number | null;
    next_level: Level | null;
    seconds_to_next_level: number | null;
  } | null;
  bytes_per_second: number | null;
  last_read: KeyUse | null;
  last_write: KeyUse | null;
}
interface BigReply {
  node: string | null;
  slot: number | null;
  command: string;
  key: string | null;
  db: number;
  bytes: number;
  elements: number;
  count: number;
  at: string;
  client: Client;
}
interface BigReport {
  at: string;
  keys: BigKey[];
  replies: BigReply[];
}

interface Family extends Traffic {
  name: string;
  owner: string | null;
  writes: number;
  hit_rate: number | null;
  largest_value: number | null;
  keys: number;
  sampled: boolean;
}
interface FamiliesReport extends Period {
  groups: Family[];
  patterns: Family[];
}

interface Caller extends Client, Traffic {
  errors: number;
  keys: { key: string; db: number }[];
}
interface CallersReport extends Period {
  callers: Caller[];
}

interface Contributor {
  key: string;
  db: number;
  tag: string | null;
  keys: number;
  requests: number;
  bytes: number;
}
interface NodeLoad {
  node: string;
  shard: string;
  id: string | null;
  port: number | null;
  slots: number | null;
  error: string | null;
  clients: number;
  requests: number;
  bytes: number;
  memory: number | null;
  hot_keys: Contributor[];
  hash_tags: Contributor[];
  big_keys: { key: string; db: number; bytes: number | null }[];
}
interface NodesReport extends Period {
  nodes: NodeLoad[];
  skew: Record<string, number> | null;
  findings: string[];
}
interface Rule {
  name: string;
  mode: "enforce" | "shadow";
  effect: string;
  keys: string[] | null;
  except: string[] | null;
  commands: string[] | null;
  clients: string[] | null;
  db: number[] | null;
  added: boolean;
  expires_at: string | null;
  weakened: string | null;
  hits: number;
  enforced: number;
  last_hit: { at: string } | null;
  hit_keys?: { key: string; db: number; hits: number }[];
  hit_clients?: Share[];
}
interface Change {
  at: string;
  action: string;
  by: string | null;
  reason: string | null;
  rule: Rule | null;
}
interface RulesReport {
  at: string;
  paused_since: string | null;
  rules: Rule[];
  changes: Change[];
}
interface Preview {
  rule: Rule;
  is_paused: boolean;
  seconds: number;
  requests: number;
  refused: number | null;
  key_count: number;
  clients: Share[];
  over_limit: BigKey[];
}

interface KeyReport {
  node: string | null;
  slot: number | null;
  at: string;
  key: string;
  db: number;
  exists: boolean | null;
  also_in: number[];
  group: Group | null;
  size: BigKey | null;
  traffic: HotKey | null;
  seconds: number;
  requests: number;
  rules: Rule[];
  paused_since: string | null;
  pattern: string | null;
  actions: Advice[];
}

interface Stall {
  node: string | null;
  slot: number | null;
  at: string;
  duration_ms: number;
  delayed_requests: number;
  cause: string;
  evidence: string | null;
  command: string | null;
  key: string | null;
  db: number | null;
  client: Client | null;
  direct_client: { addr: string | null; name: string | null } | null;
  explanation: string;
  advice: Advice | null;
}
interface StallsReport {
  threshold_ms: number;
  stalls: Stall[];
}

interface Concern {
  severity: "warning" | "page";
  summary: string;
  advice: Advice | null;
  key: string | null;
  db: number | null;
  group: Group | null;
  clearing: boolean;
  silenced: boolean;
}
interface Note extends Concern {
  kind: string | null;
  subject: string | null;
  since: string | null;
}
interface Alert extends Concern {
  id: number;
  kind: string;
  subject: string;
  started_at: string;
  resolved_at: string | null;
}
interface Silence {
  id: number;
  kind: string | null;
  subject: string | null;
  until: string;
  by: string | null;
  reason: string | null;
}
interface Delivery {
  name: string;
  format: string;
  sent: number;
  failed: number;
  error: string | null;
}
interface AlertsReport {
  at: string;
  alerts: Alert[];
  silences: Silence[];
  targets: Delivery[];
}

interface PoolUse {
  requests: number;
  batches: number;
}

interface CacheUse {
  reads: number;
  hits: number;
  hit_bytes: number;
}

interface Overview {
  is_cluster: boolean;
  savings: { seconds: number; requests: number; pool: PoolUse | null; cache: CacheUse | null };
  at: string;
  version: string;
  instance: string;
  listen: string;
  clients: number;
  attention: Note[];
  upstream: {
    address: string;
    error: string | null;
    server: string | null;
    memory: number | null;
    max_memory: number | null;
    policy: string | null;
    unknown: string | null;
  };
  traffic: Traffic & {
    seconds: number;
    errors: number;
    latency_p50_us: number | null;
    latency_p99_us: number | null;
  };
  history: { enabled: boolean; bytes: number; oldest: string | null; error: string | null };
}

interface Chart {
  from: string;
  step_seconds: number;
  series: Record<string, (number | null)[]>;
  stalls: { at: string; duration_ms: number; count: number }[];
  alerts: { at: string; kind: string; subject: string }[];
}
