// The parts of the API's JSON that the dashboard reads, and the shape of a page.

type Amounts = Record<string, number>;
type Query = Record<string, string | number | boolean | null | undefined>;

interface Listing<Row> {
  rows: Row[];
  total: number | null;
  next: string | null;
  /** What the listing leaves out. */
  warning?: string | null;
  /** What is wrong with the filters. */
  error?: string;
}

interface Session {
  pass: string;
  expires: string;
  token: { id: string; kind: string; user: string | null };
}

interface Sample {
  at: string;
  total: Amounts;
  used: Amounts;
  pools: Record<string, Amounts>;
}

interface Summary {
  at: string;
  history_fault: string | null;
  total: Amounts;
  used: Amounts;
  running: number;
  pending: number;
  waiting: number;
  agents: Record<string, number>;
  frameworks: Record<string, number>;
  services: Record<string, number>;
}

interface Master {
  address: string;
  state: string;
}

interface Policy {
  order: string;
  overrides: Record<string, string>;
  warnings: string[];
  file_error: string | null;
}

interface Pool {
  name: string;
  order: string;
  order_overridden: boolean;
  weight: number;
  running: number;
  queued: number;
  used: Amounts;
  demand: Amounts;
  min: Amounts;
  max: Amounts;
  fair_share: Amounts;
}

interface Framework {
  id: string;
  name: string;
  user: string;
  pool: string;
  priority: string;
  original_pool: string | null;
  original_priority: string | null;
  state: string;
  status: string;
  service: boolean;
  exit_status: number | null;
  cancelled_by: string | null;
  finished: number | null;
  failed: number | null;
  /** How many ended tasks are counted, but have no record. */
  unlisted: number;
  running: number;
  pending: number;
  used: Amounts;
  fair_share: Amounts;
  submitted: string;
  ended: string | null;
  report: Record<string, string>;
  why?: Why;
}

interface Why {
  waiting: boolean;
  reason: string;
  cause: string;
  figures: string | null;
  after: { id: string; name: string }[];
}

interface Address {
  address: string;
  task: string;
  name: string | null;
  agent: string;
}

interface Schedule {
  id: string;
  name: string;
  user: string;
  pool: string;
  schedule: string;
  timezone: string;
  overlap: boolean;
  next: string | null;
  runs: number;
  last_run: string | null;
  last_started: string | null;
  last_state: string | null;
  last_status: string | null;
  fault: string | null;
}

/** What was run, and what it really used. Each is null if it is unknown or hidden. */
interface Run {
  command: string[] | null;
  cpu_seconds: number | null;
  peak_mem: number | null;
}

interface FrameworkDetail extends Framework, Run {
  driver_runs: { task: string; reason: string | null }[];
}

interface Agent {
  id: string;
  name: string;
  host: string;
  state: string;
  status: string;
  fault: string | null;
  deadline: string | null;
  total: Amounts;
  used: Amounts;
  attributes: Record<string, string>;
  gpus: Gpu[];
}

interface Gpu {
  number: number;
  model: string | null;
  fault: string | null;
  used: number;
  holders: { framework: string; framework_id: string; user: string; amount: number }[];
}

interface HeatMap {
  ids: string[];
  names: string[];
  statuses: string[];
  resources: (string | null)[];
  percents: (number | null)[];
}

interface Task extends Run {
  id: string;
  name: string | null;
  kind: string;
  framework: string;
  framework_id: string;
  agent: string;
  agent_id: string;
  state: string;
  status: string;
  reason: string | null;
  resources: Amounts;
  usage: Amounts;
  user: string | null;
  launched: string;
  ended: string | null;
}

interface TaskDetail extends Task {
  ports: number[];
  sandbox: string | null;
  history: { at: string; state: string; reason: string | null }[];
}

type Grouping = "user" | "pool";

interface UsageRow {
  user?: string;
  pool?: string;
  since?: string;
  tasks: number;
  held: Amounts;
  cpu_hours: number | null;
  is_cpu_incomplete: boolean;
}

interface UsageReport {
  rows: UsageRow[];
  worker_hours: number;
  warnings: string[];
  /** Why the master has refused to make it. */
  error?: string;
}

/** One line or layer of a chart, with a value for each of the chart's times. */
interface Series {
  name: string;
  colour: string;
  values: number[];
}

interface VirtualElement {
  tag: string;
  props: Record<string, unknown>;
  children: (VirtualElement | string)[];
}

type Content = VirtualElement | string | number | boolean | null | undefined | Content[];

interface Route {
  section: string;
  id: string;
  query: Record<string, string>;
}

/** A page loads what it shows, and gives a function that draws that. */
type Page = (route: Route) => Promise<{ title: string; draw: () => Content }>;

interface WorkerGroup {
  name: string;
  min: number;
  max: number;
  weight: number;
  size: Amounts;
  workers: Record<string, number>;
}

interface Decision {
  at: string;
  change: Record<string, number>;
  why: string;
  inputs: { workers: number; needed: number; pending: Amounts; used: Amounts; blocked: number; unfit: number } | null;
}

interface Autoscale {
  mode: "on" | "dry-run" | "off";
  text: string;
  groups: WorkerGroup[];
  changing: { name: string; group: string; state: string }[];
  next_decision: string | null;
  decisions: Decision[];
  warnings: string[];
}
