// What the server sends about the topology and its causes.

import type { FaultState } from "./faults";

export interface Overview {
  topology: string;
  node: string;
  log: string;
  version: string;
  now_ms: number;
  path: string;
  file: { state: "same" } | { state: "changed"; stages: string[] } | { state: "invalid"; error: string } | null;
  nodes: string[] | null;
  /** The age of `nodes`, `warnings` and each stage's `cluster`. */
  cluster_age_ms: number | null;
  warnings: string[];
  error: string | null;
  indexed: boolean;
  /** Set if the console serves another tool's dead-letter topic, which is then its only stage. */
  dead_letters: { topic: string; state_topic: string; replay_notice: string } | null;
  stages: Stage[];
}

export interface Stage {
  name: string;
  role: string;
  revision: string;
  source: string | null;
  inputs: { stream: string; topic: string }[];
  outputs: { stream: string; topic: string }[];
  /** The computed routes, each with the streams within it that a stage reads. They are counted after `outputs`. */
  patterns: { allow: string; feeds: { stream: string; topic: string }[] }[];
  /** In the file's order. `destination` is an index into `outputs` followed by `patterns`. */
  routes: { check: string | null; continues: boolean; destination: number | null }[];
  /** The tables that it looks up, each with the stage that reads its stream. */
  tables: { name: string; stage: string | null }[];
  fault_topic: string;
  local: {
    state: string;
    cause: string | null;
    lag: number;
    settled: number;
    faulted: number;
    outputs: number[];
  } | null;
  cluster: StageReport | null;
  faults: { open: number; oldest_open_ms: number | null; expires_ms: number | null } | null;
}

export interface SourcePartition {
  topic: string;
  partition: number;
}

/** The optional fields are those of a stage that has keyed steps or looks tables up. */
export interface StageReport {
  state: string;
  cause: string | null;
  lag: number | null;
  returning: number | null;
  workers: number;
  repartition_lag?: number;
  watermark?: string;
  held_back_by?: SourcePartition | null;
  idle_partition_count?: number;
  restoring_partition_count?: number;
  restore_remaining?: number;
  state_bytes?: number | null;
  open_windows?: number | null;
  table_bytes?: Record<string, number>;
}

export interface Groups {
  groups: Group[];
  hidden: number;
  from_ms: number;
  bucket_ms: number;
}

export interface Group extends Record<FaultState, number> {
  group: string;
  stage: string;
  code: number;
  kind: string;
  name: string;
  label: string;
  path: string;
  shape: string;
  first_ms: number;
  last_ms: number;
  expires_ms: number | null;
  trend: number[];
}
