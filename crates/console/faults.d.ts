// What the server sends about faults, searches, jobs and the playground.

import type { Group } from "./api";

export type FaultState = "open" | "replayed" | "discarded";
export type Action = "dry_run" | "replay" | "discard";

export interface Page {
  faults: Fault[];
  total: number;
  size: number;
}

export interface Fault {
  id: string;
  stage: string;
  group: string;
  position: { partition: number; offset: number };
  state: FaultState;
  stamp: { by: string; at_ms: number } | null;
  /** Whether it was replayed, and its record has a later fault. */
  has_failed_again: boolean;
  what: string;
  path: string;
  name: string;
  failed_undos: { path: string; what: string }[];
  failed_at: string;
  attempt: number;
  node: string;
  source: { topic: string; partition: number; offset: number };
  record: DisplayRecord;
  unavailable_reason: string | null;
  excerpt: string | null;
  /** Whether `excerpt` is from the version of the stage at which it failed. */
  is_excerpt_exact: boolean;
  is_outdated: boolean;
}

export interface DisplayValue {
  form: "json" | "text" | "binary";
  text: string;
  bytes: number;
  is_cut: boolean;
}

export interface DisplayRecord {
  key: string | null;
  headers: { name: string; value: string | null }[];
  more_headers: number;
  value: DisplayValue | null;
  /** The size of the value on its topic, if `value` is what that decodes to. */
  encoded_bytes: number | null;
  decode_error: string | null;
}

export interface Progress {
  phase: string;
  stage: string;
  done: number;
  total: number;
}

/** It has `progress` while the search runs, and then one of the others. */
export interface SearchResponse {
  progress?: Progress | null;
  error?: string;
  results?: SearchResults;
}

export interface SearchResults extends Record<FaultState, number> {
  page: Page;
  /** Their counts are of the matches. */
  groups: Group[];
  group_count: number;
  untested: ReasonCounts;
}

/** A step, a resource or the routes of a stage. `text` is null if it cannot be edited. */
export interface StepText {
  path: string;
  name: string;
  label: string;
  text: string | null;
}

export interface TracedFailure {
  what: string;
  path: string;
  is_untested: boolean;
}

export interface TracedStep {
  path: string;
  name: string;
  label: string;
  /** The first few. `metadata` has the keys that the step has assigned or deleted. */
  records: { value: DisplayValue; metadata: DisplayRecord["headers"] }[];
  record_count: number;
  failure: TracedFailure | null;
}

export interface Trace {
  outcome: "written" | "dropped" | "stored" | "faulted" | "untested";
  failure: TracedFailure | null;
  /** In the order in which they ended, so a block follows its steps. */
  steps: TracedStep[];
  omitted_step_count: number;
  outputs: { stream: string; record: DisplayRecord }[];
  output_count: number;
  has_state: boolean;
}

export type MappingResult =
  { outcome: "written"; record: DisplayRecord } | { outcome: "faulted"; what: string } | { outcome: "dropped" };

export interface JobRequest {
  action: Action;
  stage: string;
  group?: string | null;
  id?: string | null;
  /** The id of a search, whose matches alone are selected. */
  search?: string;
  until_ms?: number | null;
  limit?: number | null;
  rate?: number | null;
  superseded?: string | null;
  force?: boolean;
}

export interface Job {
  id: string;
  request: JobRequest;
  cause: string | null;
  by: string;
  node: string;
  started_ms: number;
  progress: Progress | null;
  /** These two are present in the jobs of other processes. */
  is_interrupted?: boolean;
  updated_ms?: number;
  is_cancelled: boolean;
  result: { report?: Report; error?: string | null; needs?: "force" | "superseded" } | null;
}

export interface Report {
  fault_count: number;
  passed: number;
  /** Of those that passed, how many the stage dropped. */
  /** Null where a record may have been dropped after a repartition, which is not counted. */
  filtered: number | null;
  failed: ReasonCounts;
  untested: ReasonCounts;
  refused: ReasonCounts;
  superseded: number;
  waited: boolean;
  warnings: string[];
}

export interface ReasonCounts {
  total: number;
  reasons: { count: number; at: string; why: string; example: string }[];
}
