// The rate at which records enter the topology on this node.

/** @import { Stage } from "../api" */
import { computeRate } from "./status.js";

/**
 * Counts a record once, however many stages read it or its results. Null if no rate is known.
 *
 * A node counts records by stage and not by input. So a stage's rate, less what is already attributed to its inputs,
 * is attributed to one of its inputs that no stage on this node writes.
 * @param {Stage[]} stages
 */
export function computeInputRate(stages) {
  const readers = stages.flatMap((stage) => {
    const rate = computeRate(stage, (local) => local.settled);
    const topics = stage.source ? [`source ${stage.name}`] : stage.inputs.map((input) => input.topic);
    return rate === null ? [] : { stage, rate, topics };
  });
  /** @type {Map<string, number>} */
  const topicRates = new Map();
  const addRate = (/** @type {string} */ topic, /** @type {number | null} */ rate) =>
    topicRates.set(topic, (topicRates.get(topic) ?? 0) + (rate ?? 0));
  for (const { stage } of readers) {
    const destinations = [...stage.outputs.map((output) => [output]), ...stage.patterns.map(({ feeds }) => feeds)];
    for (const [index, streams] of destinations.entries()) {
      const rate = computeRate(stage, (local) => local.outputs[index]) ?? 0;
      for (const { topic } of streams) addRate(topic, rate / streams.length);
    }
    const faultRate = computeRate(stage, (local) => local.faulted);
    addRate(stage.fault_topic, faultRate);
  }
  const internalTopics = new Set(topicRates.keys());
  let total = 0;
  for (const { rate, topics } of readers.toSorted((a, b) => a.topics.length - b.topics.length)) {
    const externalTopics = topics.filter((topic) => !internalTopics.has(topic));
    if (!externalTopics.length) continue;
    const attributed = topics.reduce((sum, topic) => sum + (topicRates.get(topic) ?? 0), 0);
    const remainder = Math.max(0, rate - attributed);
    addRate(externalTopics.find((topic) => !topicRates.has(topic)) ?? externalTopics[0], remainder);
    total += remainder;
  }
  return readers.length ? total : null;
}
