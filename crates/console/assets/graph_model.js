// The topology as vertices and edges, without coordinates.

/** @import { Stage } from "../api" */

/**
 * @typedef {object} Vertex
 * @property {string} id
 * @property {"stage" | "stream" | "faults" | "computed" | "source"} kind
 * @property {string} label
 * @property {Stage} [stage]
 */

/**
 * @typedef {object} Edge
 * @property {Vertex} from
 * @property {Vertex} to
 * @property {string} label The conditions of the routes that it stands for, one on each line.
 * @property {Stage} stage The stage that reads or writes along it.
 * @property {((local: NonNullable<Stage["local"]>) => number) | null} getCount Null for a table lookup.
 */

/** @typedef {{ vertices: Vertex[], edges: Edge[] }} GraphModel */

/** Numbers the checks, since the first match wins. @param {Stage} stage @param {number} destination */
function formatRouteLabel({ routes }, destination) {
  const checkCount = routes.filter((route) => route.check).length;
  const lines = routes.flatMap((route, index) => {
    if (route.destination !== destination || checkCount === 0) return [];
    if (!route.check) return routes.slice(0, index).every((earlier) => earlier.continues) ? "always" : "otherwise";
    const suffix = route.continues ? " (continue)" : "";
    return `${checkCount > 1 ? `${index + 1}. ` : ""}${route.check.trim().replace(/\s+/g, " ")}${suffix}`;
  });
  return lines.join("\n");
}

/** @param {Stage[]} stages @returns {GraphModel} */
export function buildGraphModel(stages) {
  /** @type {Map<string, Vertex>} */
  const vertices = new Map();
  /** @type {Edge[]} */
  const edges = [];
  /** Returns the existing vertex if `id` has one. @param {Vertex["kind"]} kind @param {string} id @param {string} label */
  const addVertex = (kind, id, label) => {
    const vertex = vertices.get(id) ?? { id, kind, label };
    vertices.set(id, vertex);
    return vertex;
  };
  const addStream = (/** @type {{ topic: string, stream: string }} */ { topic, stream }) =>
    addVertex("stream", `topic ${topic}`, stream);
  const addStage = (/** @type {string} */ name) => addVertex("stage", `stage ${name}`, name);
  const readTopics = new Set(stages.flatMap((stage) => stage.inputs.map((input) => input.topic)));

  for (const stage of stages) {
    /** @param {Vertex} from @param {Vertex} to @param {Edge["getCount"]} getCount */
    const addEdge = (from, to, getCount, label = "") => edges.push({ from, to, label, stage, getCount });
    const card = Object.assign(addStage(stage.name), { stage });
    const inputs = stage.inputs.map(addStream);
    if (stage.source) inputs.push(addVertex("source", `source ${stage.name}`, stage.source));
    for (const input of inputs) addEdge(input, card, (local) => local.settled);
    for (const { name, stage: loader } of stage.tables) {
      addEdge(loader ? addStage(loader) : addVertex("source", `table ${name}`, `table ${name}`), card, null, "lookup");
    }
    for (const [index, output] of stage.outputs.entries()) {
      addEdge(card, addStream(output), (local) => local.outputs[index], formatRouteLabel(stage, index));
    }
    for (const [patternIndex, { allow, feeds }] of stage.patterns.entries()) {
      const index = stage.outputs.length + patternIndex;
      const pattern = addVertex("computed", `pattern ${stage.name} ${allow}`, allow);
      addEdge(card, pattern, (local) => local.outputs[index], formatRouteLabel(stage, index));
      for (const stream of feeds) addEdge(pattern, addStream(stream), (local) => local.outputs[index]);
    }
    if (readTopics.has(stage.fault_topic)) {
      const faults = addVertex("faults", `topic ${stage.fault_topic}`, `!${stage.name}`);
      addEdge(card, faults, (local) => local.faulted);
    }
  }
  return { vertices: [...vertices.values()], edges };
}
