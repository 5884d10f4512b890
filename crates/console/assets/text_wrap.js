// Breaks text into lines, which SVG does not do.

const context = /** @type {CanvasRenderingContext2D} */ (document.createElement("canvas").getContext("2d"));

/** @typedef {{ lines: string[], width: number }} WrappedText */

/**
 * Breaks after a separator if possible, and at each newline. It omits nothing, since names often differ only at the end.
 * @param {string} text
 * @param {string} font A CSS `font` value.
 * @param {number} maxWidth
 * @returns {WrappedText}
 */
export function wrapText(text, font, maxWidth) {
  context.font = font;
  const measureWidth = (/** @type {string} */ line) => context.measureText(line).width;
  const lines = text.split("\n").flatMap((paragraph) => {
    const words = paragraph.split(/(?<=[-_./ ])/).flatMap((word) => (measureWidth(word) > maxWidth ? [...word] : word));
    const wrapped = [""];
    for (const word of words) {
      if (measureWidth(wrapped.at(-1) + word) > maxWidth) wrapped.push(word);
      else wrapped[wrapped.length - 1] += word;
    }
    return wrapped;
  });
  return { lines, width: Math.max(...lines.map(measureWidth)) };
}
