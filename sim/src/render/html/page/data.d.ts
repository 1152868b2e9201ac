// The page's data: the JSON report (docs/reference/findings.md), and the samples of sim/src/report/exhibits.rs.

type Place = { ptx_line: number; file?: string; line?: number; inlined: boolean; label?: string };
type Traffic = { requests: number; wavefronts: number; ideal: number };
type Lines = { locations: Place[]; ptx_lines: number[] };

type Finding = {
  kind: string;
  severity: "waived" | "warning" | "error";
  message: string;
  count: number;
  locations: Place[];
  notes: string[];
  help: string | null;
};

type Remedy = { kind: string; change: string; index: string; rows: string | null; wavefronts: number };
type Advice = Traffic & { element_bytes: number; remedies: (Remedy & { extra_bytes: number })[] };
type Stalls = Lines & { cycles: number; reasons: Record<string, number> };

type Timing = {
  cycles: number;
  microseconds: number;
  bound: string;
  pipes: { name: string; share: number }[];
  registers: number;
  resident_blocks: number;
  occupancy_limit: string;
  multiprocessors: number;
  waves: number;
  stalls: Stalls[];
  cycles_without_conflicts: number;
  uncoalesced: (Lines & { op: string; requests: number; sectors: number; ideal: number })[];
};

/** A tensor whose coverage is counted. */
type Covered = { tensor: string; elements: number; in_bytes?: boolean };

type RunReport = {
  arch: string;
  grid: number[];
  block: number[];
  checks: string[];
  unchecked: { message: string }[];
  complete: boolean;
  warp_instructions: number;
  notes: string[];
  output: string;
  shared: (Traffic & { ptx_line: number })[];
  shared_lines: (Traffic & Lines & { op: string })[];
  advice: Advice[];
  operands?: { count: number; checked: number; unchecked: { message: string; count: number }[] };
  inputs: (Covered & { unread: number; unused: number | null })[];
  computed: (Covered & { unwritten: number; rewritten: number; formulas: { text: string; elements: number }[] })[];
  timing?: Timing;
  comparisons?: { backend: string; device: string; method: string; compared: number; differing: number }[];
  agreements?: { tensor: string }[];
  findings: Finding[];
};

type Occurrence = { ptx_line: number; who: string; finding: number | null };
type Swizzle = { bits: number; base: number; shift: number };
type Relayout =
  | ({ kind: "swizzle" } & Swizzle)
  | { kind: "padding"; pitch: number; by: number }
  | { kind: "unpadding"; pitch: number; width: number; swizzle: Swizzle | null };
type BankLayout = { change: Relayout | null; addresses: number[]; wavefronts: number[] };

type BankRequest = Occurrence & {
  line: number;
  bytes: number;
  ideal: number;
  tile: { name: string; start: number; pitch: number };
  advice: number | null;
  layouts: BankLayout[];
};

type Cell = {
  holder: [lane: number, register: number, part: number];
  value?: string;
  holds?: string;
  at?: [line: number, along: number];
  target?: string;
  load?: number;
  shared?: { address: number; name: string; writer: [ptxLine: number, thread: number] | null };
  route?: [giver: number, output: number];
  fault?: { needs: string | null; found_at: string | null };
};

type Operand = { name: string; ty: string; columns: number; lines: string[]; cells: Cell[] };
type Product = Occurrence & { operands: Operand[] };

type Span = [from: number, to: number, name: string, ptxLine: number | null, briefStalls: number];
type Track = { name: string; role: string | null; spans: Span[]; copies: Span[] };
type Access = { track: number; step: number; ptx_line: number; label: string };

type Chart = {
  title: string;
  is_timed: boolean;
  tracks: Track[];
  loads: [name: string, percents: number[]][];
  bin: number;
  stop: number | null;
  hazard: { finding: number; place: string; accesses: Access[] } | null;
};

type ElementHistory = {
  index: number;
  is_wrong: boolean;
  headline: string;
  stages: [Place, string][];
  decisions: [Place, string][];
};

type MismatchMap = {
  finding: number;
  tensor: string;
  shape: number[];
  width: number;
  cell: [rows: number, columns: number];
  columns: number;
  wrong: number[];
  writers: ([block: number, warp: number] | null)[];
  examples: Record<number, [index: number, actual: string, expected: string]>;
  histories: ElementHistory[];
};

type Excerpt = { path: string; lines: Record<number, string> };
type Frame = [file: number, line: number];

type Launch = {
  name: string;
  report: RunReport;
  stalls: Record<number, number>;
  requests: BankRequest[];
  products: Product[];
  charts: Chart[];
  maps: MismatchMap[];
  tensor_memory: ColumnUse[];
  omissions: string[];
  ptx: Excerpt;
  sources: Excerpt[];
  chains: Frame[][];
  places: Record<number, number>;
};

/** What goes into an element. Strings become text, never markup. */
type Content = Node | string | false | null | undefined | Content[];

type ColumnUse = {
  instruction: string;
  locations: Place[];
  writes: boolean;
  runs: [first: number, count: number, groups: number][];
};
