// The engine calls its interrupt handler once in 10,000 jumps or calls, however long each call takes. So every library
// function whose time grows with the size of its input first checks the CPU time limit.
((isExpired) => {
  const { apply, defineProperty, getOwnPropertyDescriptor, getPrototypeOf } = Reflect;
  const TypedArray = getPrototypeOf(Uint8Array);
  const owners = [globalThis, JSON, Reflect, Set.prototype];
  for (const type of [Object, Array, String, Number, BigInt, Date, ArrayBuffer, TypedArray, Uint8Array]) {
    owners.push(type);
    if (type !== Object && type !== Date) owners.push(type.prototype);
  }
  // These take constant time, or call a callback for each element. A wrapper would make `eval` indirect.
  const excluded = new Set(
    `constructor eval at charAt charCodeAt codePointAt push pop add has delete get hasOwn is isArray isInteger
    isSafeInteger now valueOf forEach map filter reduce reduceRight some every find findIndex findLast findLastIndex`
      .split(/\s+/),
  );
  // The engine has fast paths for the native iterator functions.
  const isIterator = (owner, key) => owner !== Object && ["keys", "values", "entries"].includes(key);

  for (const owner of owners) {
    for (const key of Object.getOwnPropertyNames(owner)) {
      const original = getOwnPropertyDescriptor(owner, key).value;
      const isExcluded = excluded.has(key) || isIterator(owner, key);
      if (typeof original !== "function" || /^[A-Z]/.test(key) || isExcluded) continue;
      const { [key]: wrapper } = {
        [key](...parameters) {
          // The loop reaches the interrupt handler, whose exception no `catch` can handle.
          while (isExpired());
          return apply(original, this, parameters);
        },
      };
      defineProperty(wrapper, "length", { value: original.length });
      defineProperty(owner, key, { value: wrapper });
    }
  }
});
