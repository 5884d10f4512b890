// Runs a program on the current record, and returns the metadata that it has set, if any. `native` is from record.rs.
// `while (isExpired());` reaches the interrupt handler, as in interrupt.js.
((native, isExpired) => {
  const { readText, readJson, readMetadata, writeText, writeJson } = native;
  let original, changes;
  const findOwner = (key) => {
    if (changes && key in changes) return changes;
    original ??= readMetadata();
    return Object.hasOwn(original, key) ? original : undefined;
  };
  const functions = {
    v0_msg_as_string() {
      while (isExpired());
      return readText();
    },
    v0_msg_as_structured() {
      while (isExpired());
      return readJson();
    },
    v0_msg_set_string(value) {
      if (typeof value !== "string") throw new TypeError("v0_msg_set_string takes a string");
      while (isExpired());
      writeText(value);
    },
    v0_msg_set_structured(value) {
      while (isExpired());
      writeJson(value);
    },
    v0_msg_exists_meta: (key) => findOwner(key) !== undefined,
    v0_msg_get_meta(key) {
      const owner = findOwner(key);
      if (!owner) throw new RangeError(`there is no metadata '${key}'`);
      return owner[key];
    },
    v0_msg_set_meta(key, value) {
      changes ??= { __proto__: null };
      changes[key] = value ?? null;
    },
  };
  // All records share them, so they must not hold anything for the next.
  Object.values(functions).forEach(Object.freeze);
  return (program) => {
    original = changes = undefined;
    program({ ...functions });
    return changes;
  };
});
