const DEFAULT_TIMEOUT_MS = 30_000;

/**
 * Sends a request to the node: a POST if there is a body. Throws the node's error message on failure.
 * @template T
 * @param {string} path
 * @param {object} [body]
 * @param {number} [timeoutMs] Covers the whole response.
 * @returns {Promise<T>}
 */
export async function callApi(path, body, timeoutMs = DEFAULT_TIMEOUT_MS) {
  const post = body && { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) };
  const signal = AbortSignal.timeout(timeoutMs);
  // The page's own address may hold a password, which `fetch` refuses.
  const url = new URL(`api/${path}`, location.origin + location.pathname);
  const { response, text } = await fetch(url, { ...post, signal })
    .then(async (response) => ({ response, text: await response.text() }))
    .catch((cause) => {
      const problem = signal.aborted ? `did not respond within ${timeoutMs / 1000} s` : "cannot be reached";
      const consequence = post ? " The request may still take effect, so check before you repeat it." : "";
      throw new Error(`The node at ${location.host} ${problem}.${consequence}`, { cause });
    });
  const isJson = response.headers.get("content-type") === "application/json";
  if (response.ok && isJson) return JSON.parse(text);
  // A proxy may respond with a page of its own, such as a login form with status 200.
  const isPlainText = response.headers.get("content-type")?.startsWith("text/plain");
  const message = isJson ? JSON.parse(text).error : isPlainText && text;
  throw new Error(message || `The response from ${location.host} has HTTP status ${response.status} and is not JSON.`);
}

/** @param {unknown} error */
export const getErrorMessage = (error) => (error instanceof Error ? error.message : String(error));
